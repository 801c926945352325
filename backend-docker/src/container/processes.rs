//! Finds a container's processes in this machine's `/proc`, by the names of their cgroups.

use std::fs;

use rustix::process::Pid;

/// The length of a full container id. A shorter text could match other processes' cgroups.
const ID_LENGTH: usize = 64;

/// Returns the id of every process that this one can see.
pub(crate) fn visible_pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// Returns the text of a process's `/proc/PID/cgroup`, if that names this container.
pub(crate) fn cgroups_in_container(pid: Pid, container_id: &str) -> Option<String> {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    (container_id.len() == ID_LENGTH && cgroups.contains(container_id)).then_some(cgroups)
}
