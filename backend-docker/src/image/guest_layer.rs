//! Adds a thin layer to an image, with the guest, the sandbox user's account, the mount points, and
//! the usual files of `/etc` and `/run`.
//!
//! The layer is made through the Engine API and shares no file with the host, so it works with a
//! remote daemon too.

use std::io::{self, Read};
use std::path::Path;
use std::pin::pin;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::{
    DownloadFromContainerOptionsBuilder, UploadToContainerOptionsBuilder,
};
use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::accounts;
use cagekit_guest::wire::RootIds;
use cagekit_image::cache_key;
use cagekit_link::usual_files::{
    self, APT_FOLDER, APT_WITH_ONE_ID, IMAGE_PROFILE_PATH, PROFILE, PROFILE_PATH, RESOLVER_SETTINGS,
};
use cagekit_link::{guest, layout};
use futures_util::StreamExt;
use tar::{EntryType, Header};

use crate::container::{self, Container};
use crate::daemon::Daemon;
use crate::errors::{request_failed, status};
use crate::image::{Image, cached};
use crate::spec::identity::User;
use crate::spec::path_text;
use crate::spec::private_folders::PrivateFolder;

pub(crate) const GUEST_PATH: &str = "/.cagekit-guest";

/// The folders that get a tmpfs, with their modes. The runtime gives a tmpfs the mode of the folder
/// that it covers, so the mode has to be right in the image.
const MOUNT_POINTS: [(&str, u32); 3] =
    [("/tmp", 0o1777), ("/var/tmp", 0o1777), (layout::HOME, 0o700)];

/// The files that are merged with the image's own, instead of replacing them.
const ACCOUNT_FILES: [&str; 2] = ["/etc/passwd", "/etc/group"];
const MAX_ACCOUNT_BYTES: usize = 4 << 20;

/// What is added to an image, besides the guest.
#[derive(Debug, Default)]
pub(crate) struct Layer {
    files: Vec<(&'static str, String)>,
    /// Folders that belong to root, with their modes.
    folders: Vec<(String, u32)>,
    /// Folders that replace the image's with an empty one, with their modes. A volume starts as a
    /// copy of such a folder, which is the only way to give it an owner.
    emptied_folders: Vec<(String, u32)>,
    /// The user id and the group id of the emptied folders.
    owner: (u32, u32),
    /// Symlinks, with their targets.
    links: Vec<(&'static str, String)>,
    /// The name of the sandbox's user.
    account: &'static str,
    /// Whether the image's accounts stay as they are, so that root can change them.
    keeps_accounts: bool,
}

impl Layer {
    pub(crate) fn for_ordinary_user(
        daemon: &Daemon,
        policy: &ResolvedPolicy,
        user: &User,
        volumes: &[String],
        private: &[PrivateFolder],
    ) -> Self {
        let identity_files = layout::identity_files_for(policy, user.uid, user.gid);
        let mut layer = Self::new(daemon, policy, identity_files);
        layer.files.push((PROFILE_PATH, PROFILE.to_owned()));
        for (path, mode) in MOUNT_POINTS {
            if !policy.workspace_links().contains(&path) {
                layer.folders.push((path.to_owned(), mode));
            }
        }
        layer.folders.push((policy.workdir.clone(), 0o755));
        layer.owner = (user.uid, user.gid);
        for folder in private.iter().filter(|folder| folder.is_volume()) {
            layer.emptied_folders.push((path_text(&folder.path), folder.mode));
        }

        let mut mount_points = vec![Path::new(&policy.workdir)];
        mount_points.extend(policy.mounts.iter().map(|mount| Path::new(&mount.target)));
        mount_points.extend(volumes.iter().map(Path::new));
        for (path, target) in usual_files::run_links(&mount_points) {
            // The links in `/var` are left to the image.
            if path.starts_with("/run/") {
                layer.links.push((path, target.to_owned()));
            }
        }
        layer
    }

    /// Root's layer has no folders, because the guest makes those that the image lacks.
    pub(crate) fn for_root(daemon: &Daemon, policy: &ResolvedPolicy, ids: RootIds) -> Self {
        let mut layer = Self::new(daemon, policy, layout::identity_files_of_root());
        layer.keeps_accounts = true;
        if ids == RootIds::One {
            layer.files.push((APT_WITH_ONE_ID.0, APT_WITH_ONE_ID.1.to_owned()));
        }
        layer
    }

    /// Of the identity `files`, `hostname` is left to the daemon, and `nsswitch.conf` to the image,
    /// whose own version suits its libc.
    fn new(
        daemon: &Daemon,
        policy: &ResolvedPolicy,
        mut files: Vec<(&'static str, String)>,
    ) -> Self {
        // Docker writes `hosts` and `resolv.conf` itself. Podman would copy the host's.
        if daemon.is_podman {
            files.retain(|(path, _)| ACCOUNT_FILES.contains(path) || *path == "/etc/hosts");
            files.push((RESOLVER_SETTINGS.0, RESOLVER_SETTINGS.1.to_owned()));
        } else {
            files.retain(|(path, _)| ACCOUNT_FILES.contains(path));
        }

        let mut layer = Self { files, account: policy.account, ..Self::default() };
        for link in policy.workspace_links() {
            layer.links.push((link, policy.workdir.clone()));
        }
        layer
    }

    /// Returns the id of an image that is `base` plus this layer, from the cache if possible.
    pub(crate) async fn add_to(self, daemon: &Daemon, base: &Image) -> Result<String> {
        let recipe = format!("{} {self:?}", env!("CARGO_PKG_VERSION"));
        let tag = format!("guest-{}", cache_key(&[&base.id, guest::hash(), GUEST_PATH, &recipe]));
        cached::find_or_make(daemon, &tag, false, self.add_and_tag(daemon, base, &tag)).await
    }

    async fn add_and_tag(self, daemon: &Daemon, base: &Image, tag: &str) -> Result<()> {
        let mut body = container::base_config(&base.id, &[GUEST_PATH]);
        // Use root, because the user that the image names may not exist.
        body.user = Some("0:0".to_owned());
        // Docker would put a part of the upload into a volume, which a commit leaves out. A tmpfs
        // takes the volume's place, and is not mounted until a container starts.
        if !daemon.is_podman {
            let tmpfs = self.emptied_folders.iter().map(|(path, _)| (path.clone(), String::new()));
            body.host_config.get_or_insert_default().tmpfs = Some(tmpfs.collect());
        }

        let to_error = request_failed("adding the guest to the image");
        let container = Container::create(daemon, body).await.map_err(&to_error)?;
        let committed = self.upload_and_commit(&container, tag).await;
        container.remove_and_return(committed).await.map_err(to_error)
    }

    async fn upload_and_commit(mut self, container: &Container, tag: &str) -> Result<(), ApiError> {
        for (path, ours) in std::mem::take(&mut self.files) {
            self.fit_to_image(container, path, ours).await?;
        }
        let options = UploadToContainerOptionsBuilder::new().path("/").build();
        let body = bollard::body_full(self.archive()?.into());
        container.api.upload_to_container(&container.name, Some(options), body).await?;
        container.commit(tag).await
    }

    /// Adds one of cagekit's files in the form that suits the container's image, if any does.
    async fn fit_to_image(
        &mut self,
        container: &Container,
        path: &'static str,
        mut ours: String,
    ) -> Result<(), ApiError> {
        if ACCOUNT_FILES.contains(&path) && self.keeps_accounts {
            if exists(container, path).await? {
                return Ok(());
            }
        } else if ACCOUNT_FILES.contains(&path) {
            ours = accounts::merge(self.account, &ours, &download(container, path).await?);
        } else if path == PROFILE_PATH {
            let image_profile = download(container, path).await?;
            // An image that was saved from a sandbox's has both profiles already.
            if image_profile.is_empty() || image_profile.contains(IMAGE_PROFILE_PATH) {
                return Ok(());
            }
            self.files.push((IMAGE_PROFILE_PATH, image_profile));
        } else if path.starts_with(APT_FOLDER) && !exists(container, APT_FOLDER).await? {
            return Ok(());
        }
        self.files.push((path, ours));
        Ok(())
    }

    /// The guest and this layer's contents, as a tar archive.
    pub(crate) fn archive(&self) -> io::Result<Vec<u8>> {
        const ROOT: (u32, u32) = (0, 0);

        let mut archive = tar::Builder::new(Vec::new());
        let mut add = |path: &str, mut header: Header, content: &[u8]| {
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path.trim_start_matches('/'), content)
        };

        add(GUEST_PATH, header(EntryType::Regular, 0o555, ROOT), guest::BYTES)?;
        for (path, text) in &self.files {
            add(path, header(EntryType::Regular, 0o644, ROOT), text.as_bytes())?;
        }
        for (path, mode) in &self.folders {
            add(path, header(EntryType::Directory, *mode, ROOT), &[])?;
        }
        for (path, mode) in &self.emptied_folders {
            // The file makes the daemon remove the image's folder, with its content.
            add(path, header(EntryType::Regular, 0o600, ROOT), &[])?;
            add(path, header(EntryType::Directory, *mode, self.owner), &[])?;
        }
        for (path, target) in &self.links {
            let mut header = header(EntryType::Symlink, 0o777, ROOT);
            archive.append_link(&mut header, path.trim_start_matches('/'), target)?;
        }
        archive.into_inner()
    }
}

/// Reads a file from the container. The result is empty if the path is missing or is not a regular
/// file, or if the file is well over [`MAX_ACCOUNT_BYTES`]. One just over is cut to that size.
async fn download(container: &Container, path: &str) -> Result<String, ApiError> {
    let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
    let mut chunks = pin!(container.api.download_from_container(&container.name, Some(options)));
    let mut archive = Vec::new();
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(_) if archive.len() > MAX_ACCOUNT_BYTES => return Ok(String::new()),
            Ok(chunk) => archive.extend_from_slice(&chunk),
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

async fn exists(container: &Container, path: &str) -> Result<bool, ApiError> {
    let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
    let mut chunks = pin!(container.api.download_from_container(&container.name, Some(options)));
    match chunks.next().await {
        Some(Err(error)) if status(&error) == Some(404) => Ok(false),
        Some(Err(error)) => Err(error),
        _ => Ok(true),
    }
}

/// The header of an empty entry.
fn header(kind: EntryType, mode: u32, (uid, gid): (u32, u32)) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(uid.into());
    header.set_gid(gid.into());
    header.set_size(0);
    header
}
