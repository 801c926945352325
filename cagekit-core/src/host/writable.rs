//! Decides which host paths a sandbox could have written, and opens such paths safely.

use std::collections::BTreeSet;
use std::env;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::{Entry, Folder, HostPath, cannot_read};
use crate::sync::{PerProcess, lock};
use crate::text::shown;
use crate::{Error, Result};

/// The largest settings file that is read.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The most entries that are listed in one folder.
const MAX_ENTRIES: usize = 100_000;
/// The most path components that one search may make the kernel look up. That many take a few
/// seconds.
const MAX_LOOKUPS: usize = 10_000_000;

/// The host folders and files that a sandbox can write.
///
/// In every method, `what` names the path in errors, as in "the workspace".
///
/// An error while examining a path refuses the start or the call. There are two exceptions, in
/// which the path counts as absent: it does not exist, or the caller cannot follow it (for lack of
/// permission, or because of a symlink loop) at a place where no sandbox could have caused that.
#[derive(Debug, Clone, Default)]
pub struct WritableGrants {
    /// The real path of each grant.
    grants: Vec<PathBuf>,
    /// Whether the grants of the sandboxes that this process started earlier count too.
    includes_earlier: bool,
    /// How many path components have been looked up so far, if [`MAX_LOOKUPS`] applies.
    lookups: Option<Arc<AtomicUsize>>,
}

/// The writable grants of every sandbox that this process has started.
#[derive(Default)]
struct EarlierGrants {
    grants: BTreeSet<PathBuf>,
    /// How many grants were left when the deleted ones were last pruned.
    len_after_pruning: usize,
}

static EARLIER_GRANTS: PerProcess<Mutex<EarlierGrants>> = PerProcess::new();

impl WritableGrants {
    /// Creates a set from the real paths of the grants.
    pub fn new(grants: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { grants: grants.into_iter().collect(), ..Self::default() }
    }

    /// The grants of the sandboxes that this process has started, for a call that has no policy.
    pub fn of_earlier_sandboxes() -> Self {
        Self::default().and_earlier()
    }

    /// Adds the grants of the sandboxes that this process has started, open or closed.
    #[must_use]
    pub fn and_earlier(&self) -> Self {
        Self { includes_earlier: true, ..self.clone() }
    }

    /// Returns the same grants with a fresh budget of [`MAX_LOOKUPS`], so that planted symlinks and
    /// settings cannot make one search take very long.
    #[must_use]
    pub(crate) fn for_one_search(&self) -> Self {
        Self { lookups: Some(Arc::default()), ..self.clone() }
    }

    /// Records that a sandbox with these grants is starting, for
    /// [`and_earlier`](Self::and_earlier).
    pub fn remember(&self) {
        const MIN_PRUNE_LEN: usize = 512;
        let mut earlier = lock(EARLIER_GRANTS.get());
        earlier.grants.extend(self.grants.iter().cloned());

        // Prune the deleted grants whenever the set has doubled. Otherwise it would grow without
        // bound in a program that makes a workspace for each sandbox.
        if earlier.grants.len() > 2 * earlier.len_after_pruning.max(MIN_PRUNE_LEN) {
            earlier.grants.retain(|grant| !matches!(grant.try_exists(), Ok(false)));
            earlier.len_after_pruning = earlier.grants.len();
        }
    }

    /// The real path of each grant, without those of earlier sandboxes.
    pub fn paths(&self) -> &[PathBuf] {
        &self.grants
    }

    /// The real path of each grant, including those of earlier sandboxes if they were added.
    pub fn paths_with_earlier(&self) -> BTreeSet<PathBuf> {
        let mut paths: BTreeSet<PathBuf> = self.grants.iter().cloned().collect();
        if self.includes_earlier {
            paths.extend(lock(EARLIER_GRANTS.get()).grants.iter().cloned());
        }
        paths
    }

    /// Whether a sandbox could have written at this real path.
    pub fn could_write(&self, real: &Path) -> bool {
        !self.grants_containing(real).is_empty()
    }

    /// Whether a sandbox can neither rewrite nor redirect this path.
    pub fn trusts(&self, path: &HostPath) -> bool {
        self.grant_on_the_way(path).is_none()
    }

    /// Resolves a path wherever it leads, even through a planted symlink. So use the result only to
    /// take rights away, and never to grant any.
    pub fn follow_any_symlinks(&self, what: &'static str, path: &Path) -> Result<Option<HostPath>> {
        if self.lookups.as_ref().is_some_and(|count| count.load(Ordering::Relaxed) > MAX_LOOKUPS) {
            let cause =
                format!("too many long paths and links had to be followed before {}", shown(path));
            return Err(Error::config(cause, "remove those near it, or use a smaller folder"));
        }

        let (path, outcome) = resolve(what, path)?;
        if let Some(count) = &self.lookups {
            count.fetch_add(path.lookups(), Ordering::Relaxed);
        }

        let is_loop =
            outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ELOOP));
        if is_loop && self.trusts(&path) {
            return Ok(None);
        }
        Ok(self.none_if_absent(what, &path.real, outcome)?.map(|()| path))
    }

    /// Whether there is an entry at `path`, even a dangling symlink.
    pub fn has_entry(&self, what: &'static str, path: &Path) -> Result<bool> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(true) };
        let Some(folder) = self.find_via_any_symlinks(what, folder)?.filter(HostPath::is_dir)
        else {
            return Ok(false);
        };
        let real = folder.real.join(name);
        Ok(self.none_if_absent(what, &real, real.symlink_metadata())?.is_some())
    }

    /// Like [`follow_any_symlinks`](Self::follow_any_symlinks), and returns `None` unless the path
    /// exists.
    pub fn find_via_any_symlinks(
        &self,
        what: &'static str,
        path: &Path,
    ) -> Result<Option<HostPath>> {
        Ok(self.follow_any_symlinks(what, path)?.filter(|path| path.file_type.is_some()))
    }

    /// Resolves a path that the user named, which need not exist. Fails if it leaves a grant
    /// through a symlink.
    pub fn follow_unless_planted(&self, what: &'static str, path: &Path) -> Result<HostPath> {
        let (path, outcome) = resolve(what, path)?;
        outcome.map_err(|error| cannot_read(what, &path.written, &error))?;
        self.refuse_planted_links(&path)?;
        Ok(path)
    }

    /// Like [`follow_unless_planted`](Self::follow_unless_planted), for a call on a running sandbox
    /// or on a snapshot store. `convert_error` converts an I/O error to that call's own error, and
    /// a planted symlink is an [`Error::PolicyDenied`].
    pub fn follow_for_call(
        &self,
        what: &'static str,
        path: &Path,
        convert_error: impl FnOnce(io::Error) -> Error,
    ) -> Result<HostPath> {
        let Ok((path, outcome)) = resolve(what, path) else {
            return Err(convert_error(io::Error::from_raw_os_error(libc::ENOENT)));
        };
        outcome.map_err(convert_error)?;
        match self.refuse_planted_links(&path) {
            Err(Error::Config { cause, cure }) => Err(Error::policy_denied(cause, cure)),
            Err(other) => Err(other),
            Ok(()) => Ok(path),
        }
    }

    /// Resolves a path that the host relies on. Fails if it lies in a grant or leads through one.
    pub fn follow_trusted(&self, what: &'static str, path: &Path) -> Result<HostPath> {
        let (path, outcome) = resolve(what, path)?;
        outcome.map_err(|error| cannot_read(what, &path.written, &error))?;
        self.refuse_untrusted(&path)?;
        Ok(path)
    }

    /// Fails unless the path is [trusted](Self::trusts).
    pub fn refuse_untrusted(&self, path: &HostPath) -> Result<()> {
        let Some(grant) = self.grant_on_the_way(path) else { return Ok(()) };
        let grant = shown(&grant);
        let reason =
            format!("lies in or is reached through {grant}, where the sandbox could rewrite it");
        Err(path.refusal(&reason, "keep it outside the workspace and writable mounts"))
    }

    /// Fails if the path leaves a grant through a symlink that lies in that grant.
    pub fn refuse_planted_links(&self, path: &HostPath) -> Result<()> {
        for link in &path.links {
            for grant in self.grants_containing(&link.at) {
                // Check the end of the whole path too, because a symlink that stays inside can
                // still change where a later `..` leads.
                let stays_inside =
                    link.leads_to.starts_with(&grant) && path.real.starts_with(&grant);
                if grant != link.at && !stays_inside {
                    let reason = format!(
                        "leaves the writable folder {} through the symbolic link {}, which a \
                         sandbox may have planted",
                        shown(&grant),
                        shown(&link.at),
                    );
                    let cure = "remove the link or, if you trust it, write the real path";
                    return Err(path.refusal(&reason, cure));
                }
            }
        }
        Ok(())
    }

    /// Opens a file that the user named. Only a trusted path may be a pipe or a device.
    pub fn open(&self, path: &HostPath) -> io::Result<File> {
        if self.trusts(path) { File::open(&path.written) } else { open_regular_file(&path.real) }
    }

    /// Reads a small regular file, whose content may be hostile. Returns `None` if the path is
    /// missing or is not a regular file.
    pub fn read(&self, what: &'static str, path: &Path) -> Result<Option<Vec<u8>>> {
        match self.find_via_any_symlinks(what, path)? {
            Some(path) => self.read_resolved(&path),
            None => Ok(None),
        }
    }

    /// Like [`read`](Self::read), for a file that the host acts on. Fails if the file exists and is
    /// not [trusted](Self::trusts).
    pub fn read_trusted(&self, what: &'static str, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(path) = self.find_via_any_symlinks(what, path)? else { return Ok(None) };
        self.refuse_untrusted(&path)?;
        self.read_resolved(&path)
    }

    fn read_resolved(&self, path: &HostPath) -> Result<Option<Vec<u8>>> {
        if !path.is_file() {
            return Ok(None);
        }

        let mut bytes = Vec::new();
        let read = open_regular_file(&path.real)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(path.refusal("is larger than 1MiB", "shorten it, or remove it"));
        }
        Ok(self.none_if_absent(path.what, &path.real, read)?.map(|_| bytes))
    }

    /// Lists a folder. The list is empty if the path is missing or is not a folder.
    pub fn list(&self, what: &'static str, folder: &Path) -> Result<Vec<Entry>> {
        let Some(path) = self.find_via_any_symlinks(what, folder)?.filter(HostPath::is_dir) else {
            return Ok(Vec::new());
        };
        let listed: io::Result<Vec<Entry>> = Folder::open(&path.real)
            .and_then(|folder| folder.entries()?.take(MAX_ENTRIES + 1).collect());
        let entries = self.none_if_absent(what, &path.real, listed)?.unwrap_or_default();
        if entries.len() > MAX_ENTRIES {
            let reason = format!("has more than {MAX_ENTRIES} entries");
            return Err(path.refusal(&reason, "remove some"));
        }
        Ok(entries)
    }

    /// Resolves `path`, if it is an executable file.
    pub fn program_at(&self, path: &Path) -> Result<Option<HostPath>> {
        const WHAT: &str = "the program";
        let Some(program) = self.find_via_any_symlinks(WHAT, path)?.filter(HostPath::is_file)
        else {
            return Ok(None);
        };
        let metadata = self.none_if_absent(WHAT, &program.real, program.real.symlink_metadata())?;
        let is_executable =
            metadata.is_some_and(|metadata| metadata.permissions().mode() & 0o111 != 0);
        Ok(is_executable.then_some(program))
    }

    /// Finds the programs of this name on the caller's `PATH`, in order. Relative entries of `PATH`
    /// are skipped.
    pub fn programs_on_path(&self, name: &Path) -> Result<Vec<HostPath>> {
        let search_path = env::var_os("PATH").unwrap_or_default();
        let mut programs = Vec::new();
        for folder in env::split_paths(&search_path).filter(|folder| folder.is_absolute()) {
            if let Some(program) = self.program_at(&folder.join(name))? {
                programs.push(program);
            }
        }
        Ok(programs)
    }

    /// Like [`programs_on_path`](Self::programs_on_path), without the programs that a sandbox could
    /// have written or redirected.
    pub fn trusted_programs_on_path(&self, name: &str) -> Result<Vec<HostPath>> {
        let mut programs = self.programs_on_path(Path::new(name))?;
        programs.retain(|program| self.trusts(program));
        Ok(programs)
    }

    /// Applies this type's rule about errors to the result of an operation on a real path. Returns
    /// `None` if the path counts as absent.
    pub fn none_if_absent<T>(
        &self,
        what: &str,
        real: &Path,
        result: io::Result<T>,
    ) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // The caller's own programs cannot read this path either, and skip it too.
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied && !self.could_write(real) =>
            {
                Ok(None)
            }
            Err(error) => Err(cannot_read(what, real, &error)),
        }
    }

    /// The grants that are this real path, or lie above it.
    fn grants_containing(&self, real: &Path) -> Vec<PathBuf> {
        let mut containing: Vec<PathBuf> =
            self.grants.iter().filter(|grant| real.starts_with(grant)).cloned().collect();
        if self.includes_earlier {
            let earlier = lock(EARLIER_GRANTS.get());
            containing.extend(
                real.ancestors().filter_map(|ancestor| earlier.grants.get(ancestor).cloned()),
            );
        }
        containing
    }

    /// Returns a grant that holds the end of `path`, or a folder in which one of its steps was
    /// looked up.
    fn grant_on_the_way(&self, path: &HostPath) -> Option<PathBuf> {
        // Check each step's parent and not the step itself, because a sandbox cannot replace the
        // top folder of a grant.
        let folders_of_steps = path.steps.iter().filter_map(|step| step.parent());
        let mut locations = folders_of_steps.chain([path.real.as_path()]);
        locations.find_map(|location| self.grants_containing(location).pop())
    }
}

/// Resolves `path`. An invalid path is the outer error. An I/O error is returned beside the partly
/// resolved path, so that the caller can tell where it happened.
fn resolve(what: &'static str, path: &Path) -> Result<(HostPath, io::Result<()>)> {
    let bytes = path.as_os_str().as_encoded_bytes();
    if bytes.is_empty() {
        let cause = format!("the path of {what} is empty");
        return Err(Error::config(cause, "fill it in, or leave it out"));
    }
    if bytes.contains(&0) {
        let cause = format!("the path of {what} holds a NUL character");
        return Err(Error::config(cause, "remove the character"));
    }

    let written = std::path::absolute(path).map_err(|error| cannot_read(what, path, &error))?;
    let mut path = HostPath::new(what, written);
    let outcome = path.resolve();
    Ok((path, outcome))
}

fn open_regular_file(real: &Path) -> io::Result<File> {
    let (folder, name) = Folder::open_parent(real)?;
    folder.file(name)
}
