//! Shows a container its own memory and cores in `/proc`, where the runtime shows the host's.
//!
//! The guest can mount nothing in a container. So the [files](cagekit_guest::machine) are made on
//! the host, bound read-only over the kernel's, and renewed from the container's cgroup.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Weak;

use cagekit_core::host::propagate_shortage;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result, Sandbox, host};
use cagekit_guest::machine::{
    Machine, MachineFiles, MemoryUse, RENEWAL_INTERVAL, host_cores, read_again,
};
use cagekit_link::{cache, cores};
use tempfile::TempDir;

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
        sandbox: Weak<dyn Sandbox>,
    ) {
        // The mounts keep the files alive without their names.
        let Self { folder, mut files } = self;
        drop(folder);
        tokio::spawn(async move {
            let Some((guest_cgroups, id)) = open_guest_cgroups(&api, &container_name).await else {
                return;
            };
            let memory_stat = open_memory_stat(&guest_cgroups, &id);
            // A file in a process's folder cannot be read once the process is gone.
            while sandbox.strong_count() > 0 && read_again(&guest_cgroups).is_ok() {
                if let Some(Ok(stat)) = memory_stat.as_ref().map(read_again) {
                    files.show_memory(MemoryUse::from_cgroup(&stat));
                }
                files.show_core_times();
                tokio::time::sleep(RENEWAL_INTERVAL).await;
            }
        });
    }
}

/// Opens the guest's `/proc/PID/cgroup` on the host, and returns it with the container's id.
async fn open_guest_cgroups(api: &bollard::Docker, name: &str) -> Option<(File, String)> {
    let details = api.inspect_container(name, None).await.ok()?;
    let file = File::open(format!("/proc/{}/cgroup", details.state?.pid?)).ok()?;
    Some((file, details.id?))
}

/// Opens the `memory.stat` of the container's own cgroup, if it has one.
fn open_memory_stat(guest_cgroups: &File, container_id: &str) -> Option<File> {
    for line in read_again(guest_cgroups).ok()?.lines() {
        let mut fields = line.splitn(3, ':').skip(1);
        let (controller, group) = (fields.next()?, fields.next()?);
        // On cgroup v2 the line names no controller.
        if matches!(controller, "memory" | "")
            && group.contains(container_id)
            && let Ok(file) = File::open(format!("/sys/fs/cgroup/{controller}{group}/memory.stat"))
        {
            return Some(file);
        }
    }
    None
}
