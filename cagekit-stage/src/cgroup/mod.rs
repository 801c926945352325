//! Enforces limits with a cgroup, v1 or v2, where the caller is allowed to make one.
//!
//! On Landlock, commands join the group and the guest stays outside it, so that a full tmpfs or a
//! fork bomb cannot kill the guest. On gVisor, every process joins.
//!
//! - [`parents`] finds the cgroups in which sandboxes' groups are made, once in each process.
//! - [`unit`](mod@unit) keeps those groups inside the caller's own systemd unit.
//! - [`scope`] moves a desktop user's process to a systemd unit that is delegated.
//! - [`manager`] talks to systemd.

mod manager;
mod parents;
mod scope;
mod unit;

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use cagekit_core::host::{is_shortage, propagate_shortage};
pub(crate) use parents::remove_abandoned_groups;
use parents::{Parent, Parents};

const CPU_PERIOD_MICROSECONDS: u64 = 100_000;

/// Removing a busy cgroup is retried this many times. The delay doubles each time.
const REMOVE_RETRIES: u32 = 14;
const FIRST_REMOVE_DELAY: Duration = Duration::from_micros(100);

/// The limits to apply with a cgroup.
#[derive(Debug)]
pub struct CgroupLimits {
    /// The memory limit, in bytes.
    pub memory: u64,
    /// The limit on processes and threads.
    pub processes: u32,
    /// The CPU limit, in cores.
    pub cpus: Option<f64>,
}

/// A version of the cgroup interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupVersion {
    /// One hierarchy for each controller.
    V1,
    /// One hierarchy for all controllers.
    V2,
}

impl fmt::Display for CgroupVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1 => "v1",
            Self::V2 => "v2",
        })
    }
}

/// For each limit, the version of the cgroup that enforces it, or the reason that none does.
#[derive(Debug)]
pub struct AppliedLimits {
    /// The memory limit.
    pub memory: Result<CgroupVersion, String>,
    /// Whether the host has swap that the memory limit does not count.
    pub may_swap: bool,
    /// The limit on processes and threads.
    pub processes: Result<CgroupVersion, String>,
    /// The CPU limit.
    pub cpus: Result<CgroupVersion, String>,
}

/// The cgroup's files that the guest needs. The host opens them with the caller's rights, and none
/// of them can change a limit.
#[derive(Default)]
pub(crate) struct ControlFiles {
    /// For each hierarchy, the file that a process writes to in order to join the group.
    pub(crate) joins: Vec<OwnedFd>,
    /// The file that counts the processes that the memory limit has killed.
    pub(crate) oom_kills: Option<OwnedFd>,
    /// The file that counts the forks that the process limit has refused.
    pub(crate) refused_forks: Option<OwnedFd>,
    /// The file that says how much memory is in use.
    pub(crate) memory_stat: Option<OwnedFd>,
}

/// A sandbox's cgroup, which is one folder in each hierarchy. Dropping it removes the folders.
#[derive(Debug, Default)]
pub(crate) struct Group {
    folders: Vec<PathBuf>,
}

impl Drop for Group {
    fn drop(&mut self) {
        for folder in &self.folders {
            remove_group_folder(folder);
        }
    }
}

/// Retries while the cgroup is busy, because the kernel may still count a process for a moment
/// after the process has been reaped.
fn remove_group_folder(folder: &Path) {
    let mut retries = 0;
    while fs::remove_dir(folder).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
        if retries == REMOVE_RETRIES {
            tracing::warn!(?folder, "a cgroup stays busy, and is left for a later sweep");
            return;
        }
        std::thread::sleep(FIRST_REMOVE_DELAY * 2_u32.pow(retries));
        retries += 1;
    }
}

/// The result of [`create`].
pub(crate) struct NewCgroup {
    pub(crate) group: Group,
    pub(crate) files: ControlFiles,
    pub(crate) applied: AppliedLimits,
}

/// A cgroup that is being made, one controller at a time.
struct GroupBuilder {
    name: String,
    group: Group,
    files: ControlFiles,
    /// The first error that was a shortage of file descriptors or memory.
    shortage: Option<io::Error>,
}

/// Finds out where sandboxes' groups go.
///
/// Call this before spawning a sandbox's first process. It may move the current process to another
/// cgroup, and a command can join its group only if it was started from there.
pub(crate) fn prepare() -> io::Result<()> {
    Parents::get()?;
    Ok(())
}

/// Makes a cgroup with as many of the limits as possible.
///
/// A limit that cannot be applied is reported in the result, so that the backend can use its
/// fallback. A passing shortage is an error instead.
pub(crate) fn create(limits: &CgroupLimits) -> io::Result<NewCgroup> {
    let parents = Parents::get()?;
    let mut builder = GroupBuilder {
        name: parents.new_group_name(),
        group: Group::default(),
        files: ControlFiles::default(),
        shortage: None,
    };

    let mut may_swap = false;
    let memory = builder.apply(&parents.memory, |folder, version, files| {
        let is_swap_limited = limit_memory(folder, version, limits.memory)?;
        may_swap = !is_swap_limited && host_has_swap()?;
        let counter_file = match version {
            CgroupVersion::V1 => "memory.oom_control",
            CgroupVersion::V2 => "memory.events",
        };
        files.oom_kills = Some(File::open(folder.join(counter_file))?.into());
        files.memory_stat = Some(File::open(folder.join("memory.stat"))?.into());
        Ok(())
    });
    let processes = builder.apply(&parents.pids, |folder, _, files| {
        write_value(folder, "pids.max", limits.processes)?;
        files.refused_forks = Some(File::open(folder.join("pids.events"))?.into());
        Ok(())
    });
    let cpus = match limits.cpus {
        Some(cpus) => {
            builder.apply(&parents.cpu, |folder, version, _| limit_cpu(folder, version, cpus))
        }
        None => Err("no limit was asked for".to_owned()),
    };

    if let Some(error) = builder.shortage {
        return Err(error);
    }
    let applied = AppliedLimits { memory, may_swap, processes, cpus };
    Ok(NewCgroup { group: builder.group, files: builder.files, applied })
}

impl GroupBuilder {
    /// Makes the group's folder in one controller's `parent`, and calls `set_limit` on it. Returns
    /// the cgroup's version, or the reason that the limit is not applied.
    fn apply(
        &mut self,
        parent: &Result<Parent, String>,
        set_limit: impl FnOnce(&Path, CgroupVersion, &mut ControlFiles) -> io::Result<()>,
    ) -> Result<CgroupVersion, String> {
        let parent = parent.as_ref().map_err(String::clone)?;
        let folder = parent.folder.join(&self.name);
        let result = self
            .create_folder(&folder, parent.version)
            .and_then(|()| set_limit(&folder, parent.version, &mut self.files));
        let Err(error) = result else { return Ok(parent.version) };

        let reason = format!("setting up a cgroup failed: {error}");
        if self.shortage.is_none() && is_shortage(&error) {
            self.shortage = Some(error);
        }
        Err(reason)
    }

    /// Makes the folder, and opens the file through which commands join it. Does nothing if another
    /// controller in the same hierarchy has made the folder.
    fn create_folder(&mut self, folder: &Path, version: CgroupVersion) -> io::Result<()> {
        if self.group.folders.iter().any(|existing| existing == folder) {
            return Ok(());
        }
        fs::create_dir(folder)?;

        let join_file = match version {
            // A thread that moves itself through `tasks` skips a lock that can cost milliseconds.
            CgroupVersion::V1 => "tasks",
            CgroupVersion::V2 => "cgroup.procs",
        };
        match File::options().write(true).open(folder.join(join_file)) {
            Ok(file) => {
                self.files.joins.push(file.into());
                self.group.folders.push(folder.to_owned());
                Ok(())
            }
            Err(error) => {
                let _ = fs::remove_dir(folder);
                Err(error)
            }
        }
    }
}

/// Limits memory. Returns whether the group is also kept from using swap.
fn limit_memory(folder: &Path, version: CgroupVersion, bytes: u64) -> io::Result<bool> {
    let swap_limited = match version {
        CgroupVersion::V1 => {
            write_value(folder, "memory.limit_in_bytes", bytes)?;
            write_value(folder, "memory.swappiness", 0)?;
            write_value(folder, "memory.memsw.limit_in_bytes", bytes)
        }
        CgroupVersion::V2 => {
            write_value(folder, "memory.max", bytes)?;
            write_value(folder, "memory.swap.max", 0)
        }
    };
    Ok(propagate_shortage(swap_limited)?.is_ok())
}

fn limit_cpu(folder: &Path, version: CgroupVersion, cpus: f64) -> io::Result<()> {
    let quota = (cpus * CPU_PERIOD_MICROSECONDS as f64).round() as u64;
    match version {
        CgroupVersion::V1 => {
            write_value(folder, "cpu.cfs_period_us", CPU_PERIOD_MICROSECONDS)?;
            write_value(folder, "cpu.cfs_quota_us", quota)
        }
        CgroupVersion::V2 => {
            write_value(folder, "cpu.max", format!("{quota} {CPU_PERIOD_MICROSECONDS}"))
        }
    }
}

fn host_has_swap() -> io::Result<bool> {
    let swaps = propagate_shortage(fs::read_to_string("/proc/swaps"))?;
    // The first line is a heading.
    Ok(swaps.is_ok_and(|table| table.lines().count() > 1))
}

/// Writes to one of a cgroup's files.
fn write_value(folder: &Path, file: &str, value: impl fmt::Display) -> io::Result<()> {
    let mut file = File::options().write(true).open(folder.join(file))?;
    io::Write::write_all(&mut file, value.to_string().as_bytes())
}
