//! The systemd unit that the caller runs in.
//!
//! systemd owns every cgroup but those that it has delegated. A group beside a unit would escape
//! the unit's limits, and could lose its controllers at the next reload. So sandboxes' groups go
//! inside a delegated unit, or nowhere.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use cagekit_core::host::propagate_shortage;
use cagekit_link::Owner;

use super::manager::Manager;
use super::parents::{NoCgroup, can_manage};
use super::{scope, write_value};

/// The kinds of unit that run processes.
const UNIT_KINDS: [&str; 5] = ["service", "scope", "socket", "mount", "swap"];
/// The subgroup to which a delegated unit's own processes are moved.
const HOST_GROUP: &str = "cagekit.host";
/// How many times those processes are listed and moved. One round may not be enough, because they
/// may fork meanwhile.
const MOVE_ROUNDS: usize = 50;
const MOVE_RETRY_DELAY: Duration = Duration::from_millis(2);

/// A systemd unit, as its cgroup shows it.
#[derive(Debug)]
pub(super) struct Unit {
    pub(super) folder: PathBuf,
    pub(super) name: String,
    /// The user whose service manager runs the unit, or `None` for the system's manager.
    pub(super) user: Option<u32>,
}

impl Unit {
    /// The innermost unit that contains `own_group`, below the hierarchy's `mount_point`.
    pub(super) fn containing(mount_point: &Path, own_group: &Path) -> Option<Self> {
        let mut groups = own_group.ancestors().take_while(|folder| *folder != mount_point);
        let folder = groups.find(|folder| {
            let suffix = unit_name(folder).and_then(|name| name.rsplit_once('.'));
            suffix.is_some_and(|(_, kind)| UNIT_KINDS.contains(&kind))
        })?;
        Some(Self {
            folder: folder.to_owned(),
            name: unit_name(folder)?.to_owned(),
            user: groups.find_map(user_of_manager),
        })
    }

    /// Returns the group in which sandboxes' groups go, and moves processes as needed to make it
    /// usable. `own_group` is the caller's group, which is in this unit.
    pub(super) fn parent_for_sandboxes(
        &self,
        own_group: &Path,
        owner: &Owner,
    ) -> Result<PathBuf, NoCgroup> {
        let parent = if let Some(parent) = own_group.parent()
            && own_group != self.folder
        {
            // The unit has subgroups already: an earlier cagekit process made them, or
            // `DelegateSubgroup=` did.
            parent.to_owned()
        } else if self.is_delegated()? {
            self.folder.clone()
        } else if self.name.ends_with(".scope") {
            scope::move_to_delegated_scope(self, owner)?
        } else {
            return Err(NoCgroup::unavailable(
                "this systemd service lacks `Delegate=yes`; add that to its unit file",
            ));
        };
        if can_manage(&parent) {
            move_processes_to_subgroup(&parent)?;
        }
        Ok(parent)
    }

    fn is_delegated(&self) -> Result<bool, NoCgroup> {
        let uid = rustix::process::geteuid().as_raw();
        match self.user {
            // The file system cannot tell, so ask the manager. A user owns all groups of the user's
            // manager, and that manager sets no attribute on a delegated one.
            Some(user) if user == uid => {
                Ok(Manager::User(uid).property(&self.name, "Delegate")? == "yes")
            }
            Some(_) => Ok(false),
            // The system's manager sets an extended attribute on a delegated group, and makes the
            // unit's `User=` its owner.
            None => {
                let is_owned_by_caller = uid != 0 && fs::metadata(&self.folder)?.uid() == uid;
                Ok(is_owned_by_caller
                    || self.has_attribute("user.delegate")
                    || self.has_attribute("trusted.delegate"))
            }
        }
    }

    /// Whether an extended attribute of the unit's folder is set to `1`.
    fn has_attribute(&self, attribute: &str) -> bool {
        let mut value = [0; 1];
        rustix::fs::getxattr(&self.folder, attribute, &mut value).is_ok() && value == *b"1"
    }
}

/// The unit name that a cgroup folder stands for. systemd puts `_` before a name that could be
/// mistaken for one of a cgroup's own files.
pub(super) fn unit_name(folder: &Path) -> Option<&str> {
    let name = folder.file_name()?.to_str()?;
    Some(name.strip_prefix('_').unwrap_or(name))
}

/// The user id in the name of a group such as `user@1000.service`.
pub(super) fn user_of_manager(folder: &Path) -> Option<u32> {
    unit_name(folder)?.strip_prefix("user@")?.strip_suffix(".service")?.parse().ok()
}

/// Moves every process of `parent` to a subgroup, so that `parent` can enable controllers for its
/// children.
///
/// The processes stay in their unit and under its limits. Other processes may be making the same
/// moves at the same time.
fn move_processes_to_subgroup(parent: &Path) -> io::Result<()> {
    let host_group = parent.join(HOST_GROUP);
    for round in 0..MOVE_ROUNDS {
        let processes = fs::read_to_string(parent.join("cgroup.procs"))?;
        if processes.is_empty() {
            break;
        }
        if round > 0 {
            // A process that is exiting cannot be moved, and is listed until it has ended.
            thread::sleep(MOVE_RETRY_DELAY);
        }
        fs::create_dir_all(&host_group)?;
        for process in processes.lines() {
            // A failure is ignored, because the process may have ended. If it stays in `parent`,
            // the controllers cannot be enabled, and that failure is reported.
            let _ = propagate_shortage(write_value(&host_group, "cgroup.procs", process))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_and_its_manager_are_read_from_the_path() {
        let unit = |group: &str| {
            let mount_point = Path::new("/mounted.scope");
            Unit::containing(mount_point, &mount_point.join(group))
                .map(|unit| (unit.name, unit.user))
        };
        let named = |name: &str, user| Some((name.to_owned(), user));
        assert_eq!(unit("system.slice/a.service"), named("a.service", None));
        assert_eq!(unit("system.slice/_cpu.service/cagekit.host"), named("cpu.service", None));
        assert_eq!(unit("user.slice/user-7.slice/session-2.scope"), named("session-2.scope", None));
        assert_eq!(unit("user.slice/user@7.service/app.slice/a.scope"), named("a.scope", Some(7)));
        assert_eq!(unit("docker/0123/init"), None);
        assert_eq!(unit(""), None);
    }
}
