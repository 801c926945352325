//! Refuses a container to which Podman's settings have added a mount or a device.
//!
//! No request can turn those settings off, and with them the sandbox would reach something that its
//! policy does not grant.

use std::path::{Path, PathBuf};

use bollard::models::HostConfig;
use cagekit_core::host::mountinfo;
use cagekit_core::text::shown;
use cagekit_core::{Error, Files, Result, Sandbox};

use super::SUBSCRIPTION_KEYS_PATH;
use crate::errors::unavailable;
use crate::spec::Plan;

/// The mount points that Podman and its runtime create in every container.
const USUAL_MOUNTS: [&str; 17] = [
    "/",
    "/dev",
    "/dev/console",
    "/dev/full",
    "/dev/mqueue",
    "/dev/null",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/random",
    "/dev/shm",
    "/dev/tty",
    "/dev/urandom",
    "/dev/zero",
    "/etc/hostname",
    "/etc/localtime",
    "/run/.containerenv",
    SUBSCRIPTION_KEYS_PATH,
];

/// Folders below which any mount is expected. The runtime masks parts of `/proc` and `/sys`. On a
/// host in FIPS mode, mounts in `/etc/crypto-policies` switch the image to that mode.
const USUAL_TREES: [&str; 3] = ["/proc", "/sys", "/etc/crypto-policies"];

/// Fails if Podman added a device. A rootless Podman adds a device as a mount instead, which
/// [`refuse_mounts`] finds.
pub(crate) fn refuse_devices(host_config: &HostConfig) -> Result<()> {
    let devices = host_config.devices.iter().flatten();
    let added: Vec<PathBuf> =
        devices.map(|device| device.path_in_container.clone().unwrap_or_default().into()).collect();
    if added.is_empty() { Ok(()) } else { Err(additions_error(&added)) }
}

/// Fails if Podman added a mount. It reads the running container's mount table, because Podman
/// leaves these mounts out of what it reports.
pub(crate) async fn refuse_mounts(plan: &Plan, sandbox: &dyn Sandbox) -> Result<()> {
    let table = Files::new(sandbox).read("/proc/1/mountinfo").await?;
    let mount_points: Vec<PathBuf> =
        mountinfo::parse(&table).into_iter().map(|mount| mount.mount_point).collect();
    let mut planned: Vec<&Path> = plan.binds.iter().map(|bind| &*bind.target).collect();
    planned.extend(plan.private.iter().map(|folder| &*folder.path));

    let is_expected = |path: &Path| {
        planned.contains(&path)
            || USUAL_MOUNTS.iter().any(|usual| path == Path::new(usual))
            || USUAL_TREES.iter().any(|tree| path.starts_with(tree))
            || plan.binds.iter().any(|bind| bind.writable && path.starts_with(&bind.target))
    };
    // Count only the outermost of nested mounts. The table lists a parent before the mounts below
    // it.
    let mut unexpected: Vec<PathBuf> = Vec::new();
    for path in &mount_points {
        if !is_expected(path) && !unexpected.iter().any(|outer| path.starts_with(outer)) {
            unexpected.push(path.clone());
        }
    }

    // A planned target that passes through one of the image's symlinks appears under another path.
    // So allow one unexpected mount for each planned target that is missing from the table.
    let displaced =
        planned.iter().filter(|&&target| !mount_points.iter().any(|path| path == target));
    if unexpected.len() <= displaced.count() { Ok(()) } else { Err(additions_error(&unexpected)) }
}

fn additions_error(added: &[PathBuf]) -> Error {
    let paths: Vec<String> = added.iter().map(|path| shown(path)).collect();
    unavailable(
        format!(
            "Podman adds what the policy does not grant to the container: {}",
            paths.join(", ")
        ),
        "take it out of `volumes`, `mounts` or `devices` in containers.conf, or out of mounts.conf",
    )
}
