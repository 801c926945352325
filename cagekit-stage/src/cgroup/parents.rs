//! Finds the cgroups below which the caller may make its own, and sweeps them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use cagekit_core::host::unless_short;
use cagekit_core::sync::{PerProcess, lock};
use cagekit_link::Owner;
use rustix::fs::{Access, AtFlags, CWD};

use super::{Version, write};

const PREFIX: &str = "cagekit-";

pub(super) struct Parent {
    pub(super) folder: PathBuf,
    pub(super) version: Version,
}

/// Each controller's parent, or the reason that it has none.
pub(super) struct Parents {
    pub(super) memory: Result<Parent, String>,
    pub(super) pids: Result<Parent, String>,
    pub(super) cpu: Result<Parent, String>,
    /// The groups of dead hosts that were removed on the way.
    pub(super) swept: Vec<PathBuf>,
    owner: String,
}

impl Parents {
    /// Looks and sweeps once in each process.
    pub(super) fn get() -> io::Result<Arc<Self>> {
        static FOUND: PerProcess<Mutex<Option<Arc<Parents>>>> = PerProcess::new();
        let found = || lock(FOUND.get());
        let known = found().clone();
        let parents = known.map_or_else(|| Self::find().map(Arc::new), Ok)?;
        Ok(Arc::clone(found().get_or_insert(parents)))
    }

    pub(super) fn find() -> io::Result<Self> {
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let facts = unless_short(Owner::current().and_then(|owner| {
            Ok((owner, read("/proc/self/cgroup")?, read("/proc/self/mountinfo")?))
        }))?;
        let mut swept = Vec::new();
        let [memory, pids, cpu] = ["memory", "pids", "cpu"].map(|controller| {
            let (owner, groups, mounts) = match &facts {
                Ok(facts) => facts,
                Err(error) => return io::Result::Ok(Err(format!("/proc is unreadable: {error}"))),
            };
            let parent = find_parent(controller, groups, mounts)?;
            Ok(parent.inspect(|parent| sweep(&parent.folder, owner, &mut swept)))
        });
        let owner = facts.as_ref().map(|(owner, ..)| owner.to_string()).unwrap_or_default();
        Ok(Self { memory: memory?, pids: pids?, cpu: cpu?, swept, owner })
    }

    /// A name that says whose group it is.
    pub(super) fn new_name(&self) -> String {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        format!("{PREFIX}{}-{}", self.owner, COUNT.fetch_add(1, Ordering::Relaxed))
    }
}

fn find_parent(controller: &str, groups: &str, mounts: &str) -> io::Result<Result<Parent, String>> {
    let not_ours = || format!("this user may not make a cgroup with the {controller} controller");
    if let Some((_, own)) = own_group(Some(controller), groups, mounts) {
        let parent = is_writable(&own).then_some(Parent { folder: own, version: Version::V1 });
        return Ok(parent.ok_or_else(not_ours));
    }
    let Some((top, own)) = own_group(None, groups, mounts) else {
        return Ok(Err("no cgroup file system is mounted".to_owned()));
    };
    // On v2, a group with processes in it cannot pass controllers down, unless it is the root.
    // Its parent can, and systemd delegates that to a user's applications.
    let is_root = !own.join("cgroup.type").exists();
    let folder = if is_root { Some(&*own) } else { own.parent().filter(|_| own != top) };
    // Moving a process takes the right to write here, in the common ancestor.
    Ok(match folder.filter(|it| is_writable(it) && is_writable(&it.join("cgroup.procs"))) {
        Some(folder) if passes_down(folder, controller)? => {
            Ok(Parent { folder: folder.to_owned(), version: Version::V2 })
        }
        _ => Err(not_ours()),
    })
}

fn passes_down(folder: &Path, controller: &str) -> io::Result<bool> {
    const FILE: &str = "cgroup.subtree_control";
    let enabled = fs::read_to_string(folder.join(FILE)).unwrap_or_default();
    Ok(enabled.split_whitespace().any(|name| name == controller)
        || unless_short(write(folder, FILE, format!("+{controller}")))?.is_ok())
}

fn is_writable(path: &Path) -> bool {
    rustix::fs::accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_ok()
}

/// The mount point of a v1 controller's hierarchy, or of the v2 one, and the caller's group in it.
fn own_group(controller: Option<&str>, groups: &str, mounts: &str) -> Option<(PathBuf, PathBuf)> {
    let lists = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().rev().find_map(|line| {
        let (place, kind) = line.split_once(" - ")?;
        let (mut place, mut kind) = (place.split(' '), kind.split(' '));
        let is_hierarchy = match (kind.next()?, controller) {
            ("cgroup", Some(_)) => lists(kind.nth(1)?),
            (name, controller) => name == "cgroup2" && controller.is_none(),
        };
        // In a container the mount may show only a part of the hierarchy.
        let (shown, top) = (place.nth(3)?, PathBuf::from(place.next()?));
        let below = group.strip_prefix(shown).ok().filter(|below| !below.starts_with(".."))?;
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
        31 25 0:27 /box/1 /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
        32 25 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";

    #[test]
    fn the_callers_group_is_found_in_each_kind_of_hierarchy() {
        let groups = "4:memory:/box/1/job\n3:cpuset:/\n2:cpu,cpuacct:/\n0::/user.slice/a:b.scope\n";
        let own = |controller| own_group(controller, groups, MOUNTS).map(|(_, own)| own);
        assert_eq!(own(Some("memory")), Some("/sys/fs/cgroup/memory/job".into()));
        assert_eq!(own(Some("cpu")), Some("/sys/fs/cgroup/cpu,cpuacct".into()));
        assert_eq!(own(Some("pids")), None);
        assert_eq!(own(None), Some("/sys/fs/cgroup/unified/user.slice/a:b.scope".into()));
        assert_eq!(own_group(None, "0::/../outside\n", MOUNTS), None);
    }
}
