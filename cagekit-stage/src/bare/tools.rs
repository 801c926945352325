//! Leaves out the tools that a bare sandbox's user cannot reach.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::wire::plan::Access;

use super::user::can_access;
use crate::identity::HostUser;

/// Removes from `rules` the tools that nobody listed and that `user` cannot reach, such as those in
/// root's home folder. A rule for such a path would stop the start.
pub(crate) fn drop_unreachable_tools(
    rules: &mut Vec<(Vec<u8>, Access)>,
    policy: &ResolvedPolicy,
    user: &HostUser,
) {
    if !user.differs_from_caller {
        return;
    }
    let optional = &policy.toolchain_extras.optional_mounts;
    for mount in policy.mounts.iter().filter(|mount| optional.contains(&mount.target)) {
        rules.retain(|(path, access)| {
            let path = Path::new(OsStr::from_bytes(path));
            let is_tool = *access != Access::Write && path.starts_with(&mount.source);
            !is_tool || can_access(user.ids, path, 0)
        });
    }
}
