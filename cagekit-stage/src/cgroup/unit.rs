//! The systemd unit that the caller runs in.
//!
//! systemd owns every cgroup but those that it has delegated. A group beside a unit would escape
//! the unit's limits, and could lose its controllers at the next reload. So sandboxes' groups go
//! inside a delegated unit, or nowhere.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use cagekit_core::host::unless_short;
use cagekit_link::Owner;

use super::manager::Manager;
use super::parents::{NoCgroup, may_manage};
use super::{scope, write};

/// The kinds of unit that run processes.
const UNIT_KINDS: [&str; 5] = ["service", "scope", "socket", "mount", "swap"];
/// The subgroup to which a delegated unit's own processes are moved.
const HOST_GROUP: &str = "cagekit.host";
/// How often they are listed and moved, since they may be forking meanwhile.
const MOVE_ROUNDS: usize = 50;

#[derive(Debug)]
pub(super) struct Unit {
    pub(super) folder: PathBuf,
    pub(super) name: String,
    /// The user whose service manager runs the unit. The system's runs it if there is none.
    pub(super) user: Option<u32>,
}

impl Unit {
    /// The innermost unit on the way from the hierarchy's `top` to the group `own`.
    pub(super) fn around(top: &Path, own: &Path) -> Option<Self> {
        let mut groups = own.ancestors().take_while(|folder| *folder != top);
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

    /// The group in which sandboxes' groups go. `own` is the caller's group, in this unit.
    pub(super) fn parent_for_sandboxes(
        &self,
        own: &Path,
        owner: &Owner,
    ) -> Result<PathBuf, NoCgroup> {
        let parent = if let Some(above) = own.parent().filter(|_| own != self.folder) {
            // The unit has subgroups already: an earlier cagekit process made them, or
            // `DelegateSubgroup=` did.
            above.to_owned()
        } else if self.is_delegated()? {
            self.folder.clone()
        } else if self.name.ends_with(".scope") {
            scope::move_to_delegated_scope(self, owner)?
        } else {
            return Err(NoCgroup::because(
                "this systemd service lacks `Delegate=yes`; add that to its unit file",
            ));
        };
        if may_manage(&parent) {
            move_processes_down(&parent)?;
        }
        Ok(parent)
    }

    fn is_delegated(&self) -> Result<bool, NoCgroup> {
        let uid = rustix::process::geteuid().as_raw();
        match self.user {
            // A user owns all of its manager's groups, and that manager marks none of them.
            Some(user) if user == uid => {
                Ok(Manager::User(uid).property(&self.name, "Delegate")? == "yes")
            }
            Some(_) => Ok(false),
            // The system's manager marks a delegated group, and gives it to the unit's `User=`.
            None => {
                let is_given = uid != 0 && fs::metadata(&self.folder)?.uid() == uid;
                Ok(is_given || self.has_mark("user.delegate") || self.has_mark("trusted.delegate"))
            }
        }
    }

    fn has_mark(&self, attribute: &str) -> bool {
        let mut value = [0; 1];
        rustix::fs::getxattr(&self.folder, attribute, &mut value).is_ok() && value == *b"1"
    }
}

/// systemd puts `_` before a name that could be taken for one of a cgroup's own files.
pub(super) fn unit_name(folder: &Path) -> Option<&str> {
    let name = folder.file_name()?.to_str()?;
    Some(name.strip_prefix('_').unwrap_or(name))
}

/// The user id in the name of a group such as `user@1000.service`.
pub(super) fn user_of_manager(folder: &Path) -> Option<u32> {
    unit_name(folder)?.strip_prefix("user@")?.strip_suffix(".service")?.parse().ok()
}

/// Moves every process of `parent` to a subgroup, so that `parent` can pass controllers down.
///
/// They stay in their unit and under its limits. Other processes may be doing the same at once.
fn move_processes_down(parent: &Path) -> io::Result<()> {
    let host_group = parent.join(HOST_GROUP);
    for round in 0..MOVE_ROUNDS {
        let processes = fs::read_to_string(parent.join("cgroup.procs"))?;
        if processes.is_empty() {
            break;
        }
        if round > 0 {
            // A process that is exiting cannot be moved, and is listed until it has ended.
            thread::sleep(Duration::from_millis(2));
        }
        fs::create_dir_all(&host_group)?;
        for process in processes.lines() {
            // It may have ended. If it stays, the controllers cannot be turned on, which is reported.
            let _ = unless_short(write(&host_group, "cgroup.procs", process))?;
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
            let top = Path::new("/mounted.scope");
            Unit::around(top, &top.join(group)).map(|unit| (unit.name, unit.user))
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
