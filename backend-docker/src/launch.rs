//! From a policy to a running container.

use std::sync::Arc;

use bollard::errors::Error as ApiError;
use bollard::models::HostConfig;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result, Sandbox};
use cagekit_link::{Options, layout};

use crate::container::mount_check::Expected;
use crate::container::report::{self, Applied};
use crate::container::{Container, boundary};
use crate::daemon::Daemon;
use crate::errors::{failed, read_if_there, status, words};
use crate::image::{self, guest_layer};
use crate::spec::limits::Limits;
use crate::spec::{self, Plan, grants, identity, private_folders, selinux};
use crate::{Docker, podman};

pub(crate) async fn launch(
    backend: &Docker,
    daemon: &Daemon,
    policy: &ResolvedPolicy,
    mut options: Options,
) -> Result<Arc<dyn Sandbox>> {
    // What can be refused is refused before a long pull.
    spec::check_runtime(daemon, policy)?;
    let seccomp = spec::seccomp_profile(daemon, policy)?;
    let grants = grants::of(daemon, policy)?;
    let user = identity::choose(daemon, &grants)?;

    let base = image::prepare(backend, daemon, policy).await?;
    let image = guest_layer::over(daemon, &base.id, &user).await?;
    // Images keep this folder closed, and opening it would show what a build left there.
    let in_roots_home =
        grants.iter().any(|grant| grant.target.parent().is_some_and(|p| p.starts_with("/root")));
    let mut covered = base.volumes.clone();
    covered.extend(in_roots_home.then(|| "/root".into()));
    let private = private_folders::folders(policy, &grants, &covered)?;
    let paths = Vec::from_iter(private.iter().map(|folder| &*folder.path));
    let binds = grants::prepare(&grants, &paths)?;
    // A virtual machine or another kernel has a table of its own.
    let is_comparable = !binds.is_empty()
        && daemon.info.operating_system.as_deref() != Some("Docker Desktop")
        && matches!(policy.docker_runtime.as_deref(), None | Some("runc" | "crun"));
    let host_table =
        is_comparable.then(|| read_if_there("/proc/self/mountinfo".as_ref())).transpose()?;
    let expected = Expected::of(&binds, &host_table.unwrap_or_default());
    let without_selinux = selinux::blocks_a_grant(daemon, &grants);
    let plan = Plan { image, user, binds, private, seccomp, without_selinux };
    options.base_env = layout::base_env_in_image(&base.env);
    options.private_folders = plan.private.iter().map(|folder| spec::text(&folder.path)).collect();

    // Podman can report a limit that no cgroup has, and only a running container shows that. The
    // guest and the report must know from the start, so such a container is replaced. Each round
    // rules out a limit, so the loop ends.
    let mut possible = Limits::ALL;
    loop {
        let (sandbox, claimed) = start(daemon, policy, &plan, options.clone(), possible).await?;
        let checked = async {
            expected.check(&*sandbox).await?;
            if !daemon.is_podman {
                return Ok(claimed);
            }
            podman::additions::refuse_mounts(&plan, &*sandbox).await?;
            Limits::observed(&*sandbox, policy).await
        };
        let observed = checked.await;
        if observed.as_ref().is_ok_and(|&observed| claimed.and(observed) == claimed) {
            return Ok(sandbox);
        }
        let _ = sandbox.close().await;
        possible = claimed.and(observed?);
    }
}

/// Starts one container. Gives its sandbox, and those of the `possible` limits that it claims.
async fn start(
    daemon: &Daemon,
    policy: &ResolvedPolicy,
    plan: &Plan,
    mut options: Options,
    possible: Limits,
) -> Result<(Arc<dyn Sandbox>, Limits)> {
    let refused = |error| refused(policy, error);
    let created = if daemon.is_podman {
        Container::create_on_podman(daemon, podman::container(policy, plan)).await
    } else {
        Container::create(daemon, spec::container(daemon, policy, plan)).await
    };
    let container = created.map_err(refused)?;
    let started = async {
        let kept = kept(daemon, policy, &container).await?;
        Ok((kept, container.start().await.map_err(refused)?))
    };
    let (kept, streams) = match started.await {
        Ok(started) => started,
        Err(error) => return container.finish(Err(error)).await,
    };

    let limits = Limits::reported(daemon, &kept).and(possible);
    let applied = Applied { daemon, kept, limits, warnings: &container.warnings };
    options.enforcement = report::enforcement(policy, plan, &applied);
    options.watch_memory = !limits.memory;
    options.own_namespaces = true;
    let (from_guest, boundary) = boundary::new(container, streams.output);
    let sandbox = cagekit_link::connect(from_guest, streams.input, boundary, options).await?;
    Ok((sandbox, limits))
}

/// The settings that the daemon kept.
async fn kept(
    daemon: &Daemon,
    policy: &ResolvedPolicy,
    container: &Container,
) -> Result<HostConfig> {
    let found = container.api.inspect_container(&container.name, None).await;
    let found = found.map_err(failed("inspecting the container"))?;
    if daemon.is_podman {
        let mut kept = found.host_config.unwrap_or_default();
        podman::additions::refuse_devices(&kept)?;
        kept.runtime = Some(podman::runtime(container, policy).await?);
        return Ok(kept);
    }
    // Of the mounts, only volumes have names.
    let mut volumes = found.mounts.iter().flatten().filter(|mount| mount.name.is_some());
    match volumes.next() {
        None => Ok(found.host_config.unwrap_or_default()),
        Some(volume) => {
            let path = quoted(volume.destination.as_deref().unwrap_or_default());
            let cause = format!("the image's VOLUME {path} cannot be kept within `disk`");
            Err(Error::config(cause, "give it an absolute path in the image's Dockerfile"))
        }
    }
}

/// The daemon has one status for every failure of a runtime, so its words must tell the cure.
fn refused(policy: &ResolvedPolicy, error: ApiError) -> Error {
    let why = words(&error);
    let mentions = |word| status(&error).is_some() && why.to_lowercase().contains(word);
    let has_grants = policy.workspace.is_some() || !policy.mounts.is_empty();
    let cure = if policy.docker_seccomp.is_some() && mentions("seccomp") {
        format!("correct `docker_seccomp`: {}", spec::SECCOMP_CURE)
    } else if has_grants && (mentions("mount") || mentions("not a directory")) {
        grants::MOUNT_CURE.to_owned()
    } else if policy.docker_runtime.is_some() && mentions("runtime") {
        "check that `docker run --runtime` works with this `docker_runtime`".to_owned()
    } else if policy.docker_seccomp.is_some() && mentions("runtime") {
        "check that `docker_seccomp` allows what the runtime needs to start a program".to_owned()
    } else {
        return failed("starting the container")(error);
    };
    Error::config(format!("the daemon refused the container: {why}"), cure)
}
