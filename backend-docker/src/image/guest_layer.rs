//! The thin layer over an image: the guest, the user's name, and the mount points.
//!
//! It is made through the Engine API and shares no file with the host, so a remote daemon works.

use std::io::{self, Read};
use std::pin::pin;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::{
    DownloadFromContainerOptionsBuilder, UploadToContainerOptionsBuilder,
};
use cagekit_core::Result;
use cagekit_link::{guest, layout};
use futures_util::StreamExt;
use tar::{EntryType, Header};

use crate::container::{self, Container};
use crate::daemon::Daemon;
use crate::errors::{failed, status};
use crate::image::cache_lock::Turn;
use crate::spec::identity::User;
use crate::{cache_key, image};

pub(crate) const GUEST: &str = "/.cagekit-guest";

/// The runtime gives a tmpfs the mode of the folder that it covers.
const MOUNT_POINTS: [(&str, u32); 4] =
    [("/tmp", 0o1777), ("/var/tmp", 0o1777), (layout::HOME, 0o700), (layout::WORKSPACE, 0o755)];

/// These are merged with the image's.
const ACCOUNT_FILES: [&str; 2] = ["/etc/passwd", "/etc/group"];
const MAX_ACCOUNT_BYTES: usize = 4 << 20;

/// The id of `base` with the layer on it.
pub(crate) async fn over(daemon: &Daemon, base: &str, user: &User) -> Result<String> {
    let files = etc_files(daemon, user);
    let recipe = format!("{} {files:?} {MOUNT_POINTS:?}", env!("CARGO_PKG_VERSION"));
    let tag = format!("guest-{}", cache_key(&[base, guest::hash(), GUEST, &recipe]));
    if let Some(id) = image::cached(daemon, &tag).await? {
        return Ok(id);
    }
    let _turn = Turn::take(&tag).await;
    if let Some(id) = image::cached(daemon, &tag).await? {
        return Ok(id);
    }
    let failed = failed("adding the guest to the image");
    let mut body = container::running(base, &[GUEST]);
    // The image's own user need not exist.
    body.user = Some("0:0".to_owned());
    let container = Container::create(daemon, body).await.map_err(&failed)?;
    container.finish(make(&container, files, &tag).await).await.map_err(failed)
}

/// The daemon writes the host's name itself, and the image's `nsswitch.conf` suits its libc.
fn etc_files(daemon: &Daemon, user: &User) -> Vec<(&'static str, String)> {
    let mut files = layout::identity_files(user.uid, user.gid);
    // Docker writes the files for name lookup too. Podman would copy the host's.
    if daemon.is_podman {
        files.retain(|(path, _)| ACCOUNT_FILES.contains(path) || *path == "/etc/hosts");
        files.push(("/etc/resolv.conf", "nameserver 127.0.0.1\n".to_owned()));
    } else {
        files.retain(|(path, _)| ACCOUNT_FILES.contains(path));
    }
    files
}

async fn make(
    container: &Container,
    mut files: Vec<(&str, String)>,
    tag: &str,
) -> Result<String, ApiError> {
    for (path, ours) in &mut files {
        if ACCOUNT_FILES.contains(path) {
            *ours = merged(ours, &download(container, path).await?);
        }
    }
    let to_root = UploadToContainerOptionsBuilder::new().path("/").build();
    let body = bollard::body_full(archive(&files)?.into());
    container.api.upload_to_container(&container.name, Some(to_root), body).await?;
    container.commit(tag).await
}

/// The sandbox's user comes first, so that its id has that name whoever else has the id. The
/// image's accounts stay, since its programs may look them up.
fn merged(ours: &str, theirs: &str) -> String {
    let is_agent = |line: &&str| line.split(':').next() == Some(layout::USER);
    let others = if theirs.trim().is_empty() { ours } else { theirs };
    let lines = ours.lines().filter(is_agent).chain(others.lines().filter(|line| !is_agent(line)));
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// The text of a file. It is empty if the image has something else there, or nothing.
async fn download(container: &Container, path: &str) -> Result<String, ApiError> {
    let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
    let mut pieces = pin!(container.api.download_from_container(&container.name, Some(options)));
    let mut archive = Vec::new();
    while let Some(piece) = pieces.next().await {
        match piece {
            Ok(_) if archive.len() > MAX_ACCOUNT_BYTES => return Ok(String::new()),
            Ok(piece) => archive.extend_from_slice(&piece),
            Err(error) if status(&error) == Some(404) => return Ok(String::new()),
            Err(error) => return Err(error),
        }
    }
    let mut text = Vec::new();
    if let Some(entry) = tar::Archive::new(&*archive).entries()?.next() {
        entry?.take(MAX_ACCOUNT_BYTES as u64).read_to_end(&mut text)?;
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn archive(files: &[(&str, String)]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |path: &str, kind, mode, content: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path.trim_start_matches('/'), content)
    };
    add(GUEST, EntryType::Regular, 0o555, guest::BYTES)?;
    for (path, text) in files {
        add(path, EntryType::Regular, 0o644, text.as_bytes())?;
    }
    for (path, mode) in MOUNT_POINTS {
        add(path, EntryType::Directory, mode, &[])?;
    }
    archive.into_inner()
}
