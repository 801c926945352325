//! Applies `hide` to uploads, and works out which globs apply at the top of an upload or a
//! download.

use std::path::{Path, PathBuf};

use super::Guards;
use super::globs::Globs;
use super::search::{ActiveGlobs, Search, SearchPurpose};
use crate::host::{HostPath, WritableGrants};
use crate::policy::ResolvedPolicy;
use crate::policy::resolve::{HiddenPaths, through_link};
use crate::text::shown;
use crate::{Error, Result};

/// Decides what an upload leaves out.
#[derive(Debug)]
#[doc(hidden)]
pub struct UploadGuard(HiddenPaths);

impl UploadGuard {
    /// Searches `source` for what `hide` matches. Fails if `source` itself is hidden. `inside` is
    /// the upload's absolute destination in the sandbox.
    pub fn new(policy: &ResolvedPolicy, source: &HostPath, inside: &Path) -> Result<Self> {
        if is_in_hidden_path(&policy.hidden, &source.real) {
            let cause = format!("{} is hidden from this sandbox", shown(&source.real));
            return Err(Error::policy_denied(cause, "upload something else, or narrow `hide`"));
        }

        let hide = globs_at_top(&policy.rules.hide, policy, &source.real, inside).non_empty();
        let mut guards = Guards::new(WritableGrants::new([source.real.clone()]));
        let mut search = Search::new(SearchPurpose::Upload, &mut guards, policy.hidden.clone());
        if source.is_dir() {
            search.walk(&source.real, ActiveGlobs::new(hide, None))?;
        }
        Ok(Self(search.finish().hidden))
    }

    /// Whether to leave out a real path, together with everything below it.
    pub fn leaves_out(&self, real: &Path) -> bool {
        self.0.contains_key(real)
    }

    /// Returns the paths that are left out although they lie in a repository whose `.git` is
    /// uploaded. They are relative to `source`.
    pub fn left_out_of_repositories(&self, source: &Path) -> Vec<PathBuf> {
        let has_git = |folder: &Path| {
            let git = source.join(folder).join(".git");
            !self.leaves_out(&git) && git.symlink_metadata().is_ok()
        };
        let left_out = self.0.keys().filter_map(|real| real.strip_prefix(source).ok());
        left_out.filter(|path| path.ancestors().skip(1).any(has_git)).map(Path::to_owned).collect()
    }
}

/// Whether a hidden file would have to be read-only if it had no cover. `inside` is its path in the
/// sandbox. When in doubt, the answer is yes.
pub(in crate::policy) fn would_be_guarded(
    policy: &ResolvedPolicy,
    real: &Path,
    inside: &Path,
) -> bool {
    let Some(folder) = real.parent() else { return true };
    let Some(name) = real.file_name() else { return true };
    let Some(inside) = inside.parent() else { return true };

    let protect = globs_at_top(&policy.rules.protect, policy, folder, inside);
    let is_policy_file = policy
        .rules
        .origins
        .iter()
        .any(|origin| origin.path.canonicalize().map_or(true, |path| path == real));
    is_policy_file
        || policy.guards.guard_over(real).is_some()
        || protect.step(&name.to_string_lossy(), false).is_match
}

/// Whether a real path is hidden, or lies in a hidden folder.
pub(super) fn is_in_hidden_path(hidden: &HiddenPaths, real: &Path) -> bool {
    real.ancestors().any(|ancestor| hidden.contains_key(ancestor))
}

/// Returns the globs that apply at the top of a transfer between the host folder `host` and the
/// sandbox's folder `inside`.
///
/// The globs start at the top of the transfer. They also apply as they would if `host` were
/// mounted, and as they would if its files had been at `inside` from the start.
pub(super) fn globs_at_top(
    globs: &Globs,
    policy: &ResolvedPolicy,
    host: &Path,
    inside: &Path,
) -> Globs {
    if globs.is_empty() {
        return globs.clone();
    }
    let linked_inside = through_link(&policy.workdir, inside);
    let mut at_top = globs
        .with_absolute_paths(&[host, inside, &linked_inside])
        .union(&globs.unanchored().descend(host));
    if let Ok(in_workspace) = inside.strip_prefix(&policy.workdir) {
        at_top = at_top.union(&globs.without_exceptions().descend(in_workspace));
    }
    for folder in policy.granted_folders() {
        if let Ok(relative) = host.strip_prefix(folder.source) {
            let targets = [folder.target, &folder.linked_target];
            at_top = at_top.union(&globs.with_absolute_paths(&targets).descend(relative));
        }
    }
    at_top
}
