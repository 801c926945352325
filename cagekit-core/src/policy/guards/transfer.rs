//! Makes `hide` hold for uploads, and says where a transfer's globs start.

use std::path::{Path, PathBuf};

use super::Guards;
use super::globs::Globs;
use super::rules::granted_folders;
use super::search::{Purpose, Search, Wanted};
use crate::host::{HostPath, WritableGrants};
use crate::policy::ResolvedPolicy;
use crate::policy::resolve::{Hidden, WORKSPACE};
use crate::text::shown;
use crate::{Error, Result};

/// Decides what an upload leaves out.
#[derive(Debug)]
pub struct UploadGuard(Hidden);

impl UploadGuard {
    /// Fails if the source itself is hidden. `inside` is the absolute path that it goes to.
    pub fn new(policy: &ResolvedPolicy, source: &HostPath, inside: &Path) -> Result<Self> {
        if is_covered(&policy.hidden, &source.real) {
            let cause = format!("{} is hidden from this sandbox", shown(&source.real));
            return Err(Error::policy_denied(cause, "upload something else, or narrow `hide`"));
        }
        let hide = globs_at_top(&policy.rules.hide, policy, &source.real, inside).unless_empty();
        let mut guards = Guards::new(WritableGrants::new([source.real.clone()]));
        let mut search = Search::new(Purpose::Upload, &mut guards, policy.hidden.clone());
        if source.is_dir() {
            search.walk(&source.real, Wanted::new(hide, None))?;
        }
        Ok(Self(search.finish().hidden))
    }

    /// Whether to leave out a real path, with all that is below it.
    pub fn leaves_out(&self, real: &Path) -> bool {
        self.0.contains_key(real)
    }

    /// The paths below `source` that are left out of a repository whose `.git` is not.
    pub fn left_out_of_repositories(&self, source: &Path) -> Vec<PathBuf> {
        let has_git = |folder: &Path| {
            let git = source.join(folder).join(".git");
            !self.leaves_out(&git) && git.symlink_metadata().is_ok()
        };
        let left_out = self.0.keys().filter_map(|real| real.strip_prefix(source).ok());
        left_out.filter(|path| path.ancestors().skip(1).any(has_git)).map(Path::to_owned).collect()
    }
}

/// Whether a hidden file would have to be read-only if it had no cover. `inside` is its path there.
pub(in crate::policy) fn would_be_guarded(
    policy: &ResolvedPolicy,
    real: &Path,
    inside: &Path,
) -> bool {
    let (Some(folder), Some(name), Some(inside)) =
        (real.parent(), real.file_name(), inside.parent())
    else {
        return true;
    };
    let protect = globs_at_top(&policy.rules.protect, policy, folder, inside);
    let is_policy_file = policy
        .rules
        .origins
        .iter()
        .any(|origin| origin.path.canonicalize().map_or(true, |path| path == real));
    is_policy_file
        || policy.guards.over(real).is_some()
        || protect.step(&name.to_string_lossy(), false).is_match
}

pub(super) fn is_covered(hidden: &Hidden, real: &Path) -> bool {
    real.ancestors().any(|above| hidden.contains_key(above))
}

/// The globs start at the top of a transfer, and also wherever they would have started had `host`
/// been mounted, or been at `inside` from the beginning.
pub(super) fn globs_at_top(
    globs: &Globs,
    policy: &ResolvedPolicy,
    host: &Path,
    inside: &Path,
) -> Globs {
    if globs.is_empty() {
        return globs.clone();
    }
    let mut at_top = globs.at_paths(&[host, inside]).and(&globs.unanchored().within(host));
    if let Ok(in_workspace) = inside.strip_prefix(WORKSPACE) {
        at_top = at_top.and(&globs.without_exceptions().within(in_workspace));
    }
    for folder in granted_folders(policy.workspace.as_deref(), &policy.mounts) {
        if let Ok(below) = host.strip_prefix(folder.source) {
            at_top = at_top.and(&globs.at_paths(&[folder.target]).within(below));
        }
    }
    at_top
}
