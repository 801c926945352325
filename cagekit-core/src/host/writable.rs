//! Which host paths a sandbox could have written, and how to open them all the same.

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

/// The most that is read of a settings file.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The most names that are listed in one folder.
const MAX_ENTRIES: usize = 100_000;
/// The most names that one search has the kernel look up. That takes a few seconds.
const MAX_LOOKUPS: usize = 10_000_000;

/// The host folders and files that a sandbox can write.
///
/// In every method, `what` names the path in an error, as "the workspace" does. An error while
/// looking at a path is a refusal. There are two exceptions: the path does not exist, or the
/// caller cannot follow it, at a place where no sandbox could have brought that about.
#[derive(Debug, Clone, Default)]
pub struct WritableGrants {
    /// Real paths.
    grants: Vec<PathBuf>,
    includes_earlier: bool,
    /// The names that were looked up so far, if their number is limited.
    lookups: Option<Arc<AtomicUsize>>,
}

/// The writable grants of every sandbox that this process has started.
#[derive(Default)]
struct Earlier {
    grants: BTreeSet<PathBuf>,
    /// How many were left when those that have been deleted were last dropped.
    kept: usize,
}

static EARLIER: PerProcess<Mutex<Earlier>> = PerProcess::new();

impl WritableGrants {
    /// Takes the real paths of the grants.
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

    /// The same grants for one search, which planted links and settings cannot drag out.
    #[must_use]
    pub(crate) fn for_one_search(&self) -> Self {
        Self { lookups: Some(Arc::default()), ..self.clone() }
    }

    /// Notes that a sandbox with these grants is starting.
    pub fn remember(&self) {
        const FEW: usize = 512;
        let mut earlier = lock(EARLIER.get());
        earlier.grants.extend(self.grants.iter().cloned());
        // A program that makes a workspace for each sandbox must not grow without bound.
        if earlier.grants.len() > 2 * earlier.kept.max(FEW) {
            earlier.grants.retain(|grant| !matches!(grant.try_exists(), Ok(false)));
            earlier.kept = earlier.grants.len();
        }
    }

    /// The real path of each grant, without those of earlier sandboxes.
    pub fn paths(&self) -> &[PathBuf] {
        &self.grants
    }

    /// The real path of each grant, with those of earlier sandboxes if it has them.
    pub fn paths_with_earlier(&self) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::from_iter(self.grants.iter().cloned());
        if self.includes_earlier {
            paths.extend(lock(EARLIER.get()).grants.iter().cloned());
        }
        paths
    }

    /// Whether a sandbox could have written at this real path.
    pub fn could_write(&self, real: &Path) -> bool {
        !self.grants_holding(real).is_empty()
    }

    /// Whether a sandbox can neither rewrite nor redirect this path.
    pub fn trusts(&self, path: &HostPath) -> bool {
        self.grant_on_the_way(path).is_none()
    }

    /// Follows a path wherever it leads. Use the result only to take rights away.
    pub fn trace(&self, what: &'static str, path: &Path) -> Result<Option<HostPath>> {
        if self.lookups.as_ref().is_some_and(|done| done.load(Ordering::Relaxed) > MAX_LOOKUPS) {
            let cause =
                format!("too many long paths and links had to be followed before {}", shown(path));
            return Err(Error::config(cause, "remove those near it, or use a smaller folder"));
        }
        let (path, walked) = walk(what, path)?;
        if let Some(done) = &self.lookups {
            done.fetch_add(path.lookups(), Ordering::Relaxed);
        }
        let is_loop = walked.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::ELOOP));
        if is_loop && self.trusts(&path) {
            return Ok(None);
        }
        Ok(self.if_there(what, &path.real, walked)?.map(|()| path))
    }

    /// Whether a path's last name is taken, if only by a link that leads nowhere.
    pub fn has_entry(&self, what: &'static str, path: &Path) -> Result<bool> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(true) };
        let Some(folder) = self.find(what, folder)?.filter(HostPath::is_dir) else {
            return Ok(false);
        };
        let real = folder.real.join(name);
        Ok(self.if_there(what, &real, real.symlink_metadata())?.is_some())
    }

    /// Like [`trace`](Self::trace), and gives none unless the path exists.
    pub fn find(&self, what: &'static str, path: &Path) -> Result<Option<HostPath>> {
        Ok(self.trace(what, path)?.filter(|path| path.file_type.is_some()))
    }

    /// Follows a path that the user named, which need not exist. It may not leave a grant through
    /// a link.
    pub fn follow(&self, what: &'static str, path: &Path) -> Result<HostPath> {
        let (path, walked) = walk(what, path)?;
        walked.map_err(|error| cannot_read(what, &path.written, &error))?;
        self.refuse_planted_links(&path)?;
        Ok(path)
    }

    /// Like [`follow`](Self::follow), for a call on a running sandbox or a store. `failed` makes
    /// that call's own error, and a planted link is an [`Error::PolicyDenied`].
    pub fn follow_for_call(
        &self,
        what: &'static str,
        path: &Path,
        failed: impl FnOnce(io::Error) -> Error,
    ) -> Result<HostPath> {
        let Ok((path, walked)) = walk(what, path) else {
            return Err(failed(io::Error::from_raw_os_error(libc::ENOENT)));
        };
        walked.map_err(failed)?;
        match self.refuse_planted_links(&path) {
            Err(Error::Config { cause, cure }) => Err(Error::policy_denied(cause, cure)),
            checked => checked.map(|()| path),
        }
    }

    /// Follows a path that the host relies on. It may neither lie in a grant nor lead through one.
    pub fn follow_trusted(&self, what: &'static str, path: &Path) -> Result<HostPath> {
        let (path, walked) = walk(what, path)?;
        walked.map_err(|error| cannot_read(what, &path.written, &error))?;
        self.refuse_untrusted(&path)?;
        Ok(path)
    }

    /// Fails unless the path is [trusted](Self::trusts).
    pub fn refuse_untrusted(&self, path: &HostPath) -> Result<()> {
        let Some(grant) = self.grant_on_the_way(path) else { return Ok(()) };
        let grant = shown(&grant);
        let why =
            format!("lies in or is reached through {grant}, where the sandbox could rewrite it");
        Err(path.refusal(&why, "keep it outside the workspace and writable mounts"))
    }

    /// Fails if the path leaves a grant through a link that lies in that grant.
    pub fn refuse_planted_links(&self, path: &HostPath) -> Result<()> {
        for link in &path.links {
            for grant in self.grants_holding(&link.at) {
                // The end of the whole path counts too: a link that stays inside can still change
                // where a later `..` goes.
                let stays_inside =
                    link.leads_to.starts_with(&grant) && path.real.starts_with(&grant);
                if grant != link.at && !stays_inside {
                    let why = format!(
                        "leaves the writable folder {} through the symbolic link {}, which a \
                         sandbox may have planted",
                        shown(&grant),
                        shown(&link.at),
                    );
                    let cure = "remove the link or, if you trust it, write the real path";
                    return Err(path.refusal(&why, cure));
                }
            }
        }
        Ok(())
    }

    /// Opens a file that the user named. Only a trusted path may be a pipe or a device.
    pub fn open(&self, path: &HostPath) -> io::Result<File> {
        if self.trusts(path) { File::open(&path.written) } else { open_regular_file(&path.real) }
    }

    /// The content of a small regular file, which may be hostile. Anything else there gives none.
    pub fn read(&self, what: &'static str, path: &Path) -> Result<Option<Vec<u8>>> {
        match self.find(what, path)? {
            Some(path) => self.read_found(&path),
            None => Ok(None),
        }
    }

    /// Like [`read`](Self::read), for a file that the host acts on. One that exists must be trusted.
    pub fn read_trusted(&self, what: &'static str, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(path) = self.find(what, path)? else { return Ok(None) };
        self.refuse_untrusted(&path)?;
        self.read_found(&path)
    }

    fn read_found(&self, path: &HostPath) -> Result<Option<Vec<u8>>> {
        if !path.is_file() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        let read = open_regular_file(&path.real)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(path.refusal("is larger than 1MiB", "shorten it, or remove it"));
        }
        Ok(self.if_there(path.what, &path.real, read)?.map(|_| bytes))
    }

    /// The names in a folder. There are none if the path is missing or is something else.
    pub fn list(&self, what: &'static str, folder: &Path) -> Result<Vec<Entry>> {
        let Some(path) = self.find(what, folder)?.filter(HostPath::is_dir) else {
            return Ok(Vec::new());
        };
        let listed: io::Result<Vec<Entry>> = Folder::open(&path.real)
            .and_then(|folder| folder.entries()?.take(MAX_ENTRIES + 1).collect());
        let entries = self.if_there(what, &path.real, listed)?.unwrap_or_default();
        if entries.len() > MAX_ENTRIES {
            let why = format!("has more than {MAX_ENTRIES} entries");
            return Err(path.refusal(&why, "remove some"));
        }
        Ok(entries)
    }

    /// The program at a path, if that is an executable file.
    pub fn program_at(&self, path: &Path) -> Result<Option<HostPath>> {
        const WHAT: &str = "the program";
        let Some(program) = self.find(WHAT, path)?.filter(HostPath::is_file) else {
            return Ok(None);
        };
        let metadata = self.if_there(WHAT, &program.real, program.real.symlink_metadata())?;
        let is_executable = metadata.is_some_and(|found| found.permissions().mode() & 0o111 != 0);
        Ok(is_executable.then_some(program))
    }

    /// The programs of this name on the caller's `PATH`, in order. Relative folders are left out.
    pub fn programs_on_path(&self, name: &Path) -> Result<Vec<HostPath>> {
        let search_path = env::var_os("PATH").unwrap_or_default();
        let mut programs = Vec::new();
        for folder in env::split_paths(&search_path).filter(|folder| folder.is_absolute()) {
            programs.extend(self.program_at(&folder.join(name))?);
        }
        Ok(programs)
    }

    /// The same, without those that a sandbox could have written or chosen.
    pub fn trusted_programs_on_path(&self, name: &str) -> Result<Vec<HostPath>> {
        let mut programs = self.programs_on_path(Path::new(name))?;
        programs.retain(|program| self.trusts(program));
        Ok(programs)
    }

    /// Applies this type's rule about errors to the result of looking at a real path.
    pub fn if_there<T>(&self, what: &str, real: &Path, result: io::Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // The caller's own programs cannot read it either, and pass over it too.
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied && !self.could_write(real) =>
            {
                Ok(None)
            }
            Err(error) => Err(cannot_read(what, real, &error)),
        }
    }

    /// The grants that are this real path, or lie above it.
    fn grants_holding(&self, real: &Path) -> Vec<PathBuf> {
        let own = self.grants.iter().filter(|grant| real.starts_with(grant));
        let mut holding = Vec::from_iter(own.cloned());
        if self.includes_earlier {
            let earlier = lock(EARLIER.get());
            holding.extend(real.ancestors().filter_map(|above| earlier.grants.get(above).cloned()));
        }
        holding
    }

    fn grant_on_the_way(&self, path: &HostPath) -> Option<PathBuf> {
        // The way may pass through the top of a grant, which the sandbox cannot replace.
        let folders_of_steps = path.steps.iter().filter_map(|step| step.parent());
        let mut places = folders_of_steps.chain([path.real.as_path()]);
        places.find_map(|place| self.grants_holding(place).pop())
    }
}

fn walk(what: &'static str, path: &Path) -> Result<(HostPath, io::Result<()>)> {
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
    let walked = path.walk_to_end();
    Ok((path, walked))
}

fn open_regular_file(real: &Path) -> io::Result<File> {
    let (folder, name) = Folder::holding(real)?;
    folder.file(name)
}
