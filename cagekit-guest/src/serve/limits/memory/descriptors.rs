//! Finds the memory that processes hold through open descriptors: memory files, pipes and sockets.
//!
//! A sandbox can have millions of descriptors, and the guest has one thread. So the search stops at
//! a deadline, and goes on later from where it was.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Instant;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::socket_buffers::SocketBuffers;
use crate::serve::process_table::Usage;

/// About what the kernel's own records of an empty pipe, socket or memory file take.
const OBJECT_BYTES: u64 = 2048;
/// What a pipe holds when it is full, at its usual size and at its largest.
const USUAL_PIPE_BYTES: u64 = 64 << 10;
const LARGEST_PIPE_BYTES: u64 = 1 << 20;

/// What a search has found. Each object counts once, for the first process that was seen with it.
#[derive(Default)]
pub(super) struct Held {
    pub(super) memory_file_bytes: u64,
    /// The bytes in pipes and sockets.
    pub(super) buffer_bytes: u64,
    /// Memory files and pipes, by device and inode.
    pub(super) memory_files: HashSet<(u64, u64)>,
    pipes: HashSet<(u64, u64)>,
    /// The holder of each socket, by inode.
    sockets: HashMap<u64, Pid>,
    by_process: HashMap<Pid, u64>,
}

pub(super) struct DescriptorSearch {
    socket_buffers: Option<SocketBuffers>,
    /// Whether every socket that the kernel lists is the sandbox's.
    own_network: bool,
    /// The processes that the present search has yet to reach, with their folders of descriptors.
    waiting: Vec<(Pid, PathBuf)>,
    current: Option<(Pid, Dir)>,
    found_so_far: Held,
    last_complete: Held,
}

impl DescriptorSearch {
    pub(super) fn new(socket_buffers: Option<SocketBuffers>, own_network: bool) -> Self {
        Self {
            socket_buffers,
            own_network,
            waiting: Vec::new(),
            current: None,
            found_so_far: Held::default(),
            last_complete: Held::default(),
        }
    }

    /// The result of the last complete search, unless the present one has found more already.
    pub(super) fn held(&self) -> &Held {
        if self.found_so_far.bytes() > self.last_complete.bytes() {
            &self.found_so_far
        } else {
            &self.last_complete
        }
    }

    /// Replaces the figures, which may be out of date, by what a new search finds before the deadline.
    /// The processes that held the most come first.
    pub(super) fn start_over(&mut self, census: &[Usage], deadline: Instant) {
        let mut waiting = folders_of(census);
        waiting.sort_by_key(|(pid, _)| self.held().by(*pid));
        self.waiting = waiting;
        self.current = None;
        self.found_so_far = Held::default();
        self.search_until(deadline);
        self.finish();
    }

    /// Searches until the deadline. If no search is under way, one begins with these processes.
    pub(super) fn go_on(&mut self, census: &[Usage], deadline: Instant) {
        if self.has_ended() {
            self.waiting = folders_of(census);
        }
        self.search_until(deadline);
        if self.has_ended() {
            self.finish();
        }
    }

    fn has_ended(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }

    fn search_until(&mut self, deadline: Instant) {
        while !self.has_ended() && Instant::now() < deadline {
            self.take_step();
        }
    }

    fn finish(&mut self) {
        self.waiting.clear();
        self.current = None;
        self.add_socket_buffers();
        self.last_complete = std::mem::take(&mut self.found_so_far);
    }

    /// Looks at one descriptor, or opens the next process's folder.
    fn take_step(&mut self) {
        if let Some((pid, folder)) = &mut self.current {
            match (folder.read(), folder.fd()) {
                (Some(Ok(entry)), Ok(folder)) => {
                    self.found_so_far.add(*pid, folder, entry.file_name())
                }
                _ => self.current = None,
            }
            return;
        }
        let Some((pid, path)) = self.waiting.pop() else { return };
        let folder = rustix::fs::open(&path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        self.current = folder.and_then(Dir::new).ok().map(|folder| (pid, folder));
    }

    fn add_socket_buffers(&mut self) {
        let found = &mut self.found_so_far;
        let Some(socket_buffers) = &self.socket_buffers else { return };
        if found.sockets.is_empty() {
            return;
        }
        socket_buffers.visit_all(&mut |inode, bytes| {
            if let Some(&holder) = found.sockets.get(&inode) {
                found.add_buffer(holder, bytes);
            } else if inode == 0 && self.own_network {
                // The connection waits to be accepted, or has been closed with bytes unsent.
                found.buffer_bytes += bytes;
            }
        });
    }
}

impl Held {
    /// The bytes that count for this process.
    pub(super) fn by(&self, pid: Pid) -> u64 {
        self.by_process.get(&pid).copied().unwrap_or(0)
    }

    fn bytes(&self) -> u64 {
        self.memory_file_bytes + self.buffer_bytes
    }

    fn add_buffer(&mut self, holder: Pid, bytes: u64) {
        self.buffer_bytes += bytes;
        *self.by_process.entry(holder).or_default() += bytes;
    }

    /// Counts the descriptor that has this name in a process's folder of them.
    fn add(&mut self, holder: Pid, folder: BorrowedFd<'_>, name: &CStr) {
        if name.to_bytes().starts_with(b".") {
            return;
        }
        // With this flag, a network file system that hangs cannot hold up the guest.
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::BLOCKS;
        let Ok(status) = rustix::fs::statx(folder, name, AtFlags::STATX_DONT_SYNC, wanted) else {
            return;
        };
        let device = rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor);
        let identity = (device, status.stx_ino);
        match FileType::from_raw_mode(status.stx_mode.into()) {
            FileType::Socket if !self.sockets.contains_key(&status.stx_ino) => {
                self.sockets.insert(status.stx_ino, holder);
                self.add_buffer(holder, OBJECT_BYTES);
            }
            FileType::Fifo if self.pipes.insert(identity) => {
                self.add_buffer(holder, OBJECT_BYTES + bytes_in_pipe(folder, name));
            }
            FileType::RegularFile
                if leads_to(folder, name, b"/memfd:") && self.memory_files.insert(identity) =>
            {
                let bytes = OBJECT_BYTES + status.stx_blocks * 512;
                self.memory_file_bytes += bytes;
                *self.by_process.entry(holder).or_default() += bytes;
            }
            _ => {}
        }
    }
}

fn folders_of(census: &[Usage]) -> Vec<(Pid, PathBuf)> {
    census.iter().map(|usage| (usage.pid, usage.folder.join("fd"))).collect()
}

/// Whether the kernel's name for an open file starts with `prefix`.
fn leads_to(folder: BorrowedFd<'_>, name: &CStr, prefix: &[u8]) -> bool {
    let target = rustix::fs::readlinkat(folder, name, Vec::new());
    target.is_ok_and(|target| target.as_bytes().starts_with(prefix))
}

fn bytes_in_pipe(folder: BorrowedFd<'_>, name: &CStr) -> u64 {
    // Opening a named pipe would release a writer that waits for its reader, so it counts as full.
    if !leads_to(folder, name, b"pipe:") {
        return USUAL_PIPE_BYTES;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match rustix::fs::openat(folder, name, flags, Mode::empty()) {
        Ok(pipe) => rustix::io::ioctl_fionread(pipe).unwrap_or(0),
        Err(Errno::ACCESS) if leads_to(folder, name, b"pipe:") => LARGEST_PIPE_BYTES,
        Err(_) => 0,
    }
}
