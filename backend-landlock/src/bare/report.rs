//! Builds the enforcement report of a bare sandbox, which also says what the sandbox can still see.

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Enforcement, Protection, Status};
use cagekit_stage::{Applied, HostUser, report};

use crate::report::{ABI_WITH_SOCKETS, memory};

/// `reason` says why bare mode is in use.
pub(super) fn enforcement(
    policy: &ResolvedPolicy,
    applied: &Applied,
    user: &HostUser,
    reason: &str,
) -> Enforcement {
    let network = "bare mode: the broker connects only to the sandbox's own servers, which the \
                   host's programs can reach too; the host's interfaces and sockets can be listed";
    let disk = format!(
        "{} by watching the private folders; writable host folders are not capped",
        policy.disk
    );
    Enforcement::default()
        .with(Protection::Filesystem, filesystem(policy, applied.landlock_abi, user, reason))
        .with(Protection::Network, Status::enforced(network))
        .with(Protection::ProcessIsolation, isolation(user))
        .with(Protection::Memory, memory(policy, applied))
        .with(Protection::Cpus, report::cpus(policy, applied))
        .with(Protection::Processes, processes(policy, applied))
        .with(Protection::Disk, Status::approximate(disk))
}

fn filesystem(policy: &ResolvedPolicy, abi: u8, user: &HostUser, reason: &str) -> Status {
    let mut detail = format!(
        "bare mode, since {reason}: Landlock ABI {abi} and a broker; any path can be given to stat, \
         readlink and inotify"
    );
    let has_writable_grant =
        policy.workspace.is_some() || policy.mounts.iter().any(|mount| !mount.readonly);
    if abi < ABI_WITH_SOCKETS && has_writable_grant {
        detail += "; a Unix socket in a writable grant can be connected to";
    }

    // Bare mode has no id-mapped mounts, so a root caller's sandbox runs with the real ids of a
    // grant's owner. Those may be root's.
    if user.ids.uid == 0 {
        return Status::approximate(
            detail
                + "; it runs as root, and can read root's own files in the system folders and mounts",
        );
    }
    if user.differs_from_caller && user.ids.gid == 0 {
        return Status::approximate(
            detail
                + "; it runs in root's group, and can read that group's own files in the \
                   system folders and mounts",
        );
    }
    Status::enforced(detail)
}

fn isolation(user: &HostUser) -> Status {
    let detail = "bare mode: other processes cannot be signalled, traced or changed, but /proc shows \
                  their command lines; no capabilities or new privileges";
    if user.ids.uid == 0 {
        Status::approximate(format!(
            "{detail}; it runs as uid 0, and can read root's part of /proc"
        ))
    } else {
        Status::enforced(detail)
    }
}

fn processes(policy: &ResolvedPolicy, applied: &Applied) -> Status {
    let count = policy.processes;
    match &applied.limits.processes {
        Ok(version) => Status::enforced(format!("{count} by cgroup {version}")),
        Err(reason) => {
            Status::approximate(format!("{count} by watching their number, since {reason}"))
        }
    }
}
