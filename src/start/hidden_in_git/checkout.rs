//! Checks some paths out of a repository's index, by running git in a sandbox of its own.
//!
//! The host never runs git itself, because git runs programs that a repository's config names.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cagekit_core::policy::{Repository, ResolvedPolicy, TrackedEntry, TrackedFiles};
use cagekit_core::{
    Backend, Command, Error, Level, PackOptions, Result, RunRequest, Sandbox, deadline,
};
use cagekit_link::archive::{self, Kind, Reader};

use crate::start::enforcement::ESSENTIAL_PROTECTIONS;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_LISTING_BYTES: u64 = 4 << 20;
const OWNER_EXECUTE_BIT: u32 = 0o100;

/// The folder in that sandbox into which git checks the files out.
const WORK_TREE: &str = "/tmp/tree";

/// The time, bytes and entries that one start may still spend. All its repositories share the
/// budget, because an earlier sandbox could have made any number of them.
pub(super) struct Budget {
    deadline: Instant,
    bytes: u64,
    entries: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { deadline: Instant::now() + TIMEOUT, bytes: MAX_BYTES, entries: MAX_ENTRIES }
    }
}

/// The files that git has checked out, by their path in the work tree.
#[derive(Default)]
pub(super) struct CheckedOut(BTreeMap<PathBuf, TrackedEntry>);

impl CheckedOut {
    /// Returns the entries at or below `top`, by their path relative to it.
    pub(super) fn files_below(&self, top: &Path) -> TrackedFiles {
        let mut files = TrackedFiles::default();
        for (path, entry) in &self.0 {
            if let Ok(below) = path.strip_prefix(top) {
                files.0.insert(below.to_owned(), entry.clone());
            }
        }
        files
    }
}

pub(super) async fn check_out(
    policy: &ResolvedPolicy,
    backend: &dyn Backend,
    repository: &Repository,
    paths: &[&Path],
    budget: &mut Budget,
) -> Result<CheckedOut> {
    let too_slow = || Error::config(format!("git took over {TIMEOUT:?}"), "narrow `hide`");
    if Instant::now() >= budget.deadline {
        return Err(too_slow());
    }
    // The time of the start is given back to the budget, because it may include an image pull.
    let started = Instant::now();
    let sandbox = backend.start(&policy.helper_for_git(repository)?).await?;
    budget.deadline += started.elapsed();

    let time_left = budget.deadline - Instant::now();
    let checked_out =
        deadline::within(time_left, check_out_in(&*sandbox, repository, paths, budget)).await;
    sandbox.close().await?;
    checked_out.ok_or_else(too_slow)?
}

async fn check_out_in(
    sandbox: &dyn Sandbox,
    repository: &Repository,
    paths: &[&Path],
    budget: &mut Budget,
) -> Result<CheckedOut> {
    for protection in ESSENTIAL_PROTECTIONS {
        if sandbox.enforcement().get(protection).level == Level::Absent {
            return Err(Error::config(format!("`{protection}` is absent"), "use another backend"));
        }
    }

    // These paths are the targets of mounts, so they are valid UTF-8.
    let mut ls_files = vec!["ls-files", "-z", "-v", "--"];
    ls_files.extend(paths.iter().filter_map(|path| path.to_str()));
    let listing = run_git(sandbox, repository, &ls_files, Vec::new()).await?;

    // The tag `H` marks an ordinary file. Other tags mark a file in a conflict, or one whose content
    // git has been told not to look at.
    let mut ordinary_files = Vec::new();
    for entry in listing.split_inclusive(|&byte| byte == 0) {
        if let Some(name) = entry.strip_prefix(b"H ") {
            ordinary_files.extend(name);
        }
    }
    run_git(sandbox, repository, &["checkout-index", "-z", "--stdin"], ordinary_files).await?;

    // After `git add -N`, the index has a file's name but no content, so the file counts as untracked.
    let diff_files = ["diff-files", "-z", "--name-only", "--diff-filter=A"];
    let intended_to_add = run_git(sandbox, repository, &diff_files, Vec::new()).await?;

    // `read_files` applies the budget, so the archive needs no limit of its own.
    let mut options = PackOptions::default();
    options.most_bytes = u64::MAX;
    let max_bytes = budget.bytes;
    let max_entries = budget.entries;
    let read = move |reader: &mut Reader| read_files(reader, max_bytes, max_entries);
    let (mut files, bytes_left) = archive::read(sandbox, WORK_TREE, options, read).await?;
    budget.bytes = bytes_left;
    budget.entries -= files.len();

    for name in intended_to_add.split(|&byte| byte == 0) {
        files.remove(&path_of(name.to_vec()));
    }
    Ok(CheckedOut(files))
}

/// Runs git on the repository, with an empty folder as its work tree, and returns its output.
async fn run_git(
    sandbox: &dyn Sandbox,
    repository: &Repository,
    arguments: &[&str],
    stdin: Vec<u8>,
) -> Result<Vec<u8>> {
    let script =
        format!(r#"mkdir -p {WORK_TREE} && cd {WORK_TREE} && exec git -c core.fsmonitor= "$@""#);
    let mut command = Command::new([&["/bin/sh", "-c", &script, "sh"], arguments].concat());
    command.env.insert("GIT_DIR".to_owned(), repository.git_dir.to_string_lossy().into_owned());
    command.env.insert("GIT_WORK_TREE".to_owned(), WORK_TREE.to_owned());
    command.env.insert("GIT_LITERAL_PATHSPECS".to_owned(), "1".to_owned());
    let mut request = RunRequest::new(command);
    request.stdin = stdin;
    request.max_output = Some(MAX_LISTING_BYTES);

    let output = sandbox.run(request).await?;
    if output.truncated {
        return Err(too_large());
    }
    if !output.success() {
        return Err(Error::CommandFailed(output.into()));
    }
    Ok(output.stdout)
}

/// Reads the checked-out files from an archive. Also returns what is left of `bytes_left`.
fn read_files(
    reader: &mut Reader,
    mut bytes_left: u64,
    max_entries: usize,
) -> Result<(BTreeMap<PathBuf, TrackedEntry>, u64)> {
    let mut files = BTreeMap::new();
    while let Some(item) = reader.next_item()? {
        if files.len() == max_entries {
            return Err(too_large());
        }
        let entry = match item.kind {
            Kind::Folder => TrackedEntry::Folder,
            Kind::Link(target) => TrackedEntry::Link(path_of(target)),
            Kind::File { size, .. } => {
                bytes_left = bytes_left.checked_sub(size).ok_or_else(too_large)?;
                let mut content = Vec::new();
                reader.read_content(|chunk| {
                    content.extend(chunk);
                    Ok(())
                })?;
                TrackedEntry::File { content, is_executable: item.mode & OWNER_EXECUTE_BIT != 0 }
            }
            _ => continue,
        };
        files.insert(path_of(item.path), entry);
    }
    Ok((files, bytes_left))
}

fn too_large() -> Error {
    Error::config("git tracks over 10,000 hidden files, or over 64 MiB of them", "narrow `hide`")
}

fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}
