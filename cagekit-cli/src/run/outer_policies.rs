//! Keeps the `hide` and `protect` of the policy files above the workspace, when a run in a subfolder
//! gets the whole repository.
//!
//! Those files are not the policy in use. They need not be trusted, because they only take rights
//! away here.

use std::path::Path;

use cagekit::policy::PolicyFile;
use cagekit::{Error, Policy, Result};

use crate::arguments::local_policy_path;

/// Makes `policy` hide the policy file at `path` if that holds a secret. Returns the file, or `None`
/// if there is none to read.
pub(super) fn hide_secrets_in(path: &Path, policy: &mut Policy) -> Result<Option<PolicyFile>> {
    match PolicyFile::read(path) {
        Ok(file) => {
            file.hide_if_it_holds_secrets(policy);
            Ok(Some(file))
        }
        Err(error @ Error::Exhausted { .. }) => Err(error),
        Err(_) => Ok(None),
    }
}

/// Makes `policy` hide and protect whatever the policy file in `folder` does, if there is one.
pub(super) fn keep_guards_of(folder: &Path, policy: &mut Policy) -> Result<()> {
    let Some(file) = hide_secrets_in(&folder.join(local_policy_path()), policy)? else {
        return Ok(());
    };
    // Otherwise this run could empty the file, and the next one would hide nothing.
    file.keep_unchanged(policy);

    let outer = file.parse()?.with_profile()?;
    let current = policy.with_profile()?;
    let workdir = outer.workdir.as_deref();
    let hide = from_folder(outer.hide.unwrap_or_default(), folder, workdir);
    let protect = from_folder(outer.protect.unwrap_or_default(), folder, workdir);
    policy.add.hide.extend(stricter_globs(hide, &current.hide.unwrap_or_default()));
    policy.add.protect.extend(stricter_globs(protect, &current.protect.unwrap_or_default()));
    Ok(())
}

/// Returns the globs, and after each one that starts at the workspace, its form as a full path in
/// `folder`. That folder is the workspace of the globs' own policy, and `workdir` is its key.
fn from_folder(globs: Vec<String>, folder: &Path, workdir: Option<&str>) -> Vec<String> {
    let mut all = Vec::new();
    for glob in globs {
        let (sign, pattern) = match glob.strip_prefix('!') {
            Some(pattern) => ("!", pattern),
            None => ("", glob.as_str()),
        };
        let is_anchored =
            pattern.trim_end_matches('/').contains('/') && !pattern.starts_with("**/");

        all.push(glob.clone());
        if is_anchored {
            let mut tops = ["/workspace"].into_iter().chain(workdir);
            let below_top = tops.find_map(|top| pattern.strip_prefix(top)?.strip_prefix('/'));
            let relative = below_top.unwrap_or(pattern.trim_start_matches('/'));
            all.push(format!("{sign}{}/{relative}", folder.display()));
        }
    }
    all
}

/// Returns the globs of `wanted` that can be added after `current` without making it match less.
fn stricter_globs(mut wanted: Vec<String>, current: &[String]) -> Vec<String> {
    if !current.is_empty() {
        wanted.retain(|glob| !glob.starts_with('!') && !current.contains(glob));
    }
    wanted
}
