//! The limits that a container's cgroup is asked for, and which of them it has.

use bollard::models::{HostConfig, SystemInfoCgroupDriverEnum};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Files, Result, Sandbox};

use crate::daemon::Daemon;

/// The kernel rounds a memory limit down to whole pages, which are at most this large.
const LARGEST_PAGE: i64 = 64 << 10;

/// The policy's limits, in a cgroup's units.
pub(crate) struct Requested {
    pub(crate) memory: i64,
    pub(crate) processes: i64,
    /// Microseconds in each [`Self::CPU_PERIOD`].
    pub(crate) cpu_quota: Option<i64>,
}

impl Requested {
    pub(crate) const CPU_PERIOD: i64 = 100_000;

    pub(crate) fn of(policy: &ResolvedPolicy) -> Self {
        Self {
            memory: i64::try_from(policy.memory.bytes()).unwrap_or(i64::MAX),
            // The guest counts as one.
            processes: i64::from(policy.processes) + 1,
            cpu_quota: policy.cpus.map(|cpus| (cpus * Self::CPU_PERIOD as f64).round() as i64),
        }
    }
}

/// Which limits a cgroup enforces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) memory: bool,
    pub(crate) swap: bool,
    pub(crate) cpus: bool,
    pub(crate) processes: bool,
}

impl Limits {
    pub(crate) const ALL: Self = Self { memory: true, swap: true, cpus: true, processes: true };

    /// By the daemon's account of itself and of the container. It drops a limit that it cannot apply.
    pub(crate) fn reported(daemon: &Daemon, kept: &HostConfig) -> Self {
        let is_set = |limit: Option<i64>| limit.is_some_and(|limit| limit > 0);
        let kept = Self {
            memory: is_set(kept.memory),
            swap: is_set(kept.memory_swap),
            cpus: is_set(kept.cpu_quota),
            processes: is_set(kept.pids_limit),
        };
        // What Podman says of its host is wrong both ways, so `observed` takes the place of that.
        if daemon.is_podman {
            return kept;
        }
        let info = &daemon.info;
        let has_cgroups = info.cgroup_driver != Some(SystemInfoCgroupDriverEnum::NONE);
        let is_supported = |flag: Option<bool>| has_cgroups && flag == Some(true);
        kept.and(Self {
            memory: is_supported(info.memory_limit),
            swap: is_supported(info.swap_limit),
            cpus: is_supported(info.cpu_cfs_quota),
            processes: is_supported(info.pids_limit),
        })
    }

    /// By the cgroup's own files, of v2 or of v1. No command may have run in the sandbox yet.
    pub(crate) async fn observed(sandbox: &dyn Sandbox, policy: &ResolvedPolicy) -> Result<Self> {
        let requested = Requested::of(policy);
        let is_memory_limit = |limit: i64| (0..LARGEST_PAGE).contains(&(requested.memory - limit));
        let memory = number_in(sandbox, &["memory.max", "memory/memory.limit_in_bytes"]).await?;
        let swap_alone = number_in(sandbox, &["memory.swap.max"]).await?;
        let with_swap = number_in(sandbox, &["memory/memory.memsw.limit_in_bytes"]).await?;
        let quota = number_in(sandbox, &["cpu.max", "cpu/cpu.cfs_quota_us"]).await?;
        let processes = number_in(sandbox, &["pids.max", "pids/pids.max"]).await?;
        Ok(Self {
            memory: memory.is_some_and(is_memory_limit),
            swap: swap_alone == Some(0) || with_swap.is_some_and(is_memory_limit),
            cpus: quota.is_some() && quota == requested.cpu_quota,
            processes: processes == Some(requested.processes),
        })
    }

    /// The limits that both have.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            memory: self.memory && other.memory,
            swap: self.swap && other.swap,
            cpus: self.cpus && other.cpus,
            processes: self.processes && other.processes,
        }
    }
}

/// The number at the start of the first of these files that exists. No limit reads `max` or `-1`.
async fn number_in(sandbox: &dyn Sandbox, names: &[&str]) -> Result<Option<i64>> {
    for name in names {
        let bytes = match Files::new(sandbox).read(&format!("/sys/fs/cgroup/{name}")).await {
            Ok(bytes) => bytes,
            Err(error) if matches!(error.code(), "ENOENT" | "EACCES") => continue,
            Err(error) => return Err(error),
        };
        let text = String::from_utf8_lossy(&bytes);
        let number = text.split_whitespace().next().and_then(|word| word.parse().ok());
        return Ok(number.filter(|&number| number >= 0));
    }
    Ok(None)
}
