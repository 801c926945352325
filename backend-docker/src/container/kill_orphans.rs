//! Kills the processes of a container whose daemon has died.
//!
//! The guest does not exit by itself then, because the container's shim keeps its stream open.

use std::fs;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// The length of a full container id. A shorter text could match other processes' cgroups.
const ID_LENGTH: usize = 64;

/// Kills the container's processes that run on this machine, as far as the caller is permitted to.
pub(crate) fn kill(container_id: &str) {
    if !cagekit_link::is_own_proc(std::process::id()) {
        return;
    }
    let is_in_container = |pid: Pid| {
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup"));
        container_id.len() == ID_LENGTH && cgroups.is_ok_and(|names| names.contains(container_id))
    };

    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pid_of = |entry: fs::DirEntry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    for pid in entries.filter_map(pid_of) {
        // Open the pidfd before checking the cgroup, so that the signal cannot reach another
        // process that reuses the id after the check.
        if let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty())
            && is_in_container(pid)
        {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
    }
}
