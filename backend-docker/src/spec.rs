//! Describes a sandbox's container to the daemon.

use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigCgroupnsModeEnum, Mount, MountBindOptions,
    MountBindOptionsPropagationEnum, MountType,
};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::{quoted, shown, suggest};
use cagekit_core::{Error, Result};
use cagekit_link::layout;

use crate::daemon::Daemon;
use crate::errors::tame;
use crate::grants::Grant;
use crate::identity::User;
use crate::private::Folder;
use crate::{container, layer};

const CPU_PERIOD: i64 = 100_000;

/// What a container is made of.
pub(crate) struct Plan {
    pub(crate) image: String,
    pub(crate) user: User,
    pub(crate) binds: Vec<Grant>,
    pub(crate) private: Vec<Folder>,
    pub(crate) seccomp: Option<String>,
}

pub(crate) fn container(policy: &ResolvedPolicy, plan: &Plan) -> ContainerCreateBody {
    let user = &plan.user;
    let one = |text: &str| Some(vec![text.to_owned()]);
    let memory = i64::try_from(policy.memory.bytes()).unwrap_or(i64::MAX);
    let mut security = vec!["no-new-privileges".to_owned()];
    security.extend(plan.seccomp.iter().map(|profile| format!("seccomp={profile}")));
    let tmpfs = |folder: &Folder| (text(&folder.path), folder.mount_options(user));

    let mut body = container::running(&plan.image, &[layer::GUEST]);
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
        security_opt: Some(security),

        readonly_rootfs: Some(true),
        tmpfs: Some(plan.private.iter().map(tmpfs).collect()),
        mounts: Some(plan.binds.iter().map(bind).collect()),

        memory: Some(memory),
        memory_swap: Some(memory),
        // The guest counts as one.
        pids_limit: Some(i64::from(policy.processes) + 1),
        // The daemon refuses `NanoCpus` beyond the cores that it has.
        cpu_period: policy.cpus.map(|_| CPU_PERIOD),
        cpu_quota: policy.cpus.map(|cpus| (cpus * CPU_PERIOD as f64).round() as i64),
        ..body.host_config.unwrap_or_default()
    });
    body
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

/// The text of `docker_seccomp`. The daemon takes the profile itself, and not its path.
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
    if known.contains(&&**name) || name.contains('.') {
        return Ok(());
    }
    known.sort_unstable();
    let nearest = tame(&suggest(name, known));
    let cause = format!("the daemon has no runtime {}", quoted(name));
    Err(Error::config(cause, format!("add it to `runtimes` in daemon.json, or {nearest}")))
}
