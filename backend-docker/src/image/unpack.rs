//! Exports an image to a folder in the caller's cache, once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::{fs, io};

use bytes::Bytes;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Phase, Progress, Result};
use cagekit_link::Owner;
use cagekit_link::image::UnpackedImage;
use futures_util::StreamExt;
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::container::{self, Container, sweep};
use crate::daemon::Daemon;
use crate::errors::{failed, tame, unavailable};
use crate::image::cache_lock::Turn;
use crate::image::{self, untar};
use crate::{Docker, cache_key};

pub(crate) const DRAFT: &str = "draft-";
const REPORT_BYTES: u64 = 32 << 20;

/// Which folder a name and a script came to last, and the image's variables.
type Note = (String, BTreeMap<String, String>);

pub(crate) async fn unpack(backend: &Docker, policy: &ResolvedPolicy) -> Result<UnpackedImage> {
    let cache = cache().map_err(disk_error)?;
    policy.refuse_if_writable("the cache of images", &cache)?;
    let (name, script) = (image::name(policy), policy.build_script.as_deref());
    let asked = Vec::from_iter([name].into_iter().chain(script));
    let note = cache.join(format!("{}.json", cache_key(&asked)));
    let daemon = match Daemon::reach(policy).await {
        Ok(daemon) => daemon,
        Err(error @ Error::BackendUnavailable { .. }) if !(policy.rebuild && script.is_some()) => {
            return recall(&cache, &note).ok_or(error);
        }
        Err(error) => return Err(error),
    };
    sweep::sweep_if_due(&daemon).await;
    let image = image::prepare(backend, &daemon, policy).await?;
    let key = cache_key(&[&image.id]);
    let root = cache.join(&key);
    if !root.is_dir() {
        let _turn = Turn::take(&format!("unpack-{key}")).await;
        if !root.is_dir() {
            backend.tell(&Progress::new(Phase::Unpack, format!("unpacking {name}")));
            let body = container::running(&image.id, &["/never-started"]);
            let container = Container::create(&daemon, body).await.map_err(failed(EXPORTING))?;
            container.finish(export(backend, &container, &cache, &root).await).await?;
        }
    }
    remember(&cache, &note, &(key, image.env.clone())).map_err(disk_error)?;
    Ok(UnpackedImage { root, env: image.env })
}

const EXPORTING: &str = "exporting the image";

pub(crate) fn cache() -> io::Result<PathBuf> {
    let folder = cagekit_link::cache::folder()?.join("images");
    fs::create_dir_all(&folder)?;
    folder.canonicalize()
}

fn recall(cache: &Path, note: &Path) -> Option<UnpackedImage> {
    let (key, env): Note = serde_json::from_slice(&fs::read(note).ok()?).ok()?;
    let root = cache.join(Path::new(&key).file_name()?);
    root.is_dir().then_some(UnpackedImage { root, env })
}

fn remember(cache: &Path, path: &Path, note: &Note) -> io::Result<()> {
    let text = serde_json::to_vec(note)?;
    if fs::read(path).is_ok_and(|found| found == text) {
        return Ok(());
    }
    let draft = tempfile::NamedTempFile::new_in(cache)?;
    fs::write(&draft, text)?;
    Ok(draft.into_temp_path().persist(path)?)
}

async fn export(backend: &Docker, container: &Container, cache: &Path, root: &Path) -> Result<()> {
    let (sender, pieces) = mpsc::channel(16);
    let (cache, root) = (cache.to_owned(), root.to_owned());
    let writer = tokio::task::spawn_blocking(move || {
        let draft = draft(&cache)?;
        let mut archive = Download { pieces, unread: Bytes::new(), is_whole: false };
        untar::untar(&mut archive, &draft.path().join("root"))?;
        io::copy(&mut archive, &mut io::sink())?;
        publish(&draft.path().join("root"), &root)
    });
    let download = async move {
        let mut pieces = pin!(container.api.export_container(&container.name));
        let mut done = 0;
        while let Some(piece) = pieces.next().await.transpose()? {
            let before = done;
            done += piece.len() as u64;
            if done / REPORT_BYTES > before / REPORT_BYTES {
                backend.tell(&Progress::new(Phase::Unpack, format!("{} MiB", done >> 20)));
            }
            if sender.send(Some(piece)).await.is_err() {
                break;
            }
        }
        // If the writer has gone, it has the error.
        let _ = sender.send(None).await;
        Ok(())
    };
    let (downloaded, written) = (download.await, writer.await);
    downloaded.map_err(failed(EXPORTING))?;
    written.map_err(io::Error::from).flatten().map_err(disk_error)
}

/// A folder to work in. Those that dead processes left are removed first.
pub(crate) fn draft(cache: &Path) -> io::Result<TempDir> {
    let us = Owner::current().ok();
    for entry in fs::read_dir(cache)?.flatten() {
        if us.is_some_and(|us| us.has_outlived_maker(&entry.file_name(), DRAFT)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let owner = us.map(|us| us.to_string()).unwrap_or_default();
    TempDir::with_prefix_in(format!("{DRAFT}{owner}-"), cache)
}

fn publish(draft: &Path, root: &Path) -> io::Result<()> {
    // After a power cut, the name must not be there without the files.
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(fs::File::open(draft)?)?;
    match fs::rename(draft, root) {
        // Another process was first, with the same files.
        Err(_) if root.is_dir() => Ok(()),
        renamed => renamed,
    }
}

/// The archive as it arrives. `None` marks its end, since tar cannot tell when one was cut short.
struct Download {
    pieces: mpsc::Receiver<Option<Bytes>>,
    unread: Bytes,
    is_whole: bool,
}

impl io::Read for Download {
    fn read(&mut self, space: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && !self.is_whole {
            match self.pieces.blocking_recv().ok_or(io::ErrorKind::UnexpectedEof)? {
                Some(piece) => self.unread = piece,
                None => self.is_whole = true,
            }
        }
        let count = self.unread.len().min(space.len());
        space[..count].copy_from_slice(&self.unread.split_to(count));
        Ok(count)
    }
}

fn disk_error(error: io::Error) -> Error {
    unavailable(
        format!("unpacking the image failed: {}", tame(&error.to_string())),
        "make room in the cache folder, or point XDG_CACHE_HOME at another",
    )
}
