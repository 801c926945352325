//! Tells a bare sandbox's processes from the host's, where no PID namespace does.
//!
//! Every command gets a hard `RLIMIT_RSS`, which it passes on and cannot change. Each sandbox takes
//! these marks from a range of its own.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags};

use crate::sys;

/// The range of one sandbox.
#[derive(Debug, Clone, Copy)]
pub struct Marks(u64);

impl Marks {
    /// A process id has at most 22 bits. The salt is for an id that another PID namespace has too.
    pub fn new(broker: u32, salt: u8) -> Self {
        Self(1 << 62 | u64::from(broker) << 40 | u64::from(salt) << 32 | u64::from(u32::MAX))
    }

    pub(crate) fn highest(self) -> u64 {
        self.0
    }

    fn include(self, mark: u64) -> bool {
        mark >> 32 == self.0 >> 32
    }

    pub(crate) fn are_on(self, pid: Pid) -> bool {
        sys::hard_rss_limit(pid).is_ok_and(|mark| self.include(mark))
    }

    /// Kills every process of the sandbox, from outside it.
    pub fn kill_all(self) {
        // Root in a container may not ask another user's limits, but it may read them.
        let is_member = move |pid| {
            match sys::hard_rss_limit(pid) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => shown_mark(pid),
                asked => asked.ok(),
            }
            .is_some_and(|mark| self.include(mark))
        };
        let kill = |pid| signal_if(pid, libc::SIGKILL, || is_member(pid));
        kill_until_none_is_new(|| all_processes().filter(move |&pid| is_member(pid)), kill);
    }
}

fn shown_mark(pid: Pid) -> Option<u64> {
    let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let soft_and_hard = limits.lines().find_map(|line| line.strip_prefix("Max resident set"))?;
    soft_and_hard.split_whitespace().nth(1)?.parse().ok()
}

/// The pidfd is opened first, so the number cannot pass to a host process between the check and the
/// signal.
pub(crate) fn signal_if(
    pid: Pid,
    signal: i32,
    is_meant: impl FnOnce() -> bool,
) -> Result<(), Errno> {
    let process = rustix::process::pidfd_open(pid, PidfdFlags::empty()).or(Err(Errno::SRCH))?;
    if !is_meant() {
        return Err(Errno::PERM);
    }
    sys::broker::signal_process(process.as_fd(), signal)
}

/// Every process that `/proc` shows.
pub(crate) fn all_processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// Returns what it killed.
pub(crate) fn kill_until_none_is_new<I: Iterator<Item = Pid>>(
    scan: impl Fn() -> I,
    kill: impl Fn(Pid) -> Result<(), Errno>,
) -> HashSet<Pid> {
    let mut killed = HashSet::new();
    // A process that vanishes in mid-scan may have left a child, so two scans must be clean.
    let mut clean_scans = 0;
    while clean_scans < 2 {
        clean_scans += 1;
        for pid in scan().filter(|&pid| killed.insert(pid)) {
            let _ = kill(pid);
            clean_scans = 0;
        }
    }
    killed
}
