//! Names the process that made something, so that a sweep can tell when it has been abandoned.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::{fmt, fs, io};

/// One process, told apart from any that has its number before or after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pid_namespace: u64,
    pid: u32,
    start_time: u64,
}

impl Owner {
    /// This process.
    pub fn current() -> io::Result<Self> {
        let pid_namespace = fs::metadata("/proc/self/ns/pid")?.ino();
        Ok(Self { pid_namespace, pid: std::process::id(), start_time: start_time("self")? })
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let [pid_namespace, pid, start_time] = Vec::from_iter(text.split('.')).try_into().ok()?;
        Some(Self {
            pid_namespace: pid_namespace.parse().ok()?,
            pid: pid.parse().ok()?,
            start_time: start_time.parse().ok()?,
        })
    }

    /// Whether it has outlived the process in a name of the form `{prefix}{owner}-{anything}`.
    pub fn has_outlived_maker(&self, name: &OsStr, prefix: &str) -> bool {
        let maker = name.to_str().and_then(|name| name.strip_prefix(prefix)?.split('-').next());
        maker.and_then(Self::parse).is_some_and(|maker| self.has_outlived(&maker))
    }

    /// Whether this process can tell for certain that `other` has ended.
    pub fn has_outlived(&self, other: &Self) -> bool {
        let Some(pid) = other.pid.try_into().ok().and_then(rustix::process::Pid::from_raw) else {
            return false;
        };
        self.pid_namespace == other.pid_namespace
            && is_own_proc(self.pid)
            && match start_time(&other.pid.to_string()) {
                Ok(start_time) => start_time != other.start_time,
                // /proc may hide another user's processes.
                Err(_) => rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH),
            }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.pid_namespace, self.pid, self.start_time)
    }
}

/// Whether `/proc` shows this process under `own_pid`. That of an outer PID namespace has other
/// processes under the same numbers.
pub fn is_own_proc(own_pid: u32) -> bool {
    fs::read_link("/proc/self").is_ok_and(|shown| shown == *own_pid.to_string())
}

fn start_time(process: &str) -> io::Result<u64> {
    let stat = fs::read(format!("/proc/{process}/stat"))?;
    let stat = String::from_utf8_lossy(&stat);
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let field = after_name.split_ascii_whitespace().nth(19).and_then(|field| field.parse().ok());
    field.ok_or_else(|| io::ErrorKind::InvalidData.into())
}
