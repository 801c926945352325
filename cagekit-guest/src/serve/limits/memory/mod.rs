//! Adds up a sandbox's memory, where no cgroup does.
//!
//! Memory lies in four places. `/proc` gives each process's own pages and page tables. `descriptors`
//! finds the memory files, pipes and sockets that processes hold open, and `socket_buffers` asks the
//! kernel what those sockets hold. System V objects belong to no process. The private folders are the
//! fourth place, and the caller measures them.

mod descriptors;
mod mappings;
mod socket_buffers;
mod vfork;

use std::time::{Duration, Instant};

use rustix::process::Pid;

pub(in crate::serve) use socket_buffers::SocketBuffers;

use self::descriptors::DescriptorSearch;
use self::vfork::Newborns;
use crate::serve::process_table::{Table, Usage, field};
use crate::sys::ipc;
use crate::wire::Limits;

/// How long the search of descriptors may hold up the guest in an ordinary sample.
const SEARCH_TIME: Duration = Duration::from_millis(10);
/// How long a search may take when its figures are about to cost a process its life.
const THOROUGH_SEARCH_TIME: Duration = Duration::from_millis(200);
/// After each piece of the search, it rests for this many times as long as the piece took.
const REST_FACTOR: u32 = 19;

/// Processes that exit during a look make it read too high, so an excess must last this many more.
const FURTHER_LOOKS: usize = 2;

/// What the private folders hold in memory.
pub(super) struct PrivateFiles {
    pub(super) bytes: u64,
    /// The device numbers of their file systems.
    pub(super) devices: Vec<u64>,
}

/// What holds the most memory in a sandbox that is over its limit.
#[derive(Clone, Copy)]
pub(super) enum Culprit {
    Process(Pid),
    /// The System V objects together. They outlive the processes that made them.
    SystemV,
    /// No process is left to end.
    Nobody,
}

pub(super) struct MemoryWatch {
    limit: u64,
    own_kernel: bool,
    own_namespaces: bool,
    descriptors: DescriptorSearch,
    next_search: Instant,
    newborns: Newborns,
}

impl MemoryWatch {
    pub(super) fn new(limit: u64, limits: &Limits, sockets: Option<SocketBuffers>) -> Self {
        Self {
            limit,
            own_kernel: limits.own_kernel,
            own_namespaces: limits.own_namespaces,
            descriptors: DescriptorSearch::new(sockets, limits.own_namespaces),
            next_search: Instant::now(),
            newborns: Newborns::default(),
        }
    }

    /// Returns how many bytes are left, or else what is to blame.
    pub(super) fn check(
        &mut self,
        table: &Table,
        census: Vec<Usage>,
        files: &PrivateFiles,
    ) -> Result<u64, Culprit> {
        let began = Instant::now();
        if began >= self.next_search {
            self.descriptors.go_on(&census, began + SEARCH_TIME);
            self.next_search = Instant::now() + began.elapsed() * REST_FACTOR;
        }
        let mut result = self.look(census, files);
        for _ in 0..FURTHER_LOOKS {
            if result.is_ok() {
                break;
            }
            let census = table.census();
            self.descriptors.start_over(&census, Instant::now() + THOROUGH_SEARCH_TIME);
            result = self.look(census, files);
        }
        result
    }

    /// Removes every System V object of the sandbox.
    pub(super) fn remove_system_v_objects(&self) {
        if self.own_namespaces {
            ipc::remove_all(self.own_kernel);
        }
    }

    fn look(&mut self, mut census: Vec<Usage>, files: &PrivateFiles) -> Result<u64, Culprit> {
        // gVisor's own count takes such a child's pages once.
        if !self.own_kernel {
            self.newborns.discount(&mut census);
        }
        let held = self.descriptors.held();
        let system_v = if self.own_namespaces { ipc::bytes_in_use() } else { 0 };
        let kernel_count = if self.own_kernel { gvisor_count() } else { None };
        let room = |census: &[Usage]| {
            let own: u64 = census.iter().map(Usage::bytes).sum();
            // gVisor's count takes a shared page once, but lags behind a process's death.
            let pages =
                (own + held.memory_file_bytes + system_v).min(kernel_count.unwrap_or(u64::MAX));
            self.limit.checked_sub(pages + held.buffer_bytes + files.bytes)
        };
        if kernel_count.is_some() {
            // gVisor hides the size of a process whose first thread has exited. Assume the worst.
            for usage in &mut census {
                if usage.resident_bytes == 0 && usage.threads > 1 {
                    usage.resident_bytes = self.limit + 1;
                }
            }
        }
        // Resident size counts a shared page once for each process, so look closer before killing.
        if room(&census).is_none() && !self.own_kernel {
            let shared = Vec::from_iter(census.iter_mut().map(mappings::reduce_to_own_share));
            // A file or a segment that is mapped has now been counted twice.
            if room(&census).is_none() {
                let counted = mappings::Counted {
                    devices: &files.devices,
                    memory_files: &held.memory_files,
                    system_v: self.own_namespaces,
                };
                let deadline = Instant::now() + THOROUGH_SEARCH_TIME;
                for (usage, shared) in census.iter_mut().zip(shared) {
                    if shared > 0 && Instant::now() < deadline {
                        let twice = mappings::bytes_counted_elsewhere(usage, &counted, deadline);
                        usage.resident_bytes -= twice.unwrap_or(0).min(shared);
                    }
                }
            }
        }
        if let Some(room) = room(&census) {
            return Ok(room);
        }
        let sizes = census.iter().map(|usage| (usage.bytes() + held.by(usage.pid), usage.pid));
        Err(match sizes.max_by_key(|&(bytes, _)| bytes) {
            Some((bytes, pid)) if bytes > system_v => Culprit::Process(pid),
            _ if system_v > 0 => Culprit::SystemV,
            _ => Culprit::Nobody,
        })
    }
}

/// The bytes in gVisor's processes, memory files and shared segments together.
fn gvisor_count() -> Option<u64> {
    Some(field(&std::fs::read_to_string("/proc/meminfo").ok()?, "AnonPages:")? * 1024)
}
