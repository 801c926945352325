//! Finds the cgroups below which the caller may make its own, and sweeps them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use cagekit_core::host::mountinfo::{self, MountEntry};
use cagekit_core::host::{is_shortage, unless_short};
use cagekit_core::sync::{PerProcess, lock};
use cagekit_link::Owner;
use rustix::fs::{Access, AtFlags, CWD};

use super::unit::Unit;
use super::{Version, write};

const PREFIX: &str = "cagekit-";
const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

pub(super) struct Parent {
    pub(super) folder: PathBuf,
    pub(super) version: Version,
}

/// Why the caller gets no cgroup.
pub(super) enum NoCgroup {
    /// The reason, which follows "since" in the enforcement report.
    Because(String),
    /// The host is out of descriptors, memory or processes. That passes, so the start fails and the next one
    /// looks again.
    Shortage(io::Error),
}

impl NoCgroup {
    pub(super) fn because(reason: impl Into<String>) -> Self {
        Self::Because(reason.into())
    }
}

impl From<io::Error> for NoCgroup {
    fn from(error: io::Error) -> Self {
        // A spawn gives `WouldBlock` at the limit on processes.
        if is_shortage(&error) || error.kind() == io::ErrorKind::WouldBlock {
            Self::Shortage(error)
        } else {
            Self::Because(format!("setting up a cgroup failed: {error}"))
        }
    }
}

/// Each controller's parent, or the reason that it has none.
pub(super) struct Parents {
    pub(super) memory: Result<Parent, String>,
    pub(super) pids: Result<Parent, String>,
    pub(super) cpu: Result<Parent, String>,
    owner: String,
}

impl Parents {
    /// Looks and sweeps once in each process. Under systemd, that may move the process.
    pub(super) fn get() -> io::Result<Arc<Self>> {
        static FOUND: PerProcess<Mutex<Option<Arc<Parents>>>> = PerProcess::new();
        // Other threads wait here, so that none starts a sandbox while the process is being moved.
        let mut found = lock(FOUND.get());
        if let Some(parents) = &*found {
            return Ok(Arc::clone(parents));
        }
        let parents = Arc::new(Self::find()?);
        *found = Some(Arc::clone(&parents));
        Ok(parents)
    }

    fn find() -> io::Result<Self> {
        let caller = match unless_short(Caller::read())? {
            Ok(caller) => caller,
            Err(error) => {
                let none = || Err(format!("/proc is unreadable: {error}"));
                return Ok(Self {
                    memory: none(),
                    pids: none(),
                    cpu: none(),
                    owner: String::new(),
                });
            }
        };
        let v2_parent = match caller.v2_parent() {
            Ok(folder) => Ok(folder),
            Err(NoCgroup::Because(reason)) => Err(reason),
            Err(NoCgroup::Shortage(error)) => return Err(error),
        };
        // Memory comes first: only it makes the kernel check that the parent holds no process.
        let [memory, pids, cpu] = CONTROLLERS.map(|name| caller.parent(name, &v2_parent));
        let parents =
            Self { memory: memory?, pids: pids?, cpu: cpu?, owner: caller.owner.to_string() };
        for parent in [&parents.memory, &parents.pids, &parents.cpu].into_iter().flatten() {
            sweep(&parent.folder, &caller.owner, &mut Vec::new());
        }
        Ok(parents)
    }

    /// A name that says whose group it is.
    pub(super) fn new_name(&self) -> String {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        format!("{PREFIX}{}-{}", self.owner, COUNT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Removes the groups of dead hosts around the caller's own, and gives them. It moves no process.
pub(crate) fn swept() -> Vec<PathBuf> {
    let mut swept = Vec::new();
    let Ok(caller) = Caller::read() else { return swept };
    for controller in CONTROLLERS {
        if let Some((_, own)) = caller.own_group(Some(controller)) {
            sweep(&own, &caller.owner, &mut swept);
        }
    }
    if let Some((top, own)) = caller.own_group(None) {
        for folder in own.ancestors().take(2).filter(|folder| folder.starts_with(&top)) {
            sweep(folder, &caller.owner, &mut swept);
        }
    }
    swept
}

/// What `/proc` says about this process.
struct Caller {
    owner: Owner,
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

    fn own_group(&self, controller: Option<&str>) -> Option<(PathBuf, PathBuf)> {
        own_group(controller, &self.groups, &self.mounts)
    }

    /// The group of the v2 hierarchy in which sandboxes' groups go.
    ///
    /// A group with processes in it cannot pass controllers down, unless it is the root. So a
    /// sandbox's group lies beside the caller's, and not in it.
    fn v2_parent(&self) -> Result<PathBuf, NoCgroup> {
        let Some((top, own)) = self.own_group(None) else {
            return Err(NoCgroup::because("no cgroup file system is mounted"));
        };
        let not_ours = || NoCgroup::because("this user may not make a cgroup");
        let is_on_v1 = |controller| self.own_group(Some(controller)).is_some();
        if CONTROLLERS.into_iter().all(is_on_v1) {
            return Err(not_ours());
        }
        let is_root = !own.join("cgroup.type").exists();
        let folder = if is_root {
            own
        } else if let Some(unit) = Unit::around(&top, &own) {
            unit.parent_for_sandboxes(&own, &self.owner)?
        } else {
            // The top is a container's own group, whose parent is out of sight.
            own.parent().filter(|_| own != top).ok_or_else(not_ours)?.to_owned()
        };
        if may_manage(&folder) { Ok(folder) } else { Err(not_ours()) }
    }

    fn parent(
        &self,
        controller: &str,
        v2_parent: &Result<PathBuf, String>,
    ) -> io::Result<Result<Parent, String>> {
        let not_ours = format!("this user may not make a cgroup with the {controller} controller");
        if let Some((_, own)) = self.own_group(Some(controller)) {
            let parent = is_writable(&own).then_some(Parent { folder: own, version: Version::V1 });
            return Ok(parent.ok_or(not_ours));
        }
        Ok(match v2_parent {
            Err(reason) => Err(reason.clone()),
            Ok(folder) if !lists(folder, "cgroup.controllers", controller)? => Err(format!(
                "the {controller} controller is not delegated; under systemd, add it to \
                 `Delegate=` in the service, or in user@.service for a login"
            )),
            Ok(folder) if passes_down(folder, controller)? => {
                Ok(Parent { folder: folder.clone(), version: Version::V2 })
            }
            Ok(_) => Err(not_ours),
        })
    }
}

fn passes_down(folder: &Path, controller: &str) -> io::Result<bool> {
    const FILE: &str = "cgroup.subtree_control";
    Ok(lists(folder, FILE, controller)?
        || unless_short(write(folder, FILE, format!("+{controller}")))?.is_ok())
}

fn lists(folder: &Path, file: &str, controller: &str) -> io::Result<bool> {
    let names = unless_short(fs::read_to_string(folder.join(file)))?.unwrap_or_default();
    Ok(names.split_whitespace().any(|name| name == controller))
}

/// Whether the caller may make groups in this v2 group, and move processes among them.
pub(super) fn may_manage(folder: &Path) -> bool {
    is_writable(folder) && is_writable(&folder.join("cgroup.procs"))
}

fn is_writable(path: &Path) -> bool {
    rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_ok()
}

/// The mount point of a v1 controller's hierarchy, or of the v2 one, and the caller's group in it.
fn own_group(
    controller: Option<&str>,
    groups: &str,
    mounts: &[MountEntry],
) -> Option<(PathBuf, PathBuf)> {
    let lists = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    mounts.iter().rev().find_map(|mount| {
        let is_hierarchy = match controller {
            Some(controller) => {
                mount.file_system_type == "cgroup"
                    && mount.super_options.iter().any(|name| name == controller)
            }
            None => mount.file_system_type == "cgroup2",
        };
        // In a container the mount may show only a part of the hierarchy.
        let below =
            group.strip_prefix(&mount.root).ok().filter(|below| !below.starts_with(".."))?;
        let top = &mount.mount_point;
        is_hierarchy.then(|| (top.clone(), top.iter().chain(below).collect()))
    })
}

/// Removes the groups of hosts that died. The kernel refuses to remove one that is still in use.
fn sweep(parent: &Path, this_process: &Owner, swept: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if this_process.has_outlived_maker(&entry.file_name(), PREFIX) {
            swept.extend(fs::remove_dir(entry.path()).map(|()| entry.path()));
        }
    }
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
        let own = |controller| own_group(controller, groups, &mounts).map(|(_, own)| own);
        assert_eq!(own(Some("memory")), Some("/sys/fs/my memory/job".into()));
        assert_eq!(own(Some("cpu")), Some("/sys/fs/cgroup/cpu,cpuacct".into()));
        assert_eq!(own(Some("pids")), None);
        assert_eq!(own(None), Some("/sys/fs/cgroup/unified/user.slice/a:b.scope".into()));
        assert_eq!(own_group(None, "0::/../outside\n", &mounts), None);
    }
}
