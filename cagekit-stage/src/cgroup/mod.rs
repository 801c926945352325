//! Limits through a cgroup, v1 or v2, where the caller may make one.
//!
//! On Landlock, commands join the group and the guest stays out, so that a full tmpfs or a fork
//! bomb can never cost the sandbox its guest. On gVisor, everything joins.
//!
//! `parents` finds where the groups go, once in each process. Under systemd, `unit` keeps them
//! inside the caller's own unit, and `scope` gets a desktop user a unit that is delegated.

mod manager;
mod parents;
mod scope;
mod unit;

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use cagekit_core::host::{is_shortage, unless_short};
pub(crate) use parents::swept;
use parents::{Parent, Parents};

const CPU_PERIOD_MICROSECONDS: u64 = 100_000;

/// The limits to apply.
#[derive(Debug)]
pub struct Wanted {
    /// In bytes.
    pub memory: u64,
    /// Threads count too.
    pub processes: u32,
    /// In cores.
    pub cpus: Option<f64>,
}

/// A kind of cgroup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// One hierarchy for each controller.
    V1,
    /// One hierarchy for all.
    V2,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V1 { "v1" } else { "v2" })
    }
}

/// For each limit, the kind of cgroup that holds it or the reason that none does.
#[derive(Debug)]
pub struct Applied {
    pub memory: Result<Version, String>,
    pub may_swap: bool,
    pub processes: Result<Version, String>,
    pub cpus: Result<Version, String>,
}

/// The files that the guest needs. They are opened here, with the caller's rights, and none of them
/// can change a limit.
#[derive(Default)]
pub(crate) struct Files {
    pub(crate) joins: Vec<OwnedFd>,
    pub(crate) oom_kills: Option<OwnedFd>,
    pub(crate) refused_forks: Option<OwnedFd>,
}

/// A sandbox's folder in each hierarchy. Dropping it removes them.
#[derive(Debug, Default)]
pub(crate) struct Group(Vec<PathBuf>);

impl Drop for Group {
    fn drop(&mut self) {
        for folder in &self.0 {
            // The kernel may count a process for a moment after it has been reaped.
            let is_busy =
                || fs::remove_dir(folder).is_err_and(|e| e.kind() == io::ErrorKind::ResourceBusy);
            let mut pauses = (0..14).map(|attempt| Duration::from_micros(100 << attempt));
            while is_busy() {
                let Some(pause) = pauses.next() else {
                    tracing::warn!(?folder, "a cgroup stays busy, and is left for a later sweep");
                    break;
                };
                std::thread::sleep(pause);
            }
        }
    }
}

struct Builder {
    name: String,
    group: Group,
    files: Files,
    shortage: Option<io::Error>,
}

/// Finds where groups go. Call it before spawning a sandbox's first process: it may move this
/// process, and a command can join its group only from where this process ends up.
pub(crate) fn prepare() -> io::Result<()> {
    Parents::get().map(drop)
}

/// Applies each limit that it can. One that fails is left to its fallback, unless the cause will pass.
pub(crate) fn create(wanted: &Wanted) -> io::Result<(Group, Files, Applied)> {
    let parents = Parents::get()?;
    let (group, files) = Default::default();
    let mut builder = Builder { name: parents.new_name(), group, files, shortage: None };
    let mut may_swap = false;
    let memory = builder.apply(&parents.memory, |folder, version, files| {
        may_swap = !limit_memory(folder, version, wanted.memory)? && host_has_swap()?;
        let counter = if version == Version::V1 { "memory.oom_control" } else { "memory.events" };
        files.oom_kills = Some(File::open(folder.join(counter))?.into());
        Ok(())
    });
    let processes = builder.apply(&parents.pids, |folder, _, files| {
        write(folder, "pids.max", wanted.processes)?;
        files.refused_forks = Some(File::open(folder.join("pids.events"))?.into());
        Ok(())
    });
    let cpus = match wanted.cpus {
        Some(cpus) => {
            builder.apply(&parents.cpu, |folder, version, _| limit_cpu(folder, version, cpus))
        }
        None => Err("no limit was asked for".to_owned()),
    };
    let applied = Applied { memory, may_swap, processes, cpus };
    builder.shortage.map_or(Ok((builder.group, builder.files, applied)), Err)
}

impl Builder {
    fn apply(
        &mut self,
        parent: &Result<Parent, String>,
        limit: impl FnOnce(&Path, Version, &mut Files) -> io::Result<()>,
    ) -> Result<Version, String> {
        let &Parent { ref folder, version } = parent.as_ref().map_err(String::clone)?;
        let folder = folder.join(&self.name);
        self.enter(&folder, version)
            .and_then(|()| limit(&folder, version, &mut self.files))
            .map_err(|error| {
                let reason = format!("setting up a cgroup failed: {error}");
                self.shortage = self.shortage.take().or(is_shortage(&error).then_some(error));
                reason
            })?;
        Ok(version)
    }

    /// Makes the folder and has commands join it, unless another controller shares it.
    fn enter(&mut self, folder: &Path, version: Version) -> io::Result<()> {
        if self.group.0.iter().any(|made| made == folder) {
            return Ok(());
        }
        fs::create_dir(folder)?;
        // A thread that moves itself through `tasks` skips a lock that can cost milliseconds.
        let join = if version == Version::V1 { "tasks" } else { "cgroup.procs" };
        let join = File::options().write(true).open(folder.join(join));
        self.files.joins.push(join.inspect_err(|_| drop(fs::remove_dir(folder)))?.into());
        self.group.0.push(folder.to_owned());
        Ok(())
    }
}

/// Returns whether swap is ruled out too.
fn limit_memory(folder: &Path, version: Version, bytes: u64) -> io::Result<bool> {
    let swap_limited = match version {
        Version::V1 => {
            write(folder, "memory.limit_in_bytes", bytes)?;
            write(folder, "memory.swappiness", 0)?;
            write(folder, "memory.memsw.limit_in_bytes", bytes)
        }
        Version::V2 => {
            write(folder, "memory.max", bytes)?;
            write(folder, "memory.swap.max", 0)
        }
    };
    Ok(unless_short(swap_limited)?.is_ok())
}

fn limit_cpu(folder: &Path, version: Version, cpus: f64) -> io::Result<()> {
    let quota = (cpus * CPU_PERIOD_MICROSECONDS as f64).round() as u64;
    match version {
        Version::V1 => {
            write(folder, "cpu.cfs_period_us", CPU_PERIOD_MICROSECONDS)?;
            write(folder, "cpu.cfs_quota_us", quota)
        }
        Version::V2 => write(folder, "cpu.max", format!("{quota} {CPU_PERIOD_MICROSECONDS}")),
    }
}

fn host_has_swap() -> io::Result<bool> {
    Ok(unless_short(fs::read_to_string("/proc/swaps"))?.is_ok_and(|all| all.lines().count() > 1))
}

fn write(folder: &Path, file: &str, value: impl fmt::Display) -> io::Result<()> {
    let mut file = File::options().write(true).open(folder.join(file))?;
    io::Write::write_all(&mut file, value.to_string().as_bytes())
}
