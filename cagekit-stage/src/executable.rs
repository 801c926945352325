//! Turns the embedded guest into a file that can be executed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use cagekit_core::host::WritableGrants;
use cagekit_core::sync::{PerProcess, lock};
use cagekit_guest::wire::plan::STAGE_ARGUMENT;
use cagekit_link::guest;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;

/// The lowest file descriptor that is not a standard stream.
const FIRST_NON_STANDARD_FD: i32 = 3;

/// The guest as an executable file. All sandboxes share the file, and so share its memory pages.
///
/// Where the system allows it, the file is a sealed memfd, so nothing is written to disk and
/// nothing can alter its bytes. Otherwise it is in the cache folder.
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    file: File,
    /// The file's `ctime` when it was opened, in seconds and nanoseconds.
    change_time: (i64, i64),
}

impl Executable {
    /// Returns the shared executable. A new one is made the first time, and after a modification.
    pub(crate) fn get() -> io::Result<Arc<Self>> {
        static SHARED: PerProcess<Mutex<Option<Arc<Executable>>>> = PerProcess::new();
        let mut shared = lock(SHARED.get());
        if let Some(executable) = &*shared
            && !executable.was_modified()
        {
            return Ok(Arc::clone(executable));
        }

        let (path, file) = match create_in_memory() {
            Ok(file) => (format!("/proc/self/fd/{}", file.as_raw_fd()).into(), file),
            // `vm.memfd_noexec=2` forbids an executable memfd.
            Err(_) => open_in_cache()?,
        };
        let executable = Arc::new(Self { change_time: change_time(&file)?, path, file });
        *shared = Some(Arc::clone(&executable));
        Ok(executable)
    }

    /// Returns the command that runs the program as the set-up stage.
    pub(crate) fn stage_command(&self) -> Command {
        // With these settings std uses `posix_spawn`, which does not copy the host's memory.
        let mut command = Command::new(&self.path);
        command.arg0("cagekit-guest").arg(STAGE_ARGUMENT).env_clear().process_group(0);
        command
    }

    /// Whether the file's metadata has changed.
    ///
    /// An ordinary user's sandbox owns this file and can reach it through `/proc`, so it can change
    /// the file's mode. That sandbox cannot reach the new copy that [`get`](Self::get) then makes.
    pub(crate) fn was_modified(&self) -> bool {
        change_time(&self.file).ok() != Some(self.change_time)
    }
}

fn change_time(file: &File) -> io::Result<(i64, i64)> {
    file.metadata().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
}

/// Opens the guest in the cache folder. The host runs this file unconfined, so it must not be where
/// a sandbox could have written it.
fn open_in_cache() -> io::Result<(PathBuf, File)> {
    let writable_grants = WritableGrants::of_earlier_sandboxes();
    let path = writable_grants.follow_trusted("the cached guest", &guest::file()?);
    let path = path.map_err(io::Error::other)?;
    let file = writable_grants.open(&path)?;
    Ok((path.real, file))
}

fn create_in_memory() -> io::Result<File> {
    let create = |flags| rustix::fs::memfd_create("cagekit-guest", flags);
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let fd = match create(flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 there is no `MFD_EXEC`, and every memfd is executable.
        Err(Errno::INVAL) => create(flags)?,
        result => result?,
    };

    // If the host has closed a standard stream, the memfd may have that stream's number, and the
    // stage's own stream would replace it. So move it to a higher number.
    let mut file = File::from(rustix::io::fcntl_dupfd_cloexec(fd, FIRST_NON_STANDARD_FD)?);
    file.write_all(guest::BYTES)?;
    let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
    rustix::fs::fcntl_add_seals(&file, seals)?;
    Ok(file)
}
