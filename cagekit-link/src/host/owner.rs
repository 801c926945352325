//! Identifies the process that made a resource, such as a cgroup or a container, so that another
//! process can tell when the resource has been abandoned.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::{fmt, fs, io};

/// The index of `starttime` among the fields of `/proc/PID/stat` that follow the command's name.
const START_TIME_FIELD: usize = 19;

/// The identity of one process. Unlike a process id, it is never reused for another process.
///
/// # Example
///
/// ```
/// use cagekit_link::Owner;
///
/// let this_process = Owner::current()?;
/// let folder_name = format!("scratch-{this_process}-1");
///
/// // The process that made the folder is still running, so the folder must not be removed.
/// assert!(!this_process.has_outlived_maker(folder_name.as_ref(), "scratch-"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pid_namespace: u64,
    pid: u32,
    start_time: u64,
}

impl Owner {
    /// The identity of the current process.
    pub fn current() -> io::Result<Self> {
        let pid_namespace = fs::metadata("/proc/self/ns/pid")?.ino();
        Ok(Self { pid_namespace, pid: std::process::id(), start_time: start_time("self")? })
    }

    /// Parses the text that `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split('.').collect();
        let [pid_namespace, pid, start_time] = parts[..] else { return None };
        Some(Self {
            pid_namespace: pid_namespace.parse().ok()?,
            pid: pid.parse().ok()?,
            start_time: start_time.parse().ok()?,
        })
    }

    /// Whether the resource called `name` is abandoned, because the process that made it has
    /// certainly ended. `self` is the current process.
    ///
    /// The maker is read from `name`, which has the form `{prefix}{owner}-{anything}`. The result
    /// is `false` for a name that has no such prefix and owner, and whenever this process cannot
    /// tell, as when the maker was in another PID namespace.
    pub fn has_outlived_maker(&self, name: &OsStr, prefix: &str) -> bool {
        let maker = name.to_str().and_then(|name| name.strip_prefix(prefix)?.split('-').next());
        maker.and_then(Self::parse).is_some_and(|maker| self.has_outlived(&maker))
    }

    /// Whether this process can tell for certain that `other` has ended.
    pub fn has_outlived(&self, other: &Self) -> bool {
        let Some(pid) = other.pid.try_into().ok().and_then(rustix::process::Pid::from_raw) else {
            return false;
        };
        if self.pid_namespace != other.pid_namespace || !is_own_proc(self.pid) {
            return false;
        }
        match start_time(&other.pid.to_string()) {
            Ok(start_time) => start_time != other.start_time,
            // `/proc` may hide another user's processes, so ask the kernel whether the id is in
            // use.
            Err(_) => rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.pid_namespace, self.pid, self.start_time)
    }
}

/// Whether `/proc` shows the current process under the id `own_pid`.
///
/// If not, `/proc` belongs to an outer PID namespace, where the same ids mean other processes.
pub fn is_own_proc(own_pid: u32) -> bool {
    fs::read_link("/proc/self").is_ok_and(|target| target == *own_pid.to_string())
}

/// Reads a process's start time. `process` is a process id or `self`.
fn start_time(process: &str) -> io::Result<u64> {
    let stat = fs::read(format!("/proc/{process}/stat"))?;
    let stat = String::from_utf8_lossy(&stat);
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let field = after_name.split_ascii_whitespace().nth(START_TIME_FIELD);
    field.and_then(|field| field.parse().ok()).ok_or_else(|| io::ErrorKind::InvalidData.into())
}
