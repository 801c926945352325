//! The thread that made a call, as `/proc` shows it. All that is read here is a copy.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;

const PATH_MAX: usize = 4096;
const LONGEST_ADDRESS: usize = 128;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(super) struct Caller {
    pub(super) thread: Pid,
    folder: OwnedFd,
}

/// A path that leads to an open file of the broker's, and to nothing else.
pub(super) fn path_to(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl Caller {
    pub(super) fn open(thread: Pid) -> Result<Self> {
        Ok(Self {
            thread,
            folder: rustix::fs::open(format!("/proc/{thread}"), HANDLE, Mode::empty())?,
        })
    }

    fn file(&self, name: &str) -> Result<OwnedFd> {
        rustix::fs::openat(&self.folder, name, OFlags::CLOEXEC, Mode::empty())
    }

    /// The number after `key` in one of its files.
    pub(super) fn number(&self, name: &str, key: &str) -> Result<i32> {
        let mut bytes = Vec::new();
        File::from(self.file(name)?).take(1024).read_to_end(&mut bytes).map_err(|_| Errno::IO)?;
        let text = String::from_utf8_lossy(&bytes);
        // The kernel escapes line ends in a process's name, so a key cannot be forged.
        let value = text.split('\n').find_map(|line| line.strip_prefix(key));
        value.and_then(|value| value.trim().parse().ok()).ok_or(Errno::INVAL)
    }

    pub(super) fn process(&self) -> Result<Pid> {
        Pid::from_raw(self.number("status", "Tgid:")?).ok_or(Errno::SRCH)
    }

    /// Up to `most` bytes, and fewer where its memory ends.
    fn memory(&self, address: u64, most: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        let read = rustix::io::pread(self.file("mem")?, &mut bytes[..], address);
        bytes.truncate(read.map_err(|_| Errno::FAULT)?);
        Ok(bytes)
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        Some(self.memory(address, length)?)
            .filter(|bytes| bytes.len() == length)
            .ok_or(Errno::FAULT)
    }

    pub(super) fn path(&self, address: u64) -> Result<Vec<u8>> {
        let mut bytes = self.memory(address, PATH_MAX)?;
        let unended = if bytes.len() == PATH_MAX { Errno::NAMETOOLONG } else { Errno::FAULT };
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).ok_or(unended)?);
        Ok(bytes)
    }

    pub(super) fn socket_address(&self, address: u64, length: i32) -> Result<Vec<u8>> {
        let length = usize::try_from(length).ok().filter(|length| *length <= LONGEST_ADDRESS);
        self.bytes(address, length.ok_or(Errno::INVAL)?)
    }

    /// A handle on the file behind one of its descriptors, or on its working directory.
    pub(super) fn descriptor(&self, fd: i32) -> Result<OwnedFd> {
        let name = if fd == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{fd}") };
        let found = rustix::fs::openat(&self.folder, name, HANDLE, Mode::empty());
        found.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    /// A handle on what a path means to it. That may be any file, so check where it lies.
    pub(super) fn locate(&self, start: i32, path: &[u8], follow: bool) -> Result<OwnedFd> {
        let flags = if follow { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
        let open = |start: &OwnedFd, path| rustix::fs::openat(start, path, flags, Mode::empty());
        // To the broker these would mean itself. libc uses the first, to follow no link.
        let own = [("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/")];
        let own = own.iter().find_map(|(prefix, inside)| {
            Some([inside.as_bytes(), path.strip_prefix(prefix.as_bytes())?].concat())
        });
        match &own {
            Some(own) => open(&self.folder, &own[..]),
            None if path.starts_with(b"/") => open(&self.folder, path),
            None => open(&self.descriptor(start)?, path),
        }
    }
}
