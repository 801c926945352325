//! Copies a file or a folder from the sandbox to the host.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::host::{Folder, PendingFile};
use cagekit_core::policy::{DownloadGuard, MountPurpose, ResolvedPolicy};
use cagekit_core::text::quoted;
use cagekit_core::{Error, FileKind, PackOptions, ReadOptions, Result};

use super::archive::{self, host_error};
use super::host_path::resolve_host_path;
use super::transfer::Transfer;
use super::unpacker::{Unpacker, allowed_mode, set_mode_and_time};

/// Downloads `path` to `destination`.
///
/// Returns the files that the guards left out, except those of which the host has an identical
/// copy. Their paths are relative to the downloaded folder.
pub(crate) async fn download(
    transfer: Transfer<'_>,
    path: &str,
    destination: &Path,
) -> Result<Vec<PathBuf>> {
    let options = pack_options(transfer, path)?;
    let policy_path = transfer.paths.policy_path(path)?;
    if transfer.sandbox.stat(path, true).await?.kind != FileKind::Directory {
        download_file(transfer, path, &policy_path, destination).await?;
        return Ok(Vec::new());
    }

    let policy = Arc::clone(transfer.policy);
    let destination = destination.to_owned();
    archive::read(transfer.sandbox, path, options, move |reader| {
        Unpacker::new(&policy, &destination, &policy_path)?.unpack(reader)
    })
    .await
}

/// Returns the options with which a folder is packed for a download. Fails if `path` is hidden.
pub(crate) fn pack_options(transfer: Transfer<'_>, path: &str) -> Result<PackOptions> {
    let policy_path = transfer.paths.policy_path(path)?;
    let hidden_paths = hidden_paths(transfer.policy);
    if hidden_paths.iter().any(|hidden| policy_path.starts_with(hidden)) {
        let cause = format!("{} is hidden, and the sandbox has only its cover", quoted(path));
        return Err(Error::policy_denied(cause, "use the host's own copy"));
    }

    let mut options = PackOptions::default();
    options.most_bytes = transfer.max_download_bytes;
    // The sandbox sees an empty cover at each hidden path, which must not replace the real file.
    options.skip = hidden_paths
        .iter()
        .filter_map(|hidden| hidden.strip_prefix(&policy_path).ok())
        .map(|relative| relative.to_string_lossy().into_owned())
        .collect();
    Ok(options)
}

/// The paths inside the sandbox that the policy's `hide` covers.
fn hidden_paths(policy: &ResolvedPolicy) -> Vec<&Path> {
    let covers = policy.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Hidden);
    covers.map(|cover| Path::new(&cover.target)).collect()
}

async fn download_file(
    transfer: Transfer<'_>,
    path: &str,
    policy_path: &Path,
    destination: &Path,
) -> Result<()> {
    let to_error = |error| host_error(destination, &error);
    let destination = std::path::absolute(destination).map_err(to_error)?;
    let (Some(parent), Some(name)) = (destination.parent(), destination.file_name()) else {
        return Err(to_error(rustix::io::Errno::ISDIR.into()));
    };
    // The new file would replace a symlink and not follow it. A planted symlink is refused all the
    // same, because a caller who names one has been misled.
    resolve_host_path(transfer.policy, "the destination", &destination)?;
    let parent = resolve_host_path(transfer.policy, "the destination", parent)?.real;
    let policy_folder = policy_path.parent().unwrap_or(policy_path);
    DownloadGuard::check_file(transfer.policy, &parent, name, policy_folder)?;

    let info = transfer.sandbox.stat(path, true).await?;
    let folder = Folder::create(&parent).map_err(to_error)?;
    let mode = allowed_mode(&folder, name, info.mode).map_err(to_error)?;
    let pending_file = PendingFile::new(folder).map_err(to_error)?;
    let mut file = tokio::fs::File::from_std(pending_file.file().try_clone().map_err(to_error)?);

    let mut options = ReadOptions::default();
    options.refuse_over = Some(transfer.max_download_bytes);
    transfer.sandbox.read_file(path, options, &mut file).await?;

    set_mode_and_time(&file.into_std().await, mode, info.modified).map_err(to_error)?;
    pending_file.publish(name).map_err(to_error)
}
