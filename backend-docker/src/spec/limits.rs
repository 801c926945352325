//! The limits that a container's cgroup is asked for, and which of them it really enforces.

use bollard::models::{HostConfig, SystemInfoCgroupDriverEnum};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Files, Result, Sandbox};

use crate::daemon::Daemon;

/// The kernel rounds a memory limit down to whole pages, which are at most this large.
const MAX_PAGE_BYTES: i64 = 64 << 10;

/// The policy's limits, in a cgroup's units.
pub(crate) struct RequestedLimits {
    pub(crate) memory: i64,
    pub(crate) processes: i64,
    /// Microseconds in each [`Self::CPU_PERIOD`].
    pub(crate) cpu_quota: Option<i64>,
}

impl RequestedLimits {
    /// The length of a scheduling period, in microseconds.
    pub(crate) const CPU_PERIOD: i64 = 100_000;

    pub(crate) fn from_policy(policy: &ResolvedPolicy) -> Self {
        Self {
            memory: i64::try_from(policy.memory.bytes()).unwrap_or(i64::MAX),
            // Add one for the guest, which is in the same cgroup.
            processes: i64::from(policy.processes) + 1,
            cpu_quota: policy.cpus.map(|cpus| (cpus * Self::CPU_PERIOD as f64).round() as i64),
        }
    }
}

/// Which limits a cgroup enforces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct EnforcedLimits {
    pub(crate) memory: bool,
    pub(crate) swap: bool,
    pub(crate) cpus: bool,
    pub(crate) processes: bool,
}

impl EnforcedLimits {
    pub(crate) const ALL: Self = Self { memory: true, swap: true, cpus: true, processes: true };

    /// The limits according to the daemon: those that it kept in the container's settings, and that
    /// it says its host supports. The daemon drops a limit that it cannot apply.
    pub(crate) fn reported(daemon: &Daemon, host_config: &HostConfig) -> Self {
        let is_set = |limit: Option<i64>| limit.is_some_and(|limit| limit > 0);
        let configured = Self {
            memory: is_set(host_config.memory),
            swap: is_set(host_config.memory_swap),
            cpus: is_set(host_config.cpu_quota),
            processes: is_set(host_config.pids_limit),
        };
        // Podman's report of what its host supports can be wrong in either direction. It is
        // ignored, and `observed` checks the running container instead.
        if daemon.is_podman {
            return configured;
        }

        let info = &daemon.info;
        let has_cgroups = info.cgroup_driver != Some(SystemInfoCgroupDriverEnum::NONE);
        let is_supported = |flag: Option<bool>| has_cgroups && flag == Some(true);
        configured.intersect(Self {
            memory: is_supported(info.memory_limit),
            swap: is_supported(info.swap_limit),
            cpus: is_supported(info.cpu_cfs_quota),
            processes: is_supported(info.pids_limit),
        })
    }

    /// The limits according to the cgroup's own files, in v2 or v1. Call this before any command
    /// has run in the sandbox.
    pub(crate) async fn observed(sandbox: &dyn Sandbox, policy: &ResolvedPolicy) -> Result<Self> {
        let requested = RequestedLimits::from_policy(policy);
        let is_memory_limit =
            |limit: i64| (0..MAX_PAGE_BYTES).contains(&(requested.memory - limit));
        let memory = read_limit(sandbox, &["memory.max", "memory/memory.limit_in_bytes"]).await?;
        let swap_only = read_limit(sandbox, &["memory.swap.max"]).await?;
        let memory_and_swap = read_limit(sandbox, &["memory/memory.memsw.limit_in_bytes"]).await?;
        let quota = read_limit(sandbox, &["cpu.max", "cpu/cpu.cfs_quota_us"]).await?;
        let processes = read_limit(sandbox, &["pids.max", "pids/pids.max"]).await?;

        Ok(Self {
            memory: memory.is_some_and(is_memory_limit),
            swap: swap_only == Some(0) || memory_and_swap.is_some_and(is_memory_limit),
            cpus: quota.is_some() && quota == requested.cpu_quota,
            processes: processes == Some(requested.processes),
        })
    }

    /// The limits that both `self` and `other` enforce.
    pub(crate) fn intersect(self, other: Self) -> Self {
        Self {
            memory: self.memory && other.memory,
            swap: self.swap && other.swap,
            cpus: self.cpus && other.cpus,
            processes: self.processes && other.processes,
        }
    }
}

/// Reads the number at the start of the first of these cgroup files that can be read. Returns
/// `None` if there is no limit, which is written as `max` or `-1`.
async fn read_limit(sandbox: &dyn Sandbox, names: &[&str]) -> Result<Option<i64>> {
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
