//! Builds the enforcement report of a gVisor sandbox.

use cagekit_core::policy::{ResolvedPolicy, Size};
use cagekit_core::{Enforcement, Protection, Status};
use cagekit_stage::{Applied, report};

use crate::cgroup_limits;
use crate::runsc::Runsc;

pub(crate) fn enforcement(
    policy: &ResolvedPolicy,
    runsc: &Runsc,
    applied: &Applied,
) -> Enforcement {
    let filesystem = "gVisor's gofer, in a mount namespace with a read-only system";
    let network = "gVisor's own stack with only loopback, in an empty network namespace";
    let isolation = format!(
        "gVisor's kernel ({}), rootless in its own namespaces; no capabilities or new privileges",
        runsc.platform
    );
    let processes = format!("{} by RLIMIT_NPROC in gVisor's kernel", policy.processes);
    Enforcement::default()
        .with(Protection::Filesystem, Status::enforced(filesystem))
        .with(Protection::Network, Status::enforced(network))
        .with(Protection::ProcessIsolation, Status::enforced(isolation))
        .with(Protection::Memory, memory(policy, runsc, applied))
        .with(Protection::Cpus, report::cpus(policy, applied))
        .with(Protection::Processes, Status::enforced(processes))
        .with(Protection::Disk, report::disk(policy))
}

fn memory(policy: &ResolvedPolicy, runsc: &Runsc, applied: &Applied) -> Status {
    let watched = format!("{} by watching gVisor's own count", policy.memory);
    let cgroup_limit = Size::from_bytes(cgroup_limits(policy, runsc).memory);
    match &applied.limits.memory {
        Ok(version) if applied.limits.may_swap => Status::approximate(format!(
            "{watched}, and {cgroup_limit} by cgroup {version}, which keeps no account of this \
             host's swap"
        )),
        Ok(version) => Status::enforced(format!(
            "{watched}; at {cgroup_limit}, gVisor included, all of it is ended by cgroup {version}"
        )),
        Err(reason) => Status::approximate(format!(
            "{watched}, which misses gVisor itself, with the sockets and page tables in it, \
             since {reason}"
        )),
    }
}
