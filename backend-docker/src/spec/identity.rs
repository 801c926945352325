//! Chooses who the sandbox runs as. Docker cannot id-map a mount, so the host's files decide.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cagekit_core::Result;
use rustix::process::{getegid, geteuid, getgroups};

use crate::daemon::Daemon;
use crate::spec::grants::{Grant, examine, refusal};

/// No distribution hands it out, and a remapped daemon's 65,536 ids include it.
const UNUSED: u32 = 65_533;

pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// The caller's further groups that a grant belongs to.
    pub(crate) groups: Vec<u32>,
    /// Whether to stay out of the daemon's user namespace, where no id is the caller's.
    pub(crate) leaves_remapping: bool,
    /// Who that is, for the report.
    pub(crate) description: String,
}

impl User {
    fn new(uid: u32, gid: u32, who: &str) -> Self {
        let description = format!("uid {uid}, {who}");
        Self { uid, gid, groups: Vec::new(), leaves_remapping: false, description }
    }

    fn stranger() -> Self {
        Self::new(UNUSED, UNUSED, "which owns nothing")
    }
}

pub(crate) fn choose(daemon: &Daemon, grants: &[Grant]) -> Result<User> {
    if grants.is_empty() {
        return Ok(User::stranger());
    }
    if daemon.is_rootless {
        return Ok(User::new(
            0,
            0,
            "root in name only: on the host it is the rootless daemon's user",
        ));
    }
    // Root takes the owner's ids. An ordinary caller keeps its own, and may not open every folder.
    let look = |path: &Path| if geteuid().is_root() { examine(path) } else { fs::metadata(path) };
    let describe = |grant: &Grant| match look(&grant.source) {
        Ok(found) => Ok((grant.writable, found)),
        Err(error) => Err(refusal(&grant.source, &error.to_string())),
    };
    let found = grants.iter().map(describe).collect::<Result<Vec<_>>>()?;
    let mut user = if geteuid().is_root() { for_root(&found) } else { caller(&found) };
    if daemon.has("userns") && user.uid != UNUSED {
        user.leaves_remapping = true;
        user.description += ", outside the daemon's user namespace";
    }
    Ok(user)
}

/// An ordinary caller lends its own ids, whoever owns a grant: another's would be more than it has.
fn caller(found: &[(bool, Metadata)]) -> User {
    let mut user = User::new(geteuid().as_raw(), getegid().as_raw(), "the caller");
    user.groups = getgroups().unwrap_or_default().iter().map(|gid| gid.as_raw()).collect();
    user.groups.retain(|&gid| found.iter().any(|(_, found)| found.gid() == gid));
    user
}

/// Root's sandbox becomes the owner of what it must write to, or else of what only that owner reads.
fn for_root(found: &[(bool, Metadata)]) -> User {
    let is_private = |found: &Metadata| {
        let needed = if found.is_dir() { 0o5 } else { 0o4 };
        found.mode() & needed != needed
    };
    let writable = found.iter().find(|(writable, _)| *writable);
    let Some((_, chosen)) = writable.or_else(|| found.iter().find(|(_, found)| is_private(found)))
    else {
        return User::stranger();
    };
    let who = match chosen.uid() {
        0 => "root, since root owns a granted path",
        _ => "the owner of a granted path",
    };
    let mut user = User::new(chosen.uid(), chosen.gid(), who);
    if found.iter().any(|(writable, found)| *writable && found.uid() != chosen.uid()) {
        user.description += " (a writable mount has another owner, and may refuse it)";
    }
    user
}
