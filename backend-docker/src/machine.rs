//! Shows a container its own memory and cores in `/proc`, where the runtime shows the host's.
//!
//! The guest can mount nothing in a container. So the [files](cagekit_guest::machine) are made on
//! the host, bound read-only over the kernel's, and renewed from the container's cgroup.

use std::fs::File;
use std::io;
use std::path::Path;

use cagekit_core::host::propagate_shortage;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result, host};
use cagekit_guest::machine::{
    Machine, MachineFiles, MemoryUse, RENEWAL_INTERVAL, host_cores, read_again,
};
use cagekit_link::{cache, cores};
use rustix::process::Pid;
use tempfile::TempDir;

use crate::container::processes::{cgroups_in_container, visible_pids};
use crate::daemon::Daemon;
use crate::spec::grants::Grant;

const FOLDER_PREFIX: &str = "machine-files-";

/// Returns the sandbox's size, with the cores that it is to run on.
pub(crate) fn choose(daemon: &Daemon, policy: &ResolvedPolicy) -> Machine {
    let cores = policy.cpus.map(|cpus| cores::choose(&daemon_cores(daemon), cpus));
    Machine { memory_bytes: policy.memory.bytes(), cores }
}

fn daemon_cores(daemon: &Daemon) -> Vec<usize> {
    if shares_kernel(daemon)
        && let Ok(cores) = host_cores()
    {
        return cores;
    }
    // A daemon is not trusted with the size of an allocation.
    let count = daemon.info.ncpu.unwrap_or(0).clamp(0, 4096);
    (0..count as usize).collect()
}

fn shares_kernel(daemon: &Daemon) -> bool {
    let system = daemon.info.operating_system.as_deref().unwrap_or_default();
    cfg!(target_os = "linux") && daemon.is_local() && !system.contains("Desktop")
}

/// The files for one container, before it starts.
pub(crate) struct Covers {
    folder: TempDir,
    files: MachineFiles,
}

impl Covers {
    /// Creates the files. Returns `None` if the container could not use them, or if there is no
    /// safe place for them. They only inform, so the sandbox then starts without them.
    pub(crate) fn create(
        daemon: &Daemon,
        policy: &ResolvedPolicy,
        machine: &Machine,
    ) -> Result<Option<Self>> {
        // Other runtimes bring their own kernel, and SELinux would keep programs from the files.
        let runtime = policy.docker_runtime.as_ref().or(daemon.info.default_runtime.as_ref());
        let is_usual_runtime = runtime.is_some_and(|name| name == "runc" || name == "crun");
        if !shares_kernel(daemon) || !is_usual_runtime || daemon.has_security_option("selinux") {
            return Ok(None);
        }

        match propagate_shortage(Self::create_in_cache(policy, machine)) {
            Ok(Ok(covers)) => Ok(Some(covers)),
            Ok(Err(error)) => {
                tracing::warn!(%error, "the container's /proc will describe the host");
                Ok(None)
            }
            Err(shortage) => Err(host::cannot_read("the cache", Path::new("cagekit"), &shortage)),
        }
    }

    fn create_in_cache(policy: &ResolvedPolicy, machine: &Machine) -> io::Result<Self> {
        // The daemon follows symlinks, so no sandbox may be able to replace the files.
        let grants = policy.writable_grants().and_earlier();
        let cache = grants.follow_trusted("the cache", &cache::folder()?);
        let cache = cache.map_err(io::Error::other)?.real;
        if cache.to_str().is_none() {
            return Err(io::Error::other("the path of the cache is not UTF-8"));
        }
        let folder = tempfile::Builder::new().prefix(FOLDER_PREFIX).tempdir_in(cache)?;
        let files = MachineFiles::create(folder.path(), machine)?;
        Ok(Self { folder, files })
    }

    pub(crate) fn binds(&self) -> Vec<Grant> {
        let bind = |(name, target): &(&str, &str)| Grant {
            source: self.folder.path().join(name),
            target: target.into(),
            writable: false,
            is_dir: false,
        };
        self.files.covers().iter().map(bind).collect()
    }

    /// Whether a start failed because the daemon could not mount the files. That happens when this
    /// process runs in a container itself, and with Docker's snap.
    pub(crate) fn caused(error: &Error) -> bool {
        let message = error.to_string();
        message.contains(FOLDER_PREFIX) || message.contains("proc/meminfo")
    }

    /// Renews the files until the container ends. Call this once the container has started.
    pub(crate) fn keep_renewing(
        self,
        api: bollard::Docker,
        container_name: String,
        is_being_removed: impl Fn() -> bool + Send + 'static,
    ) {
        // The mounts keep the files alive without their names.
        let Self { folder, mut files } = self;
        drop(folder);
        tokio::spawn(async move {
            let memory_stat = find_memory_stat(&api, &container_name).await;
            while !is_being_removed() {
                if let Some(Ok(stat)) = memory_stat.as_ref().map(read_again) {
                    files.show_memory(MemoryUse::from_cgroup(&stat));
                }
                files.show_core_times();
                tokio::time::sleep(RENEWAL_INTERVAL).await;
            }
        });
    }
}

/// Opens the `memory.stat` of the container's own cgroup, if it has one that this process can see.
async fn find_memory_stat(api: &bollard::Docker, container_name: &str) -> Option<File> {
    let details = api.inspect_container(container_name, None).await.ok()?;
    let id = details.id?;
    let reported_pid = i32::try_from(details.state?.pid?).ok().filter(|&pid| pid > 0);
    if let Some(cgroups) = cgroups_in_container(Pid::from_raw(reported_pid?)?, &id) {
        return open_memory_stat(&cgroups, &id);
    }

    // A daemon in another PID namespace knows the guest by a different id.
    let open = move |pid| open_memory_stat(&cgroups_in_container(pid, &id)?, &id);
    tokio::task::spawn_blocking(|| visible_pids().find_map(open)).await.ok()?
}

/// Opens the `memory.stat` of the container's cgroup, given the text of a `/proc/PID/cgroup`.
fn open_memory_stat(cgroups: &str, container_id: &str) -> Option<File> {
    for line in cgroups.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (controller, group) = (fields.next()?, fields.next()?);
        // On cgroup v2 the line names no controller. Podman also names the cgroup of its monitor,
        // conmon, after the container.
        if matches!(controller, "memory" | "")
            && group.contains(container_id)
            && !group.contains("conmon")
            && let Ok(file) = File::open(format!("/sys/fs/cgroup/{controller}{group}/memory.stat"))
        {
            return Some(file);
        }
    }
    None
}
