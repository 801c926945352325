//! Describes a sandbox's container to Podman, and checks what Podman made of it.
//!
//! Podman answers Docker's API, which serves for everything but creating this container. That route
//! joins a mount's fields with commas and splits them again, so a folder's name could add options.
//! It also adds a writable `/run` of any size, and copies the host's `/etc/hosts`. Podman's own
//! route has none of these faults.

pub(crate) mod additions;

use std::path::Path;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use cagekit_link::layout;
use serde_json::{Value, json};

use crate::container::Container;
use crate::daemon::raw_request;
use crate::errors::failed;
use crate::image::guest_layer;
use crate::spec::grants::Grant;
use crate::spec::limits::Requested;
use crate::spec::private_folders::Folder;
use crate::spec::{Plan, text};

/// Where Podman's own routes for containers start. Every Podman from 4.0 takes this version.
pub(crate) const CONTAINERS: &str = "/v4.0.0/libpod/containers";

/// Fedora and Red Hat have Podman put the host's subscription keys here, unless a mount is there.
const SUBSCRIPTION_KEYS: &str = "/run/secrets";

/// The counterpart of [`crate::spec::container`]. It also gives the settings that are Podman's
/// defaults, because `containers.conf` can change those.
pub(crate) fn container(policy: &ResolvedPolicy, plan: &Plan) -> Value {
    let user = &plan.user;
    let groups: Vec<String> = user.groups.iter().map(u32::to_string).collect();
    let private = json!({ "nsmode": "private" });
    let mut spec = json!({
        "image": plan.image,
        "entrypoint": [guest_layer::GUEST],
        "hostname": layout::HOSTNAME,
        "work_dir": "/",
        "labels": { "cagekit.id": policy.id },
        "stdin": true,
        "remove": true,
        "stop_signal": 9,
        "log_configuration": { "driver": "none" },
        "healthconfig": { "Test": ["NONE"] },
        "systemd": "false",
        "sdnotifyMode": "ignore",
        "env_host": false,
        "httpproxy": false,

        "netns": { "nsmode": "none" },
        "pidns": private,
        "ipcns": private,
        "utsns": private,
        "cgroupns": private,
        // For a rootless Podman this is its own user namespace, whose root is the caller.
        "userns": { "nsmode": "host" },
        // The guest listens for the gateway on ports below 1024. Docker allows that by default.
        "sysctl": { "net.ipv4.ip_unprivileged_port_start": "0" },

        "user": format!("{}:{}", user.uid, user.gid),
        "groups": groups,
        "privileged": false,
        "cap_drop": ["ALL"],
        "no_new_privileges": true,

        "read_only_filesystem": true,
        "read_write_tmpfs": false,
        "image_volume_mode": "ignore",
        // The guest's layer has these files.
        "use_image_hosts": true,
        "use_image_resolve_conf": true,
        "manage_password": false,
    });
    spec["mounts"] = mounts(plan).into();
    spec["resource_limits"] = resource_limits(policy);
    if let Some(profile) = &policy.docker_seccomp {
        spec["seccomp_profile_path"] = text(profile).into();
    }
    if let Some(runtime) = &policy.docker_runtime {
        spec["oci_runtime"] = runtime.as_str().into();
    }
    if plan.without_selinux {
        spec["selinux_opts"] = json!(["disable"]);
    }
    spec
}

fn resource_limits(policy: &ResolvedPolicy) -> Value {
    let requested = Requested::of(policy);
    let mut limits = json!({
        "memory": { "limit": requested.memory, "swap": requested.memory },
        "pids": { "limit": requested.processes },
    });
    if let Some(quota) = requested.cpu_quota {
        limits["cpu"] = json!({ "quota": quota, "period": Requested::CPU_PERIOD });
    }
    limits
}

fn mounts(plan: &Plan) -> Vec<Value> {
    let mut mounts: Vec<Value> = plan.private.iter().map(private_folder).collect();
    mounts.extend(plan.binds.iter().map(bind));
    if !is_planned(plan, SUBSCRIPTION_KEYS) {
        mounts.push(tmpfs(Path::new(SUBSCRIPTION_KEYS), &["ro", "size=4096", "mode=755"]));
    }
    mounts
}

/// Podman refuses `nr_inodes`, `uid` and `gid`. Its `U` gives the folder to the container's user.
fn private_folder(folder: &Folder) -> Value {
    let size = format!("size={}", folder.bytes);
    let mode = format!("mode={:o}", folder.mode);
    tmpfs(&folder.path, &["rw", "exec", "U", &size, &mode])
}

fn tmpfs(path: &Path, options: &[&str]) -> Value {
    // By default Podman would fill it with what the image has there.
    let options = [&["nosuid", "nodev", "notmpcopyup"], options].concat();
    json!({ "type": "tmpfs", "source": "tmpfs", "destination": text(path), "options": options })
}

fn bind(grant: &Grant) -> Value {
    // The mounts below a read-only one would stay writable, so they are left out.
    let options =
        if grant.writable { ["rbind", "rw", "rprivate"] } else { ["bind", "ro", "rprivate"] };
    json!({
        "type": "bind",
        "source": text(&grant.source),
        "destination": text(&grant.target),
        "options": options,
    })
}

fn is_planned(plan: &Plan, path: &str) -> bool {
    let path = Path::new(path);
    plan.binds.iter().any(|bind| bind.target == path)
        || plan.private.iter().any(|folder| folder.path == path)
}

/// The name of the container's OCI runtime. Docker's route says only `oci`.
pub(crate) async fn runtime(container: &Container, policy: &ResolvedPolicy) -> Result<String> {
    let path = format!("{CONTAINERS}/{}/json", container.name);
    let found = raw_request::get(&container.api, &path).await;
    let found = found.map_err(failed("inspecting the container"))?;
    let runtime = found["OCIRuntime"].as_str().unwrap_or_default();
    // Podman 4 and 5 take no notice of the runtime in a request.
    if policy.docker_runtime.as_ref().is_some_and(|wanted| wanted != runtime) {
        return Err(Error::config(
            format!("this Podman ignores `docker_runtime`, and would use {}", quoted(runtime)),
            "make it the default with `runtime` in containers.conf",
        ));
    }
    Ok(runtime.to_owned())
}
