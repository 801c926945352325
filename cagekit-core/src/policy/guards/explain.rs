//! Says why a write failed, where a guard is the reason.

use std::path::Path;

use super::Reason;
use crate::policy::resolve::WORKSPACE;
use crate::policy::{ResolvedMount, ResolvedPolicy};
use crate::text::quoted;
use crate::{Error, FileError};

/// What programs print when they write to a read-only mount, or remove or replace a mount point.
const SIGNS: [&str; 4] = ["read-only file system", "erofs", "resource busy", "ebusy"];

/// The most explanations for one command's output.
const MAX_EXPLANATIONS: usize = 3;

#[doc(hidden)]
impl ResolvedPolicy {
    /// Gives a file call's error the guard's own cause and cure, if its path is guarded.
    pub fn explain_file_error(&self, error: Error) -> Error {
        match error {
            Error::File(error)
                if matches!(error.code(), "EROFS" | "EBUSY" | "EACCES" | "EPERM") =>
            {
                self.explained(error).into()
            }
            other => other,
        }
    }

    fn explained(&self, error: FileError) -> FileError {
        let path = Path::new(WORKSPACE).join(error.path());
        let mut guards = self.guard_mounts();
        let guard = guards.find(|(mount, _)| {
            // Removing a folder fails too, if something in it is guarded.
            path.starts_with(&mount.target)
                || (error.code() == "EBUSY" && Path::new(&mount.target).starts_with(&path))
        });
        match guard {
            Some((mount, reason)) => error.because(&cause(mount, reason), reason.cure()),
            None => error,
        }
    }

    /// A sentence for each guard that the failures in a command's output point to.
    pub fn explain_output(&self, output: &str) -> Vec<String> {
        let mut explanations = Vec::new();
        if self.guard_mounts().next().is_none() || !has_sign(output) {
            return explanations;
        }
        for line in output.lines().filter(|line| has_sign(line)) {
            let Some((mount, reason)) = self.guard_meant_by(line) else { continue };
            let explanation = format!("{}; {}", cause(mount, reason), reason.cure());
            if !explanations.contains(&explanation) {
                explanations.push(explanation);
            }
            if explanations.len() == MAX_EXPLANATIONS {
                break;
            }
        }
        explanations
    }

    /// The guard that a line names. A program may name only a file's last part, or nothing.
    fn guard_meant_by(&self, line: &str) -> Option<(&ResolvedMount, Reason)> {
        let named = self.guard_mounts().filter(|(mount, _)| line.contains(short_path(mount)));
        if let Some(guard) = named.max_by_key(|(mount, _)| mount.target.len()) {
            return Some(guard);
        }
        let mut words = line.split([' ', '\'', '"', '‘']).skip(1);
        if words.any(|word| word.starts_with('/')) {
            return None;
        }
        let by_last_name = self.guard_mounts().find(|(mount, _)| {
            mount.target.rsplit('/').next().is_some_and(|name| line.contains(name))
        });
        by_last_name.or_else(|| self.guard_mounts().find(|(_, why)| *why == Reason::Installation))
    }

    fn guard_mounts(&self) -> impl Iterator<Item = (&ResolvedMount, Reason)> {
        let mounts = self.mounts.iter().chain(&self.pinned_links);
        mounts.filter_map(|mount| Some((mount, mount.reason?)))
    }
}

fn has_sign(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    SIGNS.iter().any(|sign| text.contains(sign))
}

/// The target as a command in the workspace would write it.
fn short_path(mount: &ResolvedMount) -> &str {
    let in_workspace = mount.target.strip_prefix(WORKSPACE).and_then(|rest| rest.strip_prefix('/'));
    in_workspace.unwrap_or(&mount.target)
}

fn cause(mount: &ResolvedMount, reason: Reason) -> String {
    format!(
        "{} is read-only in the sandbox, because it {}",
        quoted(short_path(mount)),
        reason.cause()
    )
}
