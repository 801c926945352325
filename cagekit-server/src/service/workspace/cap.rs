//! Keeps a persistent workspace within its size.
//!
//! The server counts the bytes of an upload as they arrive, and refuses one that would not fit. What
//! commands write can only be measured afterwards. When that is over the cap, the sandbox is paused, so
//! nothing is lost. Until files have been removed, every call that could write is refused.

use std::error::Error as StdError;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cagekit::policy::Size;
use cagekit::{Approver, Call, Decision, SandboxHandle, async_trait};
use tokio::sync::Notify;

use crate::service::failure::{Failure, FailureKind, Result};

const MIN_MEASURE_INTERVAL: Duration = Duration::from_millis(100);
/// After a measurement, the watch rests for this many times as long as that took.
const REST_FACTOR: u32 = 4;

/// The calls that cannot make the workspace larger.
const HARMLESS_CALLS: [&str; 13] = [
    "diff",
    "files.download",
    "files.list",
    "files.read",
    "files.remove",
    "files.search",
    "files.stat",
    "fork",
    "pause",
    "processes.kill",
    "processes.list",
    "processes.read",
    "snapshot",
];

const UPLOAD_CALLS: [&str; 2] = ["files.upload", "files.write"];

pub(in crate::service) struct WorkspaceCap {
    folder: Arc<OwnedFd>,
    max_bytes: u64,
    /// The sandbox that has the workspace. Its forks share its approver, but not the workspace.
    sandbox_id: OnceLock<String>,
    measured_bytes: AtomicU64,
    /// The bytes of the uploads that are under way, which may be in files that have no name yet.
    incoming_bytes: AtomicU64,
    /// Set while the workspace is over the cap and nothing runs in the sandbox.
    is_stopped: AtomicBool,
    /// Set when an upload is refused. Its client may remove files and try again before the watch has
    /// noticed, so the next upload starts with a measurement.
    has_refused_upload: AtomicBool,
    /// Tells the calls that are under way that the sandbox has been paused.
    stopped: Arc<Notify>,
    /// Held during a measurement, which may change the modes of folders for a moment.
    measure_lock: tokio::sync::Mutex<()>,
}

impl WorkspaceCap {
    pub(super) fn new(folder: &Path, max_bytes: u64) -> io::Result<Self> {
        Ok(Self {
            folder: Arc::new(open_handle(folder)?),
            max_bytes,
            sandbox_id: OnceLock::new(),
            measured_bytes: AtomicU64::new(0),
            incoming_bytes: AtomicU64::new(0),
            is_stopped: AtomicBool::new(false),
            has_refused_upload: AtomicBool::new(false),
            stopped: Arc::default(),
            measure_lock: tokio::sync::Mutex::default(),
        })
    }

    /// Measures the workspace before its sandbox starts. A sandbox may start on one that is over the
    /// cap, so that its client can remove files, but it may not bring any.
    pub(in crate::service) async fn check_start(&self, brings_files: bool) -> Result<()> {
        self.measure(true).await;
        if self.is_over() && brings_files {
            return Err(self.no_room());
        }
        Ok(())
    }

    /// Watches the workspace until its sandbox closes.
    pub(in crate::service) fn watch(self: Arc<Self>, sandbox: SandboxHandle) {
        self.sandbox_id.get_or_init(|| sandbox.id().to_owned());
        tokio::spawn(async move {
            while !sandbox.is_closed() {
                let began = Instant::now();
                self.check(&sandbox).await;
                tokio::time::sleep(MIN_MEASURE_INTERVAL.max(began.elapsed() * REST_FACTOR)).await;
            }
        });
    }

    async fn check(&self, sandbox: &SandboxHandle) {
        if self.is_stopped.load(Ordering::Acquire) {
            return;
        }
        // A folder that a command has locked can be entered only while no command runs.
        if !self.measure(false).await {
            let measure = pin!(async {
                self.measure(true).await;
            });
            if sandbox.as_sandbox().while_still(measure).await.is_err() {
                self.measured_bytes.store(u64::MAX, Ordering::Release);
            }
        }
        if !self.is_over() {
            return;
        }

        tracing::warn!(sandbox = sandbox.id(), "a persistent workspace is over its cap");
        if sandbox.pause().await.is_ok() {
            self.is_stopped.store(true, Ordering::Release);
            self.stopped.notify_waiters();
        } else {
            let _ = sandbox.close().await;
        }
    }

    /// Measures the workspace, and returns whether all of it could be seen. If it cannot be even while
    /// the sandbox is still, the workspace counts as over the cap.
    async fn measure(&self, is_still: bool) -> bool {
        let _measuring = self.measure_lock.lock().await;
        let folder = Arc::clone(&self.folder);
        let measuring = tokio::task::spawn_blocking(move || measure_folder(&folder, is_still));
        let bytes = measuring.await.ok().flatten();
        if bytes.is_some() || is_still {
            self.measured_bytes.store(bytes.unwrap_or(u64::MAX), Ordering::Release);
        }
        bytes.is_some()
    }

    /// Waits until the sandbox is paused for being over the cap, counting from this call.
    pub(in crate::service) fn overflow(&self) -> impl Future<Output = Failure> + use<> {
        let message = format!("the call was ended, because {}", self.why_paused());
        let stopped = Arc::clone(&self.stopped).notified_owned();
        async move {
            stopped.await;
            Failure::new(FailureKind::DiskFull, "WorkspaceFull", message)
        }
    }

    fn why_paused(&self) -> String {
        let max = Size::from_bytes(self.max_bytes);
        format!(
            "the persistent workspace is over its cap of {max}, so the sandbox is paused; remove \
             files with a file call, and resume it"
        )
    }

    fn is_over(&self) -> bool {
        self.measured_bytes.load(Ordering::Acquire) > self.max_bytes
    }

    fn no_room(&self) -> Failure {
        let max = Size::from_bytes(self.max_bytes);
        let message = format!("the persistent workspace may hold {max}; remove some files first");
        Failure::new(FailureKind::DiskFull, "WorkspaceFull", message)
    }
}

/// Opens a folder whatever its mode, which the previous sandbox may have changed.
#[cfg(target_os = "linux")]
fn open_handle(folder: &Path) -> io::Result<OwnedFd> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(folder, flags, Mode::empty())?)
}

/// Returns a folder's size, unless a part of it cannot be read.
#[cfg(target_os = "linux")]
fn measure_folder(folder: &OwnedFd, is_still: bool) -> Option<u64> {
    let size = cagekit_guest::disk::measure_folder(folder.as_fd(), is_still);
    (!size.has_gaps).then_some(size.bytes)
}

#[cfg(not(target_os = "linux"))]
fn open_handle(_: &Path) -> io::Result<OwnedFd> {
    Err(io::Error::other("the size of a persistent workspace can be watched only on Linux"))
}

#[cfg(not(target_os = "linux"))]
fn measure_folder(_: &OwnedFd, _: bool) -> Option<u64> {
    None
}

/// Refuses the calls that could write, while the workspace is over its cap.
pub(in crate::service) struct CapApprover(pub(in crate::service) Arc<WorkspaceCap>);

#[async_trait]
impl Approver for CapApprover {
    async fn approve(&self, call: &Call) -> Result<Decision, Box<dyn StdError + Send + Sync>> {
        let cap = &self.0;
        if cap.sandbox_id.get() != Some(&call.sandbox) || HARMLESS_CALLS.contains(&&*call.tool) {
            return Ok(Decision::Allowed);
        }
        if cap.is_stopped.load(Ordering::Acquire) {
            cap.measure(true).await;
        } else if UPLOAD_CALLS.contains(&&*call.tool)
            && cap.has_refused_upload.swap(false, Ordering::AcqRel)
        {
            cap.measure(false).await;
        }
        if cap.is_over() {
            return Ok(Decision::Denied { reason: cap.why_paused() });
        }
        cap.is_stopped.store(false, Ordering::Release);
        Ok(Decision::Allowed)
    }
}

/// Counts one upload against the cap.
pub(in crate::service) struct IncomingBytes {
    cap: Arc<WorkspaceCap>,
    /// The workspace's lowest size since the upload began. A higher one may include the upload's bytes.
    bytes_before: u64,
    bytes: u64,
}

impl IncomingBytes {
    pub(in crate::service) fn new(cap: Arc<WorkspaceCap>) -> Self {
        Self { bytes_before: cap.measured_bytes.load(Ordering::Acquire), cap, bytes: 0 }
    }

    pub(in crate::service) fn add(&mut self, bytes: u64) -> Result<()> {
        self.bytes += bytes;
        self.bytes_before = self.bytes_before.min(self.cap.measured_bytes.load(Ordering::Acquire));
        let incoming = self.cap.incoming_bytes.fetch_add(bytes, Ordering::AcqRel) + bytes;
        if self.bytes_before.saturating_add(incoming) > self.cap.max_bytes {
            self.cap.has_refused_upload.store(true, Ordering::Release);
            return Err(self.cap.no_room());
        }
        Ok(())
    }
}

impl Drop for IncomingBytes {
    fn drop(&mut self) {
        self.cap.incoming_bytes.fetch_sub(self.bytes, Ordering::AcqRel);
    }
}
