//! Has git check some paths out of a repository's index, in a sandbox of its own.
//!
//! Git runs what a repository's config names, so the host does not run it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cagekit_core::policy::{Repository, ResolvedPolicy, Tracked, TrackedFiles};
use cagekit_core::{Backend, Command, Error, PackOptions, Result, RunRequest, Sandbox};
use cagekit_link::archive::{self, Kind, Reader};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The most that the tracked files at one repository's hidden paths may hold together.
const MAX_BYTES: u64 = 64 << 20;
const MAX_LISTING_BYTES: u64 = 4 << 20;

const TREE: &str = "/tmp/tree";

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
) -> Result<CheckedOut> {
    let sandbox = backend.start(&policy.for_asking_git(repository)?).await?;
    let checked_out = ask(&*sandbox, repository, paths).await;
    sandbox.close().await?;
    checked_out
}

async fn ask(
    sandbox: &dyn Sandbox,
    repository: &Repository,
    paths: &[&Path],
) -> Result<CheckedOut> {
    let git = async |arguments: &[&str], stdin: Vec<u8>| {
        let script = format!(r#"mkdir -p {TREE} && cd {TREE} && exec git -c core.fsmonitor= "$@""#);
        let mut command = Command::new([&["/bin/sh", "-c", &script, "sh"], arguments].concat());
        command.env.insert("GIT_DIR".to_owned(), repository.git_dir.to_string_lossy().into_owned());
        command.env.insert("GIT_WORK_TREE".to_owned(), TREE.to_owned());
        command.env.insert("GIT_LITERAL_PATHSPECS".to_owned(), "1".to_owned());
        let mut request = RunRequest::new(command);
        request.stdin = stdin;
        request.timeout = Some(TIMEOUT);
        request.max_output = Some(MAX_LISTING_BYTES);
        let output = sandbox.run(request).await?;
        if output.truncated {
            return Err(Error::config("git tracks too many hidden files", "narrow `hide`"));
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
    let mut files = archive::read(sandbox, TREE, options, read_files).await?;
    for name in only_named.split(|&byte| byte == 0) {
        files.remove(&path_of(name.to_vec()));
    }
    Ok(CheckedOut(files))
}

fn read_files(reader: &mut Reader) -> Result<BTreeMap<PathBuf, Tracked>> {
    let mut files = BTreeMap::new();
    let mut bytes_left = MAX_BYTES;
    while let Some(item) = reader.next_item()? {
        let entry = match item.kind {
            Kind::Folder => Tracked::Folder,
            Kind::Link(target) => Tracked::Link(path_of(target)),
            Kind::File { size, .. } => {
                let too_large =
                    || Error::config("the tracked, hidden files take over 64 MiB", "narrow `hide`");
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
    Ok(files)
}

fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}
