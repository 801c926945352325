//! Says what holds in bare mode, and what stays in sight.

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Enforcement, Protection, Status};
use cagekit_stage::bare::User;
use cagekit_stage::{Applied, report};

use crate::report::{ABI_WITH_SOCKETS, memory};

pub(super) fn enforcement(
    policy: &ResolvedPolicy,
    applied: &Applied,
    user: &User,
    why: &str,
) -> Enforcement {
    let network = "bare mode: the broker connects only to the sandbox's own servers, which the \
                   host's programs can reach too; the host's interfaces and sockets can be listed";
    let disk = format!(
        "{} by watching the private folders; writable host folders are not capped",
        policy.disk
    );
    Enforcement::default()
        .with(Protection::Filesystem, filesystem(policy, applied.landlock_abi, user, why))
        .with(Protection::Network, Status::enforced(network))
        .with(Protection::ProcessIsolation, isolation(user))
        .with(Protection::Memory, memory(policy, applied))
        .with(Protection::Cpus, report::cpus(policy, applied))
        .with(Protection::Processes, processes(policy, applied))
        .with(Protection::Disk, Status::approximate(disk))
}

fn filesystem(policy: &ResolvedPolicy, abi: u8, user: &User, why: &str) -> Status {
    let mut detail = format!(
        "bare mode, since {why}: Landlock ABI {abi} and a broker; any path can be given to stat, \
         readlink and inotify"
    );
    let has_host_folder = policy.workspace.is_some() || policy.mounts.iter().any(|it| !it.readonly);
    if abi < ABI_WITH_SOCKETS && has_host_folder {
        detail += "; a Unix socket in a writable grant can be connected to";
    }
    // With no mounts there is no id-mapping, so root lends the ids of a grant's owner as they are.
    if user.ids.uid == 0 {
        return Status::approximate(
            detail
                + "; it runs as root, and can read root's own files in the system folders and mounts",
        );
    }
    if user.is_other && user.ids.gid == 0 {
        return Status::approximate(
            detail
                + "; it runs in root's group, and can read that group's own files in the \
                   system folders and mounts",
        );
    }
    Status::enforced(detail)
}

fn isolation(user: &User) -> Status {
    let detail = "bare mode: other processes cannot be signalled, traced or changed, but /proc shows \
                  their command lines; no capabilities or new privileges";
    match user.ids.uid {
        0 => Status::approximate(format!(
            "{detail}; it runs as uid 0, and can read root's part of /proc"
        )),
        _ => Status::enforced(detail),
    }
}

fn processes(policy: &ResolvedPolicy, applied: &Applied) -> Status {
    let count = policy.processes;
    match &applied.limits.processes {
        Ok(version) => Status::enforced(format!("{count} by cgroup {version}")),
        Err(why) => Status::approximate(format!("{count} by watching their number, since {why}")),
    }
}
