//! Finds the cgroups in which the caller may make groups of its own, and removes abandoned groups
//! from them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use cagekit_core::host::mountinfo::{self, MountEntry};
use cagekit_core::host::{is_shortage, propagate_shortage};
use cagekit_core::sync::{PerProcess, lock};
use cagekit_link::Owner;
use rustix::fs::{Access, AtFlags, CWD};

use super::unit::Unit;
use super::{CgroupVersion, write_value};

const NAME_PREFIX: &str = "cagekit-";
const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

/// The cgroup in which sandboxes' groups are made, for one controller.
pub(super) struct Parent {
    pub(super) folder: PathBuf,
    pub(super) version: CgroupVersion,
}

/// Why the caller gets no cgroup.
pub(super) enum NoCgroup {
    /// A lasting reason. The text follows the word "since" in the enforcement report.
    Unavailable(String),
    /// The host is out of file descriptors, memory or processes. A shortage passes, so this start
    /// fails and the next one tries again.
    Shortage(io::Error),
}

impl NoCgroup {
    pub(super) fn unavailable(reason: impl Into<String>) -> Self {
        Self::Unavailable(reason.into())
    }
}

impl From<io::Error> for NoCgroup {
    fn from(error: io::Error) -> Self {
        // Spawning fails with `WouldBlock` at the limit on processes.
        if is_shortage(&error) || error.kind() == io::ErrorKind::WouldBlock {
            Self::Shortage(error)
        } else {
            Self::Unavailable(format!("setting up a cgroup failed: {error}"))
        }
    }
}

/// Returns a shortage as the outer error, to be propagated with `?`. The inner error is the lasting
/// reason, which can be cached.
fn fail_on_shortage<T>(result: Result<T, NoCgroup>) -> io::Result<Result<T, String>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(NoCgroup::Unavailable(reason)) => Ok(Err(reason)),
        Err(NoCgroup::Shortage(error)) => Err(error),
    }
}

/// Each controller's parent, or the reason that it has none.
pub(super) struct Parents {
    pub(super) memory: Result<Parent, String>,
    pub(super) pids: Result<Parent, String>,
    pub(super) cpu: Result<Parent, String>,
    /// The current process's [`Owner`], which is a part of each group's name.
    owner: String,
}

impl Parents {
    /// Returns the parents. The first call in a process finds them and removes abandoned groups.
    /// Under systemd, that call may move the process to another cgroup.
    pub(super) fn get() -> io::Result<Arc<Self>> {
        static CACHE: PerProcess<Mutex<Option<Arc<Parents>>>> = PerProcess::new();
        // Other threads wait here, so that none starts a sandbox while the process is being moved.
        let mut cached = lock(CACHE.get());
        if let Some(parents) = &*cached {
            return Ok(Arc::clone(parents));
        }
        let parents = Arc::new(Self::find()?);
        *cached = Some(Arc::clone(&parents));
        Ok(parents)
    }

    fn find() -> io::Result<Self> {
        let caller = match propagate_shortage(Caller::read())? {
            Ok(caller) => caller,
            Err(error) => {
                let unreadable = || Err(format!("/proc is unreadable: {error}"));
                return Ok(Self {
                    memory: unreadable(),
                    pids: unreadable(),
                    cpu: unreadable(),
                    owner: String::new(),
                });
            }
        };
        let v2_parent = fail_on_shortage(caller.v2_parent())?;

        // The memory controller must be enabled first. It is the only one for which the kernel
        // checks that the parent holds no process.
        let [memory, pids, cpu] =
            CONTROLLERS.map(|name| fail_on_shortage(caller.parent(name, &v2_parent)));
        let parents =
            Self { memory: memory?, pids: pids?, cpu: cpu?, owner: caller.owner.to_string() };
        for parent in [&parents.memory, &parents.pids, &parents.cpu].into_iter().flatten() {
            remove_abandoned_in(&parent.folder, &caller.owner);
        }
        Ok(parents)
    }

    /// A unique name for a group. The name identifies the current process as the group's owner.
    pub(super) fn new_group_name(&self) -> String {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        format!("{NAME_PREFIX}{}-{}", self.owner, COUNT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Removes the groups that dead host processes left in or beside the caller's own, and returns
/// their paths. Unlike [`Parents::get`], this function moves no process.
pub(crate) fn remove_abandoned_groups() -> Vec<PathBuf> {
    let Ok(caller) = Caller::read() else { return Vec::new() };
    let mut removed = Vec::new();
    for controller in CONTROLLERS {
        if let Some(group) = caller.own_group(Hierarchy::V1(controller)) {
            removed.extend(remove_abandoned_in(&group.folder, &caller.owner));
        }
    }
    if let Some(group) = caller.own_group(Hierarchy::V2) {
        let group_and_parent = group.folder.ancestors().take(2);
        for folder in group_and_parent.filter(|folder| folder.starts_with(&group.mount_point)) {
            removed.extend(remove_abandoned_in(folder, &caller.owner));
        }
    }
    removed
}

/// A cgroup hierarchy.
#[derive(Clone, Copy)]
enum Hierarchy<'a> {
    /// The v1 hierarchy that has this controller.
    V1(&'a str),
    V2,
}

/// The caller's own group in one hierarchy.
#[derive(Debug, PartialEq)]
struct OwnGroup {
    /// Where the hierarchy is mounted.
    mount_point: PathBuf,
    folder: PathBuf,
}

/// What `/proc` says about the current process.
struct Caller {
    owner: Owner,
    /// The content of `/proc/self/cgroup`.
    groups: String,
    mounts: Vec<MountEntry>,
}

impl Caller {
    fn read() -> io::Result<Self> {
        Ok(Self {
            owner: Owner::current()?,
            groups: String::from_utf8_lossy(&fs::read("/proc/self/cgroup")?).into_owned(),
            mounts: mountinfo::parse(&fs::read("/proc/self/mountinfo")?),
        })
    }

    fn own_group(&self, hierarchy: Hierarchy<'_>) -> Option<OwnGroup> {
        find_own_group(hierarchy, &self.groups, &self.mounts)
    }

    /// The group of the v2 hierarchy in which sandboxes' groups go.
    ///
    /// A group that has processes cannot enable controllers for its children, unless it is the
    /// root. So a sandbox's group goes beside the caller's group, and not inside it.
    fn v2_parent(&self) -> Result<PathBuf, NoCgroup> {
        let Some(group) = self.own_group(Hierarchy::V2) else {
            return Err(NoCgroup::unavailable("no cgroup file system is mounted"));
        };
        let not_permitted = || NoCgroup::unavailable("this user may not make a cgroup");
        let is_on_v1 = |controller| self.own_group(Hierarchy::V1(controller)).is_some();
        if CONTROLLERS.into_iter().all(is_on_v1) {
            return Err(not_permitted());
        }

        let is_root_group = !group.folder.join("cgroup.type").exists();
        let parent = if is_root_group {
            group.folder
        } else if let Some(unit) = Unit::containing(&group.mount_point, &group.folder) {
            unit.parent_for_sandboxes(&group.folder, &self.owner)?
        } else if group.folder == group.mount_point {
            // The caller is in a container's top group, whose parent is not visible.
            return Err(not_permitted());
        } else {
            group.folder.parent().ok_or_else(not_permitted)?.to_owned()
        };
        if can_manage(&parent) { Ok(parent) } else { Err(not_permitted()) }
    }

    /// The group in which sandboxes' groups go, for one controller.
    fn parent(
        &self,
        controller: &str,
        v2_parent: &Result<PathBuf, String>,
    ) -> Result<Parent, NoCgroup> {
        let not_permitted = || {
            NoCgroup::unavailable(format!(
                "this user may not make a cgroup with the {controller} controller"
            ))
        };
        if let Some(group) = self.own_group(Hierarchy::V1(controller)) {
            if !is_writable(&group.folder) {
                return Err(not_permitted());
            }
            return Ok(Parent { folder: group.folder, version: CgroupVersion::V1 });
        }

        let folder = v2_parent.clone().map_err(NoCgroup::Unavailable)?;
        if !lists_controller(&folder, "cgroup.controllers", controller)? {
            return Err(NoCgroup::unavailable(format!(
                "the {controller} controller is not delegated; under systemd, add it to \
                 `Delegate=` in the service, or in user@.service for a login"
            )));
        }
        if !enable_for_children(&folder, controller)? {
            return Err(not_permitted());
        }
        Ok(Parent { folder, version: CgroupVersion::V2 })
    }
}

/// Enables a controller for the children of a v2 group, if necessary. Returns whether it is
/// enabled.
fn enable_for_children(folder: &Path, controller: &str) -> io::Result<bool> {
    const FILE: &str = "cgroup.subtree_control";
    if lists_controller(folder, FILE, controller)? {
        return Ok(true);
    }
    let written = propagate_shortage(write_value(folder, FILE, format!("+{controller}")))?;
    Ok(written.is_ok())
}

fn lists_controller(folder: &Path, file: &str, controller: &str) -> io::Result<bool> {
    let names = propagate_shortage(fs::read_to_string(folder.join(file)))?.unwrap_or_default();
    Ok(names.split_whitespace().any(|name| name == controller))
}

/// Whether the caller may make groups in this v2 group, and move processes among them.
pub(super) fn can_manage(folder: &Path) -> bool {
    is_writable(folder) && is_writable(&folder.join("cgroup.procs"))
}

fn is_writable(path: &Path) -> bool {
    rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_ok()
}

/// Finds the caller's group in a hierarchy. `groups` is the content of `/proc/self/cgroup`.
fn find_own_group(
    hierarchy: Hierarchy<'_>,
    groups: &str,
    mounts: &[MountEntry],
) -> Option<OwnGroup> {
    let path = groups.lines().find_map(|line| hierarchy.group_path(line))?;
    for mount in mounts.iter().rev().filter(|mount| hierarchy.is_mounted_by(mount)) {
        // In a container the mount may show only a part of the hierarchy.
        let Ok(relative) = path.strip_prefix(&mount.root) else { continue };
        if relative.starts_with("..") {
            continue;
        }
        // Unlike `join`, this adds no trailing slash when `relative` is empty.
        let folder = mount.mount_point.iter().chain(relative).collect();
        return Some(OwnGroup { mount_point: mount.mount_point.clone(), folder });
    }
    None
}

impl Hierarchy<'_> {
    /// The group's path in a line of `/proc/self/cgroup`, if the line is about this hierarchy.
    fn group_path(self, line: &str) -> Option<&Path> {
        let (_id, rest) = line.split_once(':')?;
        let (controllers, path) = rest.split_once(':')?;
        let controller = match self {
            Self::V1(controller) => controller,
            // The v2 line has an empty list of controllers.
            Self::V2 => "",
        };
        let is_listed = controllers.split(',').any(|name| name == controller);
        is_listed.then_some(Path::new(path))
    }

    fn is_mounted_by(self, mount: &MountEntry) -> bool {
        match self {
            Self::V1(controller) => {
                mount.file_system_type == "cgroup"
                    && mount.super_options.iter().any(|name| name == controller)
            }
            Self::V2 => mount.file_system_type == "cgroup2",
        }
    }
}

/// Removes the groups in `parent` whose owner has died, and returns their paths. The kernel refuses
/// to remove a group that is still in use.
fn remove_abandoned_in(parent: &Path, this_process: &Owner) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(parent) else { return Vec::new() };
    let mut removed = Vec::new();
    for entry in entries.flatten() {
        if this_process.has_outlived_maker(&entry.file_name(), NAME_PREFIX)
            && fs::remove_dir(entry.path()).is_ok()
        {
            removed.push(entry.path());
        }
    }
    removed
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
        30 25 0:26 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
        31 25 0:27 /box\\0401 /sys/fs/my\\040memory rw - cgroup cgroup rw,memory\n\
        32 25 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";

    #[test]
    fn the_callers_group_is_found_in_each_kind_of_hierarchy() {
        let groups = "4:memory:/box 1/job\n3:cpuset:/\n2:cpu,cpuacct:/\n0::/user.slice/a:b.scope\n";
        let mounts = mountinfo::parse(MOUNTS.as_bytes());
        let folder =
            |hierarchy| find_own_group(hierarchy, groups, &mounts).map(|group| group.folder);
        assert_eq!(folder(Hierarchy::V1("memory")), Some("/sys/fs/my memory/job".into()));
        assert_eq!(folder(Hierarchy::V1("cpu")), Some("/sys/fs/cgroup/cpu,cpuacct".into()));
        assert_eq!(folder(Hierarchy::V1("pids")), None);
        assert_eq!(
            folder(Hierarchy::V2),
            Some("/sys/fs/cgroup/unified/user.slice/a:b.scope".into())
        );
        assert_eq!(find_own_group(Hierarchy::V2, "0::/../outside\n", &mounts), None);
    }
}
