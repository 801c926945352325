//! Removes abandoned containers, and cached images that no sandbox uses.

use std::collections::HashMap;
use std::fs;

use bollard::query_parameters::{ListImagesOptionsBuilder, RemoveImageOptions};
use cagekit_core::host::WritableGrants;
use cagekit_core::host::mountinfo::{self, MountEntry};
use cagekit_core::{Error, Result};

use crate::container::sweep;
use crate::daemon::Daemon;
use crate::errors::{failed, read_if_there, status, unavailable};
use crate::image::{CACHE, unpack};

/// Gives a few words on each thing that it removed. With no daemon there is less to remove.
pub async fn prune(docker_host: Option<&str>) -> Result<Vec<String>> {
    let mut removed = unpacked_images();
    let daemon = match Daemon::at(docker_host, &WritableGrants::of_earlier_sandboxes()).await {
        Err(Error::BackendUnavailable { .. }) if docker_host.is_none() => return Ok(removed),
        reached => reached?,
    };
    let swept = sweep::sweep(&daemon).await.map_err(|why| unavailable(why, "try again"))?;
    removed.extend(swept.iter().map(|id| format!("the container {id:.12}")));

    let filters = HashMap::from([("reference", vec![CACHE])]);
    let options = ListImagesOptionsBuilder::new().filters(&filters).build();
    let images = daemon.api.list_images(Some(options)).await.map_err(failed("listing images"))?;
    let tags = images.into_iter().flat_map(|image| image.repo_tags);
    let mut tags = Vec::from_iter(tags.filter(|tag| is_cached_image(tag)));
    // A guest's layer lies over a build, so it goes first.
    tags.sort_by_key(|tag| !tag.contains(":guest-"));
    for tag in tags {
        match daemon.api.remove_image(&tag, None::<RemoveImageOptions>, None).await {
            Ok(_) => removed.push(format!("the image {tag}")),
            // It has gone, or a container uses it.
            Err(error) if matches!(status(&error), Some(404 | 409)) => {}
            Err(error) => return Err(failed("removing an image")(error)),
        }
    }
    Ok(removed)
}

/// Podman gives names in full.
fn is_cached_image(tag: &str) -> bool {
    let short = tag.strip_prefix("docker.io/library/").or_else(|| tag.strip_prefix("localhost/"));
    short.unwrap_or(tag).starts_with(&format!("{CACHE}:"))
}

/// Whether a mount shows a part of the folder with this name, as a bind or as an overlay's layer.
fn uses(mount: &MountEntry, name: &str) -> bool {
    mount.root.iter().any(|part| part == name)
        || mount.super_options.iter().any(|option| option.contains(name))
}

/// One that is in use is mounted in some process's namespace.
fn unpacked_images() -> Vec<String> {
    let Ok(cache) = unpack::cache() else { return Vec::new() };
    let folders = cache.read_dir().into_iter().flatten().flatten();
    let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    let mut unused = Vec::from_iter(names.filter(|name| !name.starts_with(unpack::DRAFT)));
    let Ok(processes) = fs::read_dir("/proc") else { return Vec::new() };
    for process in processes.flatten() {
        let Ok(table) = read_if_there(&process.path().join("mountinfo")) else {
            return Vec::new();
        };
        for mount in mountinfo::parse(&table) {
            unused.retain(|name| !uses(&mount, name));
        }
    }
    // Moved into a draft first, so that no half of one is ever taken for the whole.
    let Ok(draft) = unpack::draft(&cache) else { return Vec::new() };
    unused.retain(|name| fs::rename(cache.join(name), draft.path().join(name)).is_ok());
    unused.iter().map(|name| format!("the unpacked image {name}")).collect()
}
