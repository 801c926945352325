//! Describes a sandbox's container to the daemon.

pub(crate) mod grants;
pub(crate) mod identity;
pub(crate) mod limits;
pub(crate) mod private_folders;
pub(crate) mod selinux;

use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigCgroupnsModeEnum, Mount, MountBindOptions,
    MountBindOptionsPropagationEnum, MountType,
};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::{quoted, shown, suggest};
use cagekit_core::{Error, Result};
use cagekit_link::layout;

use crate::container;
use crate::daemon::Daemon;
use crate::errors::tame;
use crate::image::guest_layer;
use crate::spec::grants::Grant;
use crate::spec::identity::User;
use crate::spec::limits::Requested;
use crate::spec::private_folders::Folder;

/// What a container is made of.
pub(crate) struct Plan {
    pub(crate) image: String,
    pub(crate) user: User,
    pub(crate) binds: Vec<Grant>,
    pub(crate) private: Vec<Folder>,
    pub(crate) seccomp: Option<String>,
    /// Whether the container has to go without an SELinux label.
    pub(crate) without_selinux: bool,
}

pub(crate) fn container(
    daemon: &Daemon,
    policy: &ResolvedPolicy,
    plan: &Plan,
) -> ContainerCreateBody {
    let user = &plan.user;
    let one = |text: &str| Some(vec![text.to_owned()]);
    let limits = Requested::of(policy);
    let tmpfs = |folder: &Folder| (text(&folder.path), folder.mount_options(user));

    let mut body = container::running(&plan.image, &[guest_layer::GUEST]);
    body.user = Some(format!("{}:{}", user.uid, user.gid));
    body.hostname = Some(layout::HOSTNAME.to_owned());
    body.working_dir = Some("/".to_owned());
    body.labels = Some([("cagekit.id".to_owned(), policy.id.clone())].into());
    body.host_config = Some(HostConfig {
        auto_remove: Some(true),
        // A daemon may be set to put an init of its own before the guest.
        init: Some(false),
        runtime: policy.docker_runtime.clone(),

        network_mode: Some("none".to_owned()),
        extra_hosts: one(&format!("{}:127.0.0.1", layout::HOSTNAME)),
        // Otherwise the daemon copies the host's resolver and its search domains.
        dns: one("127.0.0.1"),
        dns_search: one("."),
        ipc_mode: Some("private".to_owned()),
        cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
        userns_mode: user.leaves_remapping.then(|| "host".to_owned()),
        group_add: Some(user.groups.iter().map(u32::to_string).collect()),
        cap_drop: one("ALL"),
        security_opt: Some(security_options(daemon, plan)),

        readonly_rootfs: Some(true),
        tmpfs: Some(plan.private.iter().map(tmpfs).collect()),
        mounts: Some(plan.binds.iter().map(bind).collect()),

        memory: Some(limits.memory),
        memory_swap: Some(limits.memory),
        pids_limit: Some(limits.processes),
        // The daemon refuses `NanoCpus` beyond the cores that it has.
        cpu_period: policy.cpus.map(|_| Requested::CPU_PERIOD),
        cpu_quota: limits.cpu_quota,
        ..body.host_config.unwrap_or_default()
    });
    body
}

fn security_options(daemon: &Daemon, plan: &Plan) -> Vec<String> {
    let mut options = Vec::new();
    // The snap's AppArmor profile refuses to start a program under this option. The guest sets the
    // same flag on itself before it takes a call. The only program started without it is the guest,
    // which is static, has no set-id bit and no file capability, and comes from cagekit's layer.
    // Elsewhere the option stays: without it the runtime applies `docker_seccomp` earlier, to more
    // of its own calls.
    if !daemon.is_snap() {
        options.push("no-new-privileges".to_owned());
    }
    if let Some(profile) = &plan.seccomp {
        options.push(format!("seccomp={profile}"));
    }
    if plan.without_selinux {
        options.push("label=disable".to_owned());
    }
    options
}

fn bind(grant: &Grant) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(text(&grant.source)),
        target: Some(text(&grant.target)),
        read_only: Some(!grant.writable),
        bind_options: Some(MountBindOptions {
            // Before Docker 25, mounts below a read-only one would stay writable.
            non_recursive: Some(!grant.writable),
            propagation: Some(MountBindOptionsPropagationEnum::RPRIVATE),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(crate) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// The text of `docker_seccomp`. Docker takes the profile itself, and Podman its path.
pub(crate) fn seccomp_profile(daemon: &Daemon, policy: &ResolvedPolicy) -> Result<Option<String>> {
    let Some(path) = &policy.docker_seccomp else { return Ok(None) };
    let refusal = |why: String, cure| {
        Error::config(format!("the `docker_seccomp` profile {} {why}", shown(path)), cure)
    };
    if !daemon.has("seccomp") {
        let why = "cannot be applied by a daemon that lacks seccomp".to_owned();
        return Err(refusal(
            why,
            "leave it out, since cagekit's own filter needs nothing of Docker",
        ));
    }
    if daemon.is_podman && !daemon.is_local() {
        return Err(refusal("cannot be read by a remote Podman".to_owned(), "use a local one"));
    }
    let bytes = std::fs::read(path)
        .map_err(|error| refusal(format!("cannot be read: {error}"), "check its permissions"))?;
    let profile: serde_json::Value = serde_json::from_slice(&bytes)
        .map_err(|error| refusal(format!("is not JSON: {error}"), SECCOMP_CURE))?;
    // Docker takes a profile without one to mean no filter.
    if profile["defaultAction"].as_str().is_none_or(str::is_empty) {
        return Err(refusal("has no `defaultAction`".to_owned(), SECCOMP_CURE));
    }
    Ok(Some(profile.to_string()))
}

pub(crate) const SECCOMP_CURE: &str = "write it as for `docker run --security-opt seccomp=`";

pub(crate) fn check_runtime(daemon: &Daemon, policy: &ResolvedPolicy) -> Result<()> {
    let Some(name) = &policy.docker_runtime else { return Ok(()) };
    let mut known = Vec::from_iter(daemon.info.runtimes.iter().flatten().map(|(name, _)| &**name));
    // From Docker 23, a containerd shim needs no entry, and has a name with dots.
    if known.contains(&&**name) || (name.contains('.') && !daemon.is_podman) {
        return Ok(());
    }
    known.sort_unstable();
    let nearest = tame(&suggest(name, known));
    let cause = format!("the daemon has no runtime {}", quoted(name));
    let settings = if daemon.is_podman { "containers.conf" } else { "daemon.json" };
    Err(Error::config(cause, format!("add it to `runtimes` in {settings}, or {nearest}")))
}
