//! Refuses a container to which Podman's settings have added a mount or a device.
//!
//! No request can turn those settings off, and the sandbox would reach what its policy does not grant.

use std::path::{Path, PathBuf};

use bollard::models::HostConfig;
use cagekit_core::host::mountinfo;
use cagekit_core::text::shown;
use cagekit_core::{Error, Files, Result, Sandbox};

use super::SUBSCRIPTION_KEYS;
use crate::errors::unavailable;
use crate::spec::Plan;

/// What Podman and its runtime mount in any container.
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
    SUBSCRIPTION_KEYS,
];

/// The runtime masks parts of the first two. A host in FIPS mode switches the image over in the third.
const USUAL_TREES: [&str; 3] = ["/proc", "/sys", "/etc/crypto-policies"];

/// A rootless Podman mounts a device instead, which [`refuse_mounts`] finds.
pub(crate) fn refuse_devices(kept: &HostConfig) -> Result<()> {
    let devices = kept.devices.iter().flatten();
    let added: Vec<PathBuf> =
        devices.map(|device| device.path_in_container.clone().unwrap_or_default().into()).collect();
    if added.is_empty() { Ok(()) } else { Err(refusal(&added)) }
}

/// Only the running container shows these: Podman leaves them out of what it reports.
pub(crate) async fn refuse_mounts(plan: &Plan, sandbox: &dyn Sandbox) -> Result<()> {
    let table = Files::new(sandbox).read("/proc/1/mountinfo").await?;
    let found: Vec<PathBuf> =
        mountinfo::parse(&table).into_iter().map(|mount| mount.mount_point).collect();
    let mut planned: Vec<&Path> = plan.binds.iter().map(|bind| &*bind.target).collect();
    planned.extend(plan.private.iter().map(|folder| &*folder.path));

    let is_expected = |path: &Path| {
        planned.contains(&path)
            || USUAL_MOUNTS.iter().any(|usual| path == Path::new(usual))
            || USUAL_TREES.iter().any(|tree| path.starts_with(tree))
            || plan.binds.iter().any(|bind| bind.writable && path.starts_with(&bind.target))
    };
    // The table has a parent before the mounts below it.
    let mut unexpected: Vec<PathBuf> = Vec::new();
    for path in &found {
        if !is_expected(path) && !unexpected.iter().any(|outer| path.starts_with(outer)) {
            unexpected.push(path.clone());
        }
    }
    // A target behind one of the image's links shows under another path.
    let displaced = planned.iter().filter(|&&target| !found.iter().any(|path| path == target));
    if unexpected.len() <= displaced.count() { Ok(()) } else { Err(refusal(&unexpected)) }
}

fn refusal(added: &[PathBuf]) -> Error {
    let paths: Vec<String> = added.iter().map(|path| shown(path)).collect();
    unavailable(
        format!(
            "Podman adds what the policy does not grant to the container: {}",
            paths.join(", ")
        ),
        "take it out of `volumes`, `mounts` or `devices` in containers.conf, or out of mounts.conf",
    )
}
