//! Makes the embedded guest something that can be executed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cagekit_core::host::WritableGrants;
use cagekit_core::sync::{PerProcess, lock};
use cagekit_link::guest;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;

/// The guest as a sealed file in memory where the system allows that, so nothing is written to disk
/// and nothing can alter its bytes. All sandboxes share it, and so its pages.
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    file: File,
    changed_at: (i64, i64),
}

impl Executable {
    pub(crate) fn get() -> io::Result<Arc<Self>> {
        static SHARED: PerProcess<Mutex<Option<Arc<Executable>>>> = PerProcess::new();
        let mut shared = lock(SHARED.get());
        if let Some(executable) = shared.clone().filter(|executable| !executable.was_touched()) {
            return Ok(executable);
        }
        let (path, file) = match in_memory() {
            Ok(file) => (format!("/proc/self/fd/{}", file.as_raw_fd()).into(), file),
            // `vm.memfd_noexec=2` forbids it.
            Err(_) => in_cache()?,
        };
        let executable = Arc::new(Self { changed_at: changed_at(&file)?, path, file });
        *shared = Some(Arc::clone(&executable));
        Ok(executable)
    }

    /// An ordinary user's sandbox owns this file and can reach it through `/proc`, so it can change
    /// the mode. It cannot reach the copy that then replaces it.
    pub(crate) fn was_touched(&self) -> bool {
        changed_at(&self.file).ok() != Some(self.changed_at)
    }
}

fn changed_at(file: &File) -> io::Result<(i64, i64)> {
    file.metadata().map(|found| (found.ctime(), found.ctime_nsec()))
}

/// The host runs this file before anything is confined.
fn in_cache() -> io::Result<(PathBuf, File)> {
    let writable = WritableGrants::of_earlier_sandboxes();
    let path = writable.follow_trusted("the cached guest", &guest::file()?);
    let path = path.map_err(io::Error::other)?;
    let file = writable.open(&path)?;
    Ok((path.real, file))
}

fn in_memory() -> io::Result<File> {
    let create = |flags| rustix::fs::memfd_create("cagekit-guest", flags);
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let fd = match create(flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 there is no such flag, and every memfd is executable.
        Err(Errno::INVAL) => create(flags)?,
        created => created?,
    };
    // In a host that has closed its standard streams, the stage's own would replace it.
    let mut file = File::from(rustix::io::fcntl_dupfd_cloexec(fd, 3)?);
    file.write_all(guest::BYTES)?;
    let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
    rustix::fs::fcntl_add_seals(&file, seals)?;
    Ok(file)
}
