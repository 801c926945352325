//! Kills the processes of a container whose daemon has died.
//!
//! The guest does not exit by itself then, because the container's shim keeps its stream open.

use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::processes::{cgroups_in_container, visible_pids};

/// Kills the container's processes that run on this machine, as far as the caller is permitted to.
pub(crate) fn kill(container_id: &str) {
    if !cagekit_link::is_own_proc(std::process::id()) {
        return;
    }
    for pid in visible_pids() {
        // Open the pidfd before checking the cgroup, so that the signal cannot reach another
        // process that reuses the id after the check.
        if let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty())
            && cgroups_in_container(pid, container_id).is_some()
        {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
    }
}
