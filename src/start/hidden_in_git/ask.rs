//! Has git check some paths out of a repository's index, in a sandbox of its own.
//!
//! Git runs what a repository's config names, so the host does not run it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cagekit_core::policy::{Repository, ResolvedPolicy, Tracked, TrackedFiles};
use cagekit_core::{
    Backend, Command, Error, Level, PackOptions, Protection, Result, RunRequest, Sandbox, deadline,
};
use cagekit_link::archive::{self, Kind, Reader};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 64 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_LISTING_BYTES: u64 = 4 << 20;

const TREE: &str = "/tmp/tree";

/// What one start may still spend on all its repositories, of which a sandbox can make many.
pub(super) struct Budget {
    until: Instant,
    bytes: u64,
    entries: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { until: Instant::now() + TIMEOUT, bytes: MAX_BYTES, entries: MAX_ENTRIES }
    }
}

/// The files that git has checked out, by their path in the work tree.
#[derive(Default)]
pub(super) struct CheckedOut(BTreeMap<PathBuf, Tracked>);

impl CheckedOut {
    pub(super) fn at(&self, top: &Path) -> TrackedFiles {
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
    if Instant::now() >= budget.until {
        return Err(too_slow());
    }
    // A start may have to pull an image, which is not git's time.
    let starting = Instant::now();
    let sandbox = backend.start(&policy.for_asking_git(repository)?).await?;
    budget.until += starting.elapsed();
    let time_left = budget.until - Instant::now();
    let checked_out = deadline::within(time_left, ask(&*sandbox, repository, paths, budget)).await;
    sandbox.close().await?;
    checked_out.ok_or_else(too_slow)?
}

async fn ask(
    sandbox: &dyn Sandbox,
    repository: &Repository,
    paths: &[&Path],
    budget: &mut Budget,
) -> Result<CheckedOut> {
    for protection in [Protection::Filesystem, Protection::Network, Protection::Syscalls] {
        if sandbox.enforcement().get(protection).level == Level::Absent {
            return Err(Error::config(format!("`{protection}` is absent"), "use another backend"));
        }
    }
    let git = async |arguments: &[&str], stdin: Vec<u8>| {
        let script = format!(r#"mkdir -p {TREE} && cd {TREE} && exec git -c core.fsmonitor= "$@""#);
        let mut command = Command::new([&["/bin/sh", "-c", &script, "sh"], arguments].concat());
        command.env.insert("GIT_DIR".to_owned(), repository.git_dir.to_string_lossy().into_owned());
        command.env.insert("GIT_WORK_TREE".to_owned(), TREE.to_owned());
        command.env.insert("GIT_LITERAL_PATHSPECS".to_owned(), "1".to_owned());
        let mut request = RunRequest::new(command);
        request.stdin = stdin;
        request.max_output = Some(MAX_LISTING_BYTES);
        let output = sandbox.run(request).await?;
        if output.truncated {
            return Err(too_large());
        }
        if output.success() { Ok(output.stdout) } else { Err(Error::CommandFailed(output.into())) }
    };

    // The paths are those of mounts, which are text.
    let mut list = vec!["ls-files", "-z", "-v", "--"];
    list.extend(paths.iter().filter_map(|path| path.to_str()));
    let listing = git(&list, Vec::new()).await?;
    // Other tags mark a file in a conflict, or one whose content git has been told not to look at.
    let ordinary =
        listing.split_inclusive(|&byte| byte == 0).filter_map(|line| line.strip_prefix(b"H "));
    git(&["checkout-index", "-z", "--stdin"], ordinary.flatten().copied().collect()).await?;
    // After `git add -N`, git has a file's name and nothing of its content.
    let only_named =
        git(&["diff-files", "-z", "--name-only", "--diff-filter=A"], Vec::new()).await?;

    let mut options = PackOptions::default();
    options.most_bytes = u64::MAX;
    let (max_bytes, max_entries) = (budget.bytes, budget.entries);
    let reading = move |reader: &mut Reader| read_files(reader, max_bytes, max_entries);
    let (mut files, bytes_left) = archive::read(sandbox, TREE, options, reading).await?;
    budget.bytes = bytes_left;
    budget.entries -= files.len();
    for name in only_named.split(|&byte| byte == 0) {
        files.remove(&path_of(name.to_vec()));
    }
    Ok(CheckedOut(files))
}

/// Gives the files, and how many of the bytes are left.
fn read_files(
    reader: &mut Reader,
    mut bytes_left: u64,
    max_entries: usize,
) -> Result<(BTreeMap<PathBuf, Tracked>, u64)> {
    let mut files = BTreeMap::new();
    while let Some(item) = reader.next_item()? {
        if files.len() == max_entries {
            return Err(too_large());
        }
        let entry = match item.kind {
            Kind::Folder => Tracked::Folder,
            Kind::Link(target) => Tracked::Link(path_of(target)),
            Kind::File { size, .. } => {
                bytes_left = bytes_left.checked_sub(size).ok_or_else(too_large)?;
                let mut content = Vec::new();
                reader.read_content(|piece| {
                    content.extend(piece);
                    Ok(())
                })?;
                Tracked::File { content, is_executable: item.mode & 0o100 != 0 }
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
