//! Says why a write failed, where a guard or a cover is the reason.

use std::path::{Component, Path, PathBuf};

use super::Reason;
use crate::policy::resolve::WORKSPACE;
use crate::policy::{MountPurpose, ResolvedMount, ResolvedPolicy};
use crate::text::{quoted, shown};
use crate::{Error, FileError};

/// The most explanations for one command's output.
const MAX_EXPLANATIONS: usize = 3;
/// The most lines of one output, and words of one line, that are compared with the guards.
const MAX_LINES: usize = 32;
const MAX_WORDS: usize = 32;

/// How a write has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    /// It was to a read-only mount.
    ReadOnly,
    /// It would have removed or replaced a mount point, or a folder above one.
    Busy,
    /// The file's mode refused it, as that of an empty cover does.
    Denied,
}

/// What programs print for each, in lower case.
const SIGNS: [(&str, Failure); 6] = [
    ("read-only file system", Failure::ReadOnly),
    ("erofs", Failure::ReadOnly),
    ("resource busy", Failure::Busy),
    ("ebusy", Failure::Busy),
    ("permission denied", Failure::Denied),
    ("eacces", Failure::Denied),
];

#[doc(hidden)]
impl ResolvedPolicy {
    /// Gives a file call's error the guard's own cause and cure, if its path is guarded.
    pub fn explain_file_error(&self, error: Error) -> Error {
        match error {
            Error::File(error) => self.explained(error).into(),
            other => other,
        }
    }

    fn explained(&self, error: FileError) -> FileError {
        let failure = match error.code() {
            "EROFS" => Failure::ReadOnly,
            "EBUSY" => Failure::Busy,
            "EACCES" | "EPERM" => Failure::Denied,
            _ => return error,
        };
        match self.mount_at(&crate::expand_home(error.path(), self.home_inside()), failure) {
            Some(mount) => error.because(&cause(mount), &cure(mount)),
            None => error,
        }
    }

    /// A sentence for each guard that the failures in a command's output point to.
    pub fn explain_output(&self, output: &str) -> Vec<String> {
        let mut explanations = Vec::new();
        if self.restricting_mounts().next().is_none() || failure_in(output).is_none() {
            return explanations;
        }
        let failures = output.lines().filter_map(|line| Some((line, failure_in(line)?)));
        for (line, failure) in failures.take(MAX_LINES) {
            let explanation = self.explain_line(line, failure);
            explanations.extend(explanation.filter(|new| !explanations.contains(new)));
        }
        explanations.truncate(MAX_EXPLANATIONS);
        explanations
    }

    fn explain_line(&self, line: &str, failure: Failure) -> Option<String> {
        // The first word is the program's own name.
        let words =
            line.split([' ', '\'', '"', '‘', '’', ':', ',']).filter(|word| !word.is_empty());
        let words = Vec::from_iter(words.skip(1).take(MAX_WORDS));
        if let Some(mount) = words.iter().find_map(|word| self.mount_at(word, failure)) {
            let mut explanation = format!("{}; {}", cause(mount), cure(mount));
            if line.contains("unable to unlink") {
                explanation += ". Git has kept its old content, so leave it out of commits";
            }
            return Some(explanation);
        }
        let guess = self.guess_mount(&words, failure)?;
        Some(format!("perhaps the cause is that {}; {}", cause(guess), cure(guess)))
    }

    /// The mount that refuses a write to a path, if that starts at the workspace or is absolute.
    fn mount_at(&self, path: &str, failure: Failure) -> Option<&ResolvedMount> {
        let path = inside(path);
        let holding = self.restricting_mounts().filter(|mount| path.starts_with(&mount.target));
        let innermost = holding.max_by_key(|mount| mount.target.len());
        if innermost.is_some()
            || failure != Failure::Busy
            || Path::new(WORKSPACE).starts_with(&path)
        {
            return innermost;
        }
        self.restricting_mounts().find(|mount| Path::new(&mount.target).starts_with(&path))
    }

    /// A program may be in another folder than the workspace, or name its own draft of the file.
    fn guess_mount(&self, words: &[&str], failure: Failure) -> Option<&ResolvedMount> {
        let mounts = || self.restricting_mounts();
        let has_same_name = |mount: &&ResolvedMount| {
            words.iter().any(|word| {
                Path::new(word).is_relative() && Path::new(&mount.target).ends_with(word)
            })
        };
        let is_beside_a_draft = |mount: &&ResolvedMount| {
            let mut drafts = words.iter().filter(|word| word.contains('/'));
            !mount.is_dir
                && drafts.any(|word| inside(word).parent() == Path::new(&mount.target).parent())
        };
        let is_installation =
            |mount: &&ResolvedMount| mount.is_dir && mount.purpose == MountPurpose::Installation;
        let is_absolute = words.iter().any(|word| word.starts_with('/'));
        match failure {
            Failure::Busy => {
                mounts().find(has_same_name).or_else(|| mounts().find(is_beside_a_draft))
            }
            Failure::ReadOnly if !is_absolute => {
                mounts().find(has_same_name).or_else(|| mounts().find(is_installation))
            }
            _ => None,
        }
    }

    fn restricting_mounts(&self) -> impl Iterator<Item = &ResolvedMount> {
        let mounts = self.mounts.iter().chain(&self.pinned_links);
        mounts.filter(|mount| mount.guard.is_some() || mount.purpose == MountPurpose::Hidden)
    }
}

fn failure_in(text: &str) -> Option<Failure> {
    let text = text.to_ascii_lowercase();
    SIGNS.iter().find(|(sign, _)| text.contains(sign)).map(|(_, failure)| *failure)
}

/// The absolute path inside, with no `.` or `..`.
fn inside(path: &str) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in Path::new(WORKSPACE).join(path).components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}

fn cause(mount: &ResolvedMount) -> String {
    let target = Path::new(&mount.target);
    let path = shown(target.strip_prefix(WORKSPACE).unwrap_or(target));
    match &mount.guard {
        Some(guard) => {
            format!("{path} is read-only in the sandbox, because it {}", guard.reason.cause())
        }
        None => format!("{path} is hidden: the sandbox has a read-only cover in its place"),
    }
}

fn cure(mount: &ResolvedMount) -> String {
    let Some(guard) = &mount.guard else { return "change it on the host".to_owned() };
    match (guard.reason, &guard.matched_as) {
        (Reason::Installation, _) => {
            "install packages somewhere else, or install cagekit outside the workspace".to_owned()
        }
        (Reason::Git, _) => "change it on the host, or set `writable_git_config`".to_owned(),
        (Reason::Protect, Some(glob)) => {
            let exception = quoted(&format!("!{glob}"));
            format!("change it on the host, or add the exception {exception} to `protect`")
        }
        _ => "change it on the host".to_owned(),
    }
}
