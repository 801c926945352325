//! Exports an image's files to a folder in the caller's cache, for backends that use no daemon.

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
use crate::errors::{request_failed, sanitise, unavailable};
use crate::image::cache_lock::CacheLock;
use crate::image::{self, untar};
use crate::{Docker, cache_key};

/// The start of the name of a folder in the cache that is still being written or deleted.
pub(crate) const STAGING_PREFIX: &str = "draft-";

/// Progress is reported each time that this many more bytes have been downloaded.
const PROGRESS_STEP_BYTES: u64 = 32 << 20;

/// How many chunks the download may be ahead of the thread that writes the files.
const MAX_QUEUED_CHUNKS: usize = 16;

const EXPORTING: &str = "exporting the image";

/// What an image's name and build script last resolved to: the name of the unpacked folder, and the
/// image's environment. It is stored as JSON, so that the folder can be found without a daemon.
type CacheRecord = (String, BTreeMap<String, String>);

/// Returns the folder with the files of the policy's image, and unpacks the image first if
/// necessary.
pub(crate) async fn unpack(backend: &Docker, policy: &ResolvedPolicy) -> Result<UnpackedImage> {
    let cache = cache_folder().map_err(disk_error)?;
    policy.refuse_if_writable("the cache of images", &cache)?;
    let name = image::name(policy);
    let script = policy.build_script.as_deref();
    let key_parts: Vec<&str> = [name].into_iter().chain(script).collect();
    let record_path = cache.join(format!("{}.json", cache_key(&key_parts)));

    let must_rebuild = policy.rebuild && script.is_some();
    let daemon = match Daemon::connect(policy).await {
        Ok(daemon) => daemon,
        Err(error @ Error::BackendUnavailable { .. }) if !must_rebuild => {
            return find_by_record(&cache, &record_path).ok_or(error);
        }
        Err(error) => return Err(error),
    };
    sweep::sweep_if_due(&daemon).await;

    let image = image::prepare(backend, &daemon, policy).await?;
    let key = cache_key(&[&image.id]);
    let root = cache.join(&key);
    if !root.is_dir() {
        let _lock = CacheLock::acquire(&format!("unpack-{key}")).await;
        // Another process may have unpacked the image while this one waited for the lock.
        if !root.is_dir() {
            backend.report_progress(&Progress::new(Phase::Unpack, format!("unpacking {name}")));
            let body = container::base_config(&image.id, &["/never-started"]);
            let container =
                Container::create(&daemon, body).await.map_err(request_failed(EXPORTING))?;
            let exported = export(backend, &container, &cache, &root).await;
            container.remove_and_return(exported).await?;
        }
    }

    write_record(&cache, &record_path, &(key, image.env.clone())).map_err(disk_error)?;
    Ok(UnpackedImage { root, env: image.env })
}

/// The real path of the folder of unpacked images, which is created if it is missing.
pub(crate) fn cache_folder() -> io::Result<PathBuf> {
    let folder = cagekit_link::cache::folder()?.join("images");
    fs::create_dir_all(&folder)?;
    folder.canonicalize()
}

fn find_by_record(cache: &Path, record_path: &Path) -> Option<UnpackedImage> {
    let (key, env): CacheRecord = serde_json::from_slice(&fs::read(record_path).ok()?).ok()?;
    let root = cache.join(Path::new(&key).file_name()?);
    root.is_dir().then_some(UnpackedImage { root, env })
}

/// Replaces the record at `path` atomically, unless it already has this content.
fn write_record(cache: &Path, path: &Path, record: &CacheRecord) -> io::Result<()> {
    let text = serde_json::to_vec(record)?;
    if fs::read(path).is_ok_and(|existing| existing == text) {
        return Ok(());
    }
    let temporary = tempfile::NamedTempFile::new_in(cache)?;
    fs::write(&temporary, text)?;
    Ok(temporary.into_temp_path().persist(path)?)
}

/// Downloads the container's files, and unpacks them at `root` on a blocking thread.
async fn export(backend: &Docker, container: &Container, cache: &Path, root: &Path) -> Result<()> {
    let (sender, chunks) = mpsc::channel(MAX_QUEUED_CHUNKS);
    let cache = cache.to_owned();
    let root = root.to_owned();
    let writer = tokio::task::spawn_blocking(move || {
        let staging = staging_folder(&cache)?;
        let mut archive = ArchiveReader { chunks, unread: Bytes::new(), is_complete: false };
        untar::untar(&mut archive, &staging.path().join("root"))?;
        // Read on to the end marker, which shows that the download was complete.
        io::copy(&mut archive, &mut io::sink())?;
        publish(&staging.path().join("root"), &root)
    });

    let download = async move {
        let mut chunks = pin!(container.api.export_container(&container.name));
        let mut total_bytes = 0;
        while let Some(chunk) = chunks.next().await.transpose()? {
            let previous_total = total_bytes;
            total_bytes += chunk.len() as u64;
            if total_bytes / PROGRESS_STEP_BYTES > previous_total / PROGRESS_STEP_BYTES {
                let message = format!("{} MiB", total_bytes >> 20);
                backend.report_progress(&Progress::new(Phase::Unpack, message));
            }
            if sender.send(Some(chunk)).await.is_err() {
                break;
            }
        }
        // Sending fails only if the writer has stopped, and then the writer reports the error.
        let _ = sender.send(None).await;
        Ok(())
    };

    let downloaded = download.await;
    let written = writer.await;
    downloaded.map_err(request_failed(EXPORTING))?;
    written.map_err(io::Error::from).flatten().map_err(disk_error)
}

/// Creates a temporary folder in the cache, after removing those that dead processes left behind.
pub(crate) fn staging_folder(cache: &Path) -> io::Result<TempDir> {
    let owner = Owner::current().ok();
    for entry in fs::read_dir(cache)?.flatten() {
        if owner.is_some_and(|owner| owner.has_outlived_maker(&entry.file_name(), STAGING_PREFIX)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    let owner = owner.map(|owner| owner.to_string()).unwrap_or_default();
    TempDir::with_prefix_in(format!("{STAGING_PREFIX}{owner}-"), cache)
}

/// Moves a fully unpacked image to its final path.
fn publish(staged: &Path, root: &Path) -> io::Result<()> {
    // Flush before renaming, so that after a power cut the folder never exists without its files.
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(fs::File::open(staged)?)?;
    match fs::rename(staged, root) {
        // Another process has already published the same files.
        Err(_) if root.is_dir() => Ok(()),
        renamed => renamed,
    }
}

/// Reads the archive from a channel as it arrives. A `None` in the channel marks the true end,
/// because the tar reader cannot tell when an archive was cut short.
struct ArchiveReader {
    chunks: mpsc::Receiver<Option<Bytes>>,
    unread: Bytes,
    is_complete: bool,
}

impl io::Read for ArchiveReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && !self.is_complete {
            match self.chunks.blocking_recv().ok_or(io::ErrorKind::UnexpectedEof)? {
                Some(chunk) => self.unread = chunk,
                None => self.is_complete = true,
            }
        }
        let count = self.unread.len().min(buffer.len());
        buffer[..count].copy_from_slice(&self.unread.split_to(count));
        Ok(count)
    }
}

fn disk_error(error: io::Error) -> Error {
    unavailable(
        format!("unpacking the image failed: {}", sanitise(&error.to_string())),
        "make room in the cache folder, or point XDG_CACHE_HOME at another",
    )
}
