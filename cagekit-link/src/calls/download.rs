//! Copies a file or a folder of the sandbox's to the host.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::host::{Draft, Folder};
use cagekit_core::policy::{DownloadGuard, MountPurpose, ResolvedPolicy};
use cagekit_core::text::quoted;
use cagekit_core::{Error, FileKind, PackOptions, ReadOptions, Result, Sandbox};

use crate::archive::{self, host_error};
use crate::calls::sandbox::LinkedSandbox;
use crate::calls::host_path::follow;
use crate::calls::unpacker::{Unpacker, allowed_mode, set_facts};

/// Returns the files that the guards left out and that the host does not have just so, by their
/// paths from the top of the folder.
pub(crate) async fn download(
    sandbox: &LinkedSandbox,
    path: &str,
    destination: &Path,
) -> Result<Vec<PathBuf>> {
    let inside = sandbox.link.paths.usual(path)?;
    let covers = covers(&sandbox.policy);
    if covers.iter().any(|cover| inside.starts_with(cover)) {
        let cause = format!("{} is hidden, and the sandbox has only its cover", quoted(path));
        return Err(Error::policy_denied(cause, "use the host's own copy"));
    }
    if sandbox.stat(path, true).await?.kind != FileKind::Directory {
        return download_file(sandbox, path, &inside, destination).await.map(|()| Vec::new());
    }
    let mut options = PackOptions::default();
    options.most_bytes = sandbox.most_download;
    // An empty cover must not take the place of the real file.
    let below = covers.iter().filter_map(|cover| cover.strip_prefix(&inside).ok());
    options.skip = below.map(|cover| cover.to_string_lossy().into_owned()).collect();
    let (policy, destination) = (Arc::clone(&sandbox.policy), destination.to_owned());
    let unpack =
        move |reader: &mut _| Unpacker::new(&policy, &destination, &inside)?.unpack(reader);
    archive::read(sandbox, path, options, unpack).await
}

fn covers(policy: &ResolvedPolicy) -> Vec<&Path> {
    let covers = policy.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Hidden);
    covers.map(|cover| Path::new(&cover.target)).collect()
}

async fn download_file(
    sandbox: &LinkedSandbox,
    path: &str,
    inside: &Path,
    destination: &Path,
) -> Result<()> {
    let failed = |error| host_error(destination, &error);
    let destination = std::path::absolute(destination).map_err(failed)?;
    let (Some(parent), Some(name)) = (destination.parent(), destination.file_name()) else {
        return Err(failed(rustix::io::Errno::ISDIR.into()));
    };
    // The file takes a link's place, but a caller who names a planted link has been misled.
    follow(&sandbox.policy, "the destination", &destination)?;
    let parent = follow(&sandbox.policy, "the destination", parent)?.real;
    DownloadGuard::check_file(&sandbox.policy, &parent, name, inside.parent().unwrap_or(inside))?;

    let found = sandbox.stat(path, true).await?;
    let folder = Folder::create(&parent).map_err(failed)?;
    let mode = allowed_mode(&folder, name, found.mode).map_err(failed)?;
    let draft = Draft::new(folder).map_err(failed)?;
    let mut file = tokio::fs::File::from_std(draft.file().try_clone().map_err(failed)?);
    let mut options = ReadOptions::default();
    options.refuse_over = Some(sandbox.most_download);
    sandbox.read_file(path, options, &mut file).await?;
    set_facts(&file.into_std().await, mode, found.modified).map_err(failed)?;
    draft.publish(name).map_err(failed)
}
