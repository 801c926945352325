//! Says what the daemon applied, and what it could not.

use bollard::models::{HostConfig, SystemInfoCgroupVersionEnum};
use cagekit_core::policy::{ResolvedPolicy, Size};
use cagekit_core::text::shown;
use cagekit_core::{Enforcement, Protection, Status};

use crate::daemon::Daemon;
use crate::errors::tame;
use crate::spec::limits::Limits;
use crate::spec::{Plan, text};

/// A container's settings as the daemon kept them.
pub(crate) struct Applied<'a> {
    pub(crate) daemon: &'a Daemon,
    pub(crate) kept: HostConfig,
    pub(crate) limits: Limits,
    pub(crate) warnings: &'a [String],
}

impl Applied<'_> {
    fn cgroup(&self) -> String {
        let version = self.daemon.info.cgroup_version.map(|version| format!(" v{version}"));
        format!("by cgroup{}", version.unwrap_or_default())
    }

    /// Why a controller is missing, in the daemon's words if it had any.
    fn lack(&self, controller: &str) -> String {
        let said = self.warnings.iter().find(|warning| warning.to_lowercase().contains(controller));
        let said = said.map(|warning| format!(" ({})", tame(warning))).unwrap_or_default();
        format!("the daemon has no {controller} cgroup{said}")
    }

    fn runtime(&self) -> String {
        tame(self.kept.runtime.as_deref().unwrap_or("runc"))
    }

    /// Under gVisor or a VM, the host's cgroup does not see the sandbox's own processes.
    fn shares_the_kernel(&self) -> bool {
        let name = self.runtime();
        let known = self.daemon.info.runtimes.as_ref().and_then(|runtimes| runtimes.get(&name));
        let program = known.and_then(|runtime| runtime.path.clone()).unwrap_or(name);
        let program = program.rsplit('/').next().unwrap_or_default();
        ["runc", "crun", "youki", "nvidia"].iter().any(|native| program.contains(native))
    }
}

pub(crate) fn enforcement(policy: &ResolvedPolicy, plan: &Plan, applied: &Applied) -> Enforcement {
    let network = match applied.kept.network_mode.as_deref() {
        Some("none") => Status::enforced("network namespace with only loopback"),
        _ => Status::absent("the daemon gave the container a network"),
    };
    Enforcement::default()
        .with(Protection::Filesystem, filesystem(plan, applied))
        .with(Protection::Network, network)
        .with(Protection::ProcessIsolation, isolation(policy, plan, applied))
        .with(Protection::Memory, memory(policy, applied))
        .with(Protection::Cpus, cpus(policy, applied))
        .with(Protection::Processes, processes(policy, applied))
        .with(Protection::Disk, disk(plan, applied))
}

fn filesystem(plan: &Plan, applied: &Applied) -> Status {
    if applied.kept.readonly_rootfs != Some(true) {
        return Status::absent("the daemon left the image writable");
    }
    let mut detail = "container with a read-only image".to_owned();
    if !plan.binds.is_empty() {
        detail += "; a Unix socket in a mounted folder can be connected to";
    }
    if plan.binds.iter().any(|bind| !bind.writable && bind.is_dir) {
        detail += "; mounts below a read-only mount are left out";
    }
    Status::enforced(detail)
}

fn isolation(policy: &ResolvedPolicy, plan: &Plan, applied: &Applied) -> Status {
    let mut detail = format!(
        "PID, IPC and UTS namespaces by {}; no capabilities or new privileges; runs as {}",
        applied.runtime(),
        plan.user.description,
    );
    if let Some(profile) = &policy.docker_seccomp {
        detail += &format!("; the seccomp profile {}", shown(profile));
    }
    if plan.without_selinux {
        detail += "; no SELinux label, since a host path is not labelled for containers";
    }
    // With no capability it is still root to the kernel's own files, should one be left in reach.
    match plan.user.uid == 0 && !applied.daemon.is_rootless {
        true => Status::approximate(detail),
        false => Status::enforced(detail),
    }
}

fn memory(policy: &ResolvedPolicy, applied: &Applied) -> Status {
    let (size, cgroup) = (policy.memory, applied.cgroup());
    if !applied.limits.memory {
        Status::approximate(format!(
            "{size} by {}, since {}",
            cagekit_link::WATCHED_MEMORY,
            applied.lack("memory")
        ))
    } else if applied.limits.swap {
        Status::enforced(format!("{size} {cgroup}, with no swap; the guest is inside the limit"))
    } else {
        Status::approximate(format!("{size} {cgroup}, which keeps no account of the host's swap"))
    }
}

fn cpus(policy: &ResolvedPolicy, applied: &Applied) -> Status {
    match policy.cpus {
        None => Status::absent("`cpus` is not set"),
        Some(cpus) if applied.limits.cpus => {
            Status::enforced(format!("{cpus} {}", applied.cgroup()))
        }
        Some(_) => Status::absent(applied.lack("cpu")),
    }
}

fn processes(policy: &ResolvedPolicy, applied: &Applied) -> Status {
    let limit = format!("{} and the guest {}", policy.processes, applied.cgroup());
    if !applied.limits.processes {
        Status::absent(applied.lack("pids"))
    } else if applied.shares_the_kernel() {
        Status::enforced(limit)
    } else {
        let runtime = applied.runtime();
        Status::approximate(format!("{limit}, which under {runtime} may count other tasks"))
    }
}

fn disk(plan: &Plan, applied: &Applied) -> Status {
    let total = Size::from_bytes(plan.private.iter().map(|folder| folder.bytes).sum());
    let shares =
        Vec::from_iter(plan.private.iter().map(|folder| {
            format!("{} {}", tame(&text(&folder.path)), Size::from_bytes(folder.bytes))
        }));
    let capped = format!("{total} of tmpfs, split as {}", shares.join(", "));
    let mut beyond = String::new();
    if plan.binds.iter().any(|bind| bind.writable) {
        beyond += "; writable host folders are not capped";
    }
    if plan.user.uid == 0 {
        beyond += "; root can also fill the 64MiB of /dev";
    }
    if applied.daemon.is_podman && applied.limits.memory {
        beyond += "; Podman leaves the number of files to the memory limit";
    } else if applied.daemon.is_podman {
        beyond += "; Podman does not cap the number of files";
    }
    let is_cgroup_v1 = applied.daemon.info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_1);
    if is_cgroup_v1 && applied.runtime() == "crun" {
        beyond += "; crun may leave 1MiB writable in /sys/fs/cgroup";
    }
    match beyond.is_empty() {
        true => Status::enforced(capped),
        false => Status::approximate(capped + &beyond),
    }
}
