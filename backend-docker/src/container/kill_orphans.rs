//! Ends a container whose daemon has died. Its shim keeps the stream open, so the guest cannot tell.

use std::fs;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

const ID_LENGTH: usize = 64;

/// Kills the container's processes that are on this machine, if the caller may.
pub(crate) fn kill(container_id: &str) {
    if !cagekit_link::is_own_proc(std::process::id()) {
        return;
    }
    let is_inside = |pid: Pid| {
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup"));
        container_id.len() == ID_LENGTH && groups.is_ok_and(|names| names.contains(container_id))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)) {
        // The pidfd comes first, so that the number cannot pass to another process after the check.
        if let Ok(process) = pidfd_open(pid, PidfdFlags::empty())
            && is_inside(pid)
        {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    }
}
