//! Tells the user, before the command starts, which parts of the policy this host cannot apply.

use cagekit::policy::{MountPurpose, ResolvedMount, ResolvedPolicy};
use cagekit::{Protection, SandboxHandle};
use cagekit_core::text::shown;

use crate::output;

const MAX_LISTED_PATHS: usize = 5;

pub(super) fn report(sandbox: &SandboxHandle) {
    let policy = sandbox.policy();
    if let Some(reason) = policy.home.why_not_kept() {
        output::note(format!("the home folder will not be kept: {reason}"));
    }

    let filesystem = sandbox.enforcement().get(Protection::Filesystem);
    if !filesystem.detail.starts_with("bare mode") {
        return;
    }
    let gaps = bare_mode_gaps(policy);
    if !gaps.is_empty() {
        output::note(format!(
            "this sandbox runs in bare mode, without user namespaces, so it can:\n  - {}\n\
             `cagekit doctor` says why, and how to lift that.",
            gaps.join("\n  - ")
        ));
    }
}

/// What the guards promise, and bare mode does not keep.
fn bare_mode_gaps(policy: &ResolvedPolicy) -> Vec<String> {
    let mut gaps = Vec::new();
    if !policy.not_hidden.is_empty() {
        gaps.push(format!("read and change {}, which the profile would hide", not_hidden(policy)));
    }
    if policy.mounts.iter().any(ResolvedMount::hides_git_credentials) {
        gaps.push("read the credentials in the repository's git config".to_owned());
    }
    if !policy.protect.is_empty() {
        let has_repository =
            policy.mounts.iter().any(|mount| mount.purpose == MountPurpose::GitGuard);
        let git = if has_repository { "git's hooks and config, and " } else { "" };
        gaps.push(format!(
            "change {git}the files under `protect`; such changes are listed when it ends"
        ));
    }
    gaps
}

/// Lists the first few of the paths that are not hidden.
fn not_hidden(policy: &ResolvedPolicy) -> String {
    let mut names = Vec::new();
    for path in policy.not_hidden.iter().take(MAX_LISTED_PATHS) {
        let relative = policy.workspace.as_ref().and_then(|top| path.strip_prefix(top).ok());
        names.push(shown(relative.unwrap_or(path)));
    }
    let list = names.join(", ");
    match policy.not_hidden.len() - names.len() {
        0 => list,
        others => format!("{list} and {others} more"),
    }
}
