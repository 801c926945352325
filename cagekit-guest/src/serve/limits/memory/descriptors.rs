//! Finds the memory that processes hold through open file descriptors: memory files (`memfd`),
//! pipes and sockets.
//!
//! A sandbox can have millions of descriptors, and the guest has one thread. So the search stops at
//! a deadline, and resumes later where it left off.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Instant;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::process::Pid;

use super::socket_buffers::SocketBuffers;
use crate::serve::process_table::ProcessUsage;

/// The approximate size of the kernel's records for an empty pipe, socket or memory file.
const OBJECT_BYTES: u64 = 2048;

/// The unit of `stx_blocks`.
const BLOCK_BYTES: u64 = 512;

// The capacity of a pipe by default, and the most that a process can raise it to.
const DEFAULT_PIPE_BYTES: u64 = 64 << 10;
const MAX_PIPE_BYTES: u64 = 1 << 20;

/// The memory that a search has found. Each object is counted once, for the first process that was
/// seen to hold it.
#[derive(Default)]
pub(super) struct HeldMemory {
    pub(super) memory_file_bytes: u64,
    /// The bytes in pipes and sockets.
    pub(super) buffer_bytes: u64,
    /// Memory files and pipes, by device and inode.
    pub(super) memory_files: HashSet<(u64, u64)>,
    pipes: HashSet<(u64, u64)>,
    /// The holder of each socket, by inode.
    sockets: HashMap<u64, Pid>,
    by_process: HashMap<Pid, ProcessShare>,
}

/// One process's part of the totals in [`HeldMemory`].
#[derive(Default)]
struct ProcessShare {
    memory_file_bytes: u64,
    buffer_bytes: u64,
}

/// A search through every process's `/proc/<pid>/fd`, done a slice at a time.
pub(super) struct DescriptorSearch {
    socket_buffers: Option<SocketBuffers>,
    /// Whether every socket that the kernel lists is the sandbox's.
    own_network: bool,
    /// The processes that the current search has not reached yet, with the paths of their `fd`
    /// folders. The last one is searched first.
    pending_processes: Vec<(Pid, PathBuf)>,
    current: Option<(Pid, Dir)>,
    found_so_far: HeldMemory,
    last_complete: HeldMemory,
    /// Whether the current search was begun by [`start_recheck`](Self::start_recheck).
    pub(super) is_rechecking: bool,
}

impl DescriptorSearch {
    pub(super) fn new(socket_buffers: Option<SocketBuffers>, own_network: bool) -> Self {
        Self {
            socket_buffers,
            own_network,
            pending_processes: Vec::new(),
            current: None,
            found_so_far: HeldMemory::default(),
            last_complete: HeldMemory::default(),
            is_rechecking: false,
        }
    }

    /// Returns the result of the last complete search, unless the current one has already found
    /// more.
    pub(super) fn held(&self) -> &HeldMemory {
        if self.found_so_far.bytes() > self.last_complete.bytes() {
            &self.found_so_far
        } else {
            &self.last_complete
        }
    }

    /// Discards the figures, which may be out of date, and starts a new search. The processes that
    /// held the most are searched first.
    pub(super) fn start_recheck(&mut self, usages: &[ProcessUsage], deadline: Instant) {
        let mut pending_processes = fd_folders(usages);
        pending_processes.sort_by_key(|(pid, _)| self.held().bytes_of(*pid));
        self.pending_processes = pending_processes;
        self.current = None;
        self.found_so_far = HeldMemory::default();
        self.last_complete = HeldMemory::default();
        self.is_rechecking = true;
        self.resume(usages, deadline);
    }

    /// Takes what was counted for processes that have exited out of the figures.
    pub(super) fn forget_exited(&mut self, usages: &[ProcessUsage]) {
        let living: HashSet<Pid> = usages.iter().map(|usage| usage.pid).collect();
        self.found_so_far.keep_only(&living);
        self.last_complete.keep_only(&living);
    }

    /// Searches until the deadline. If no search is in progress, starts one over these processes.
    pub(super) fn resume(&mut self, usages: &[ProcessUsage], deadline: Instant) {
        if self.has_ended() {
            self.pending_processes = fd_folders(usages);
        }
        self.search_until(deadline);
        if self.has_ended() {
            self.finish();
        }
    }

    fn has_ended(&self) -> bool {
        self.current.is_none() && self.pending_processes.is_empty()
    }

    fn search_until(&mut self, deadline: Instant) {
        while !self.has_ended() && Instant::now() < deadline {
            self.take_step();
        }
    }

    /// Ends the current search, and makes its result the last complete one.
    fn finish(&mut self) {
        self.is_rechecking = false;
        self.add_socket_buffers();
        self.last_complete = std::mem::take(&mut self.found_so_far);
    }

    /// Counts one descriptor, or opens the next process's `fd` folder.
    fn take_step(&mut self) {
        if let Some((pid, fd_folder)) = &mut self.current {
            match (fd_folder.read(), fd_folder.fd()) {
                (Some(Ok(entry)), Ok(fd_folder)) => {
                    self.found_so_far.add_descriptor(*pid, fd_folder, entry.file_name())
                }
                _ => self.current = None,
            }
            return;
        }

        let Some((pid, path)) = self.pending_processes.pop() else { return };
        let fd_folder = rustix::fs::open(&path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        self.current = fd_folder.and_then(Dir::new).ok().map(|fd_folder| (pid, fd_folder));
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
                // A socket has no inode while it waits to be accepted, or after it has been closed
                // with bytes unsent.
                found.buffer_bytes += bytes;
            }
        });
    }
}

impl HeldMemory {
    /// Returns the bytes that are counted for this process.
    pub(super) fn bytes_of(&self, pid: Pid) -> u64 {
        self.by_process.get(&pid).map_or(0, |share| share.memory_file_bytes + share.buffer_bytes)
    }

    fn keep_only(&mut self, living: &HashSet<Pid>) {
        for (_, share) in self.by_process.extract_if(|pid, _| !living.contains(pid)) {
            self.memory_file_bytes -= share.memory_file_bytes;
            self.buffer_bytes -= share.buffer_bytes;
        }
    }

    fn bytes(&self) -> u64 {
        self.memory_file_bytes + self.buffer_bytes
    }

    fn add_buffer(&mut self, holder: Pid, bytes: u64) {
        self.buffer_bytes += bytes;
        self.by_process.entry(holder).or_default().buffer_bytes += bytes;
    }

    /// Counts the descriptor that is called `name` in a process's `fd` folder.
    fn add_descriptor(&mut self, holder: Pid, fd_folder: BorrowedFd<'_>, name: &CStr) {
        if name.to_bytes().starts_with(b".") {
            return;
        }

        // With `STATX_DONT_SYNC`, a network file system that hangs cannot block the guest.
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::BLOCKS;
        let Ok(stat) = rustix::fs::statx(fd_folder, name, AtFlags::STATX_DONT_SYNC, wanted) else {
            return;
        };
        let device = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        let identity = (device, stat.stx_ino);

        match FileType::from_raw_mode(stat.stx_mode.into()) {
            FileType::Socket if !self.sockets.contains_key(&stat.stx_ino) => {
                self.sockets.insert(stat.stx_ino, holder);
                self.add_buffer(holder, OBJECT_BYTES);
            }
            FileType::Fifo if self.pipes.insert(identity) => {
                self.add_buffer(holder, OBJECT_BYTES + bytes_in_pipe(fd_folder, name));
            }
            FileType::RegularFile
                if target_starts_with(fd_folder, name, b"/memfd:")
                    && self.memory_files.insert(identity) =>
            {
                let bytes = OBJECT_BYTES + stat.stx_blocks * BLOCK_BYTES;
                self.memory_file_bytes += bytes;
                self.by_process.entry(holder).or_default().memory_file_bytes += bytes;
            }
            _ => {}
        }
    }
}

fn fd_folders(usages: &[ProcessUsage]) -> Vec<(Pid, PathBuf)> {
    usages.iter().map(|usage| (usage.pid, usage.proc_path.join("fd"))).collect()
}

/// Whether the kernel's name for an open file starts with `prefix`.
fn target_starts_with(fd_folder: BorrowedFd<'_>, name: &CStr, prefix: &[u8]) -> bool {
    let target = rustix::fs::readlinkat(fd_folder, name, Vec::new());
    target.is_ok_and(|target| target.as_bytes().starts_with(prefix))
}

fn bytes_in_pipe(fd_folder: BorrowedFd<'_>, name: &CStr) -> u64 {
    // Opening a named pipe would unblock a writer that is waiting for a reader. So a named pipe is
    // not opened, and counts as full.
    if !target_starts_with(fd_folder, name, b"pipe:") {
        return DEFAULT_PIPE_BYTES;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    match rustix::fs::openat(fd_folder, name, flags, Mode::empty()) {
        Ok(pipe) => rustix::io::ioctl_fionread(pipe).unwrap_or(0),
        // The pipe's mode does not let the guest open it, so assume the worst.
        Err(Errno::ACCESS) if target_starts_with(fd_folder, name, b"pipe:") => MAX_PIPE_BYTES,
        Err(_) => 0,
    }
}
