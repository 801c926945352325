//! Tells which limit a command met, and stands in for the cgroup where there is none.

mod disk;
pub(super) mod memory;
mod thread_bound;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;

use self::disk::{DiskWatch, Moment};
use self::memory::{Culprit, MemoryWatch, PrivateFiles, SocketBuffers};
use self::thread_bound::ThreadBound;
use crate::serve::process_table::{Usage, field};
use crate::serve::processes::{Ended, Processes};
use crate::wire::{Exit, Limit, Limits};

/// About as fast as a process can touch new memory. It sets how soon the next sample is due.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Where nothing else limits processes, they multiply faster than memory fills.
const PAUSE_BETWEEN_COUNTS: Duration = Duration::from_millis(50);

/// How often a limit has been met: a cgroup's own count, or else the guest's.
struct Counter {
    file: Option<OwnedFd>,
    key: &'static str,
    count: u64,
}

impl Counter {
    fn refresh(&mut self) -> u64 {
        let mut text = [0; 512];
        if let Some(file) = &self.file
            && let Ok(length) = rustix::io::pread(file, &mut text, 0)
            && let Some(count) = field(&String::from_utf8_lossy(&text[..length]), self.key)
        {
            self.count = count;
        }
        self.count
    }
}

/// The state of things when a command started.
#[derive(Clone, Copy)]
pub(super) struct Baseline {
    oom_kills: u64,
    refused_forks: u64,
    disk_was_full: bool,
    overflows: u64,
    /// Which command this is, if no other was running.
    alone_as: Option<u64>,
}

pub(super) struct Watch {
    process_limit: u64,
    threads: ThreadBound,
    memory: Option<MemoryWatch>,
    private_folders: Vec<OwnedFd>,
    disk: Option<DiskWatch>,
    /// How often the watched disk has overflowed.
    overflows: u64,
    oom_kills: Counter,
    refused_forks: Counter,
    refusals_handled: u64,
    commands_started: u64,
    /// When the processes and the disk are next looked at.
    next_count: Instant,
    /// When memory is next added up, and when it last was.
    next_memory_check: Instant,
    last_memory_check: Instant,
}

impl Watch {
    pub(super) fn new(
        limits: &Limits,
        oom_kills: Option<OwnedFd>,
        refused_forks: Option<OwnedFd>,
        sockets: Option<SocketBuffers>,
    ) -> io::Result<Self> {
        let open = |path| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        // Where the guest does the killing, a cgroup that it can see is not the sandbox's own.
        let oom_kills = oom_kills.filter(|_| limits.watch_memory.is_none());
        Ok(Self {
            process_limit: limits.processes.into(),
            threads: ThreadBound::new(limits.own_kernel),
            memory: limits.watch_memory.map(|limit| MemoryWatch::new(limit, limits, sockets)),
            private_folders: limits.private_folders.iter().map(open).collect::<Result<_, _>>()?,
            disk: limits.watch_disk.as_ref().map(|(path, most)| DiskWatch::new(path.into(), *most)),
            overflows: 0,
            oom_kills: Counter { file: oom_kills, key: "oom_kill ", count: 0 },
            refused_forks: Counter { file: refused_forks, key: "max ", count: 0 },
            refusals_handled: 0,
            commands_started: 0,
            next_count: Instant::now(),
            next_memory_check: Instant::now(),
            last_memory_check: Instant::now(),
        })
    }

    pub(super) fn before_command(&mut self, processes: &mut Processes) -> Baseline {
        if processes.any_alive() {
            self.count_full_process_table(processes, 0);
        } else {
            self.next_count = Instant::now() + SHORTEST_PAUSE;
            self.next_memory_check = self.next_count;
        }
        self.free_process_table(processes);
        self.enforce_disk(processes, Moment::BeforeCall);
        self.commands_started += 1;
        Baseline {
            oom_kills: self.oom_kills.refresh(),
            refused_forks: self.refused_forks.count,
            disk_was_full: self.is_disk_full(),
            overflows: self.overflows,
            alone_as: (processes.running_commands() == 0).then_some(self.commands_started),
        }
    }

    /// The limits are the whole sandbox's. One is put down to a command that failed while it was
    /// met, or that ran alone: a pipeline can exit with 0 after losing a member.
    pub(super) fn after_command(
        &mut self,
        baseline: Baseline,
        ended: &Ended,
        processes: &mut Processes,
    ) -> Exit {
        let signal = ended.status.terminating_signal();
        let code = signal.or(ended.status.exit_status()).unwrap_or(255) as u8;
        let failed = code != 0;
        if processes.any_alive() {
            // The command's own process has just left the table, and perhaps its shell.
            self.count_full_process_table(processes, if failed { 2 } else { 1 });
        } else if self.last_memory_check.elapsed() > LONGEST_PAUSE {
            // Commands that are too short to be sampled can still leave System V objects behind.
            self.enforce_memory(processes, Vec::new());
        }
        self.free_process_table(processes);
        self.enforce_disk(processes, Moment::AfterCommand);

        let limit = if self.oom_kills.refresh() > baseline.oom_kills {
            Some(Limit::Memory)
        } else if self.refused_forks.count > baseline.refused_forks {
            Some(Limit::Processes)
        } else if self.overflows > baseline.overflows {
            Some(Limit::Disk)
        } else {
            ((failed || !baseline.disk_was_full) && self.is_disk_full()).then_some(Limit::Disk)
        };
        let is_to_blame = failed || baseline.alone_as == Some(self.commands_started);
        let limit = limit.filter(|_| is_to_blame);
        Exit { code, signalled: signal.is_some(), timed_out: ended.timed_out, limit }
    }

    /// When the next sample is due. An idle sandbox takes none, nor does one with a cgroup.
    pub(super) fn next_sample(&self, processes: &Processes) -> Option<Instant> {
        let is_counting = self.disk.is_some() || self.refused_forks.file.is_none();
        let count = is_counting.then_some(self.next_count);
        let memory_check = self.memory.is_some().then_some(self.next_memory_check);
        count.into_iter().chain(memory_check).min().filter(|_| processes.any_alive())
    }

    pub(super) fn sample_if_due(&mut self, processes: &mut Processes) {
        let now = Instant::now();
        if self.next_sample(processes).is_none_or(|due| due > now) {
            return;
        }
        if self.memory.is_some() && self.next_memory_check <= now {
            let census = self.threads.census(processes);
            self.enforce_memory(processes, census);
        }
        self.count_full_process_table(processes, 0);
        self.enforce_disk(processes, Moment::DuringCommand);
        let is_urgent = self.is_counting_by_hand(processes);
        self.next_count =
            Instant::now() + if is_urgent { PAUSE_BETWEEN_COUNTS } else { LONGEST_PAUSE };
    }

    /// With no cgroup and no user namespace, no fork is refused, so a tree that is too large is ended.
    fn is_counting_by_hand(&self, processes: &Processes) -> bool {
        self.refused_forks.file.is_none() && processes.table.marks.is_some()
    }

    /// Whether a file call must not write, because the watched disk is over its limit.
    pub(super) fn refuses_writes(&mut self, processes: &mut Processes) -> bool {
        self.enforce_disk(processes, Moment::BeforeCall);
        self.disk.as_ref().is_some_and(DiskWatch::is_over)
    }

    /// Nothing says who is writing, so everything that runs is ended.
    fn enforce_disk(&mut self, processes: &mut Processes, moment: Moment) {
        if self.disk.as_mut().is_some_and(|disk| disk.has_overflowed(moment)) {
            self.overflows += 1;
            end_largest_trees(processes, 0, |_, _| false);
        }
    }

    /// `RLIMIT_NPROC` keeps no count of refusals, so a full table has to stand for one.
    fn count_full_process_table(&mut self, processes: &mut Processes, just_left: u64) {
        let room = self.process_limit.saturating_sub(just_left);
        if self.refused_forks.file.is_some() || self.threads.is_below(room, processes) {
            return;
        }
        let threads: u64 = self.threads.census(processes).iter().map(|usage| usage.threads).sum();
        if !self.is_counting_by_hand(processes) {
            self.refused_forks.count += u64::from(threads >= room);
        } else if threads > self.process_limit {
            let excess = end_largest_trees(processes, self.process_limit, |_, _| false);
            self.refused_forks.count += u64::from(excess);
            self.refusals_handled = self.refused_forks.count;
        }
    }

    /// After a refused fork, ends the largest trees that finished commands left behind, until half
    /// of the table is free. A fork bomb in the background would otherwise fail every later call.
    fn free_process_table(&mut self, processes: &mut Processes) {
        let refusals = self.refused_forks.refresh();
        if std::mem::replace(&mut self.refusals_handled, refusals) == refusals {
            return;
        }
        end_largest_trees(processes, self.process_limit / 2, Processes::is_running);
        self.refusals_handled = self.refused_forks.refresh();
    }

    /// Ends what holds the most if the sandbox is over its limit, and sets when to look again.
    fn enforce_memory(&mut self, processes: &mut Processes, census: Vec<Usage>) {
        let Some(mut memory) = self.memory.take() else { return };
        let result = memory.check(&processes.table, census, &self.private_files());
        match result {
            Err(Culprit::Process(pid)) => {
                let killed = rustix::process::kill_process(pid, Signal::KILL);
                self.oom_kills.count += u64::from(killed.is_ok());
            }
            // Nothing says who made them or who needs them, so everything that runs is ended.
            Err(Culprit::SystemV) => {
                end_largest_trees(processes, 0, |_, _| false);
                memory.remove_system_v_objects();
                self.oom_kills.count += 1;
            }
            Ok(_) | Err(Culprit::Nobody) => {}
        }
        self.memory = Some(memory);
        let time_to_fill = Duration::from_millis(result.unwrap_or(0) / BYTES_PER_MILLISECOND);
        self.last_memory_check = Instant::now();
        self.next_memory_check = Instant::now() + time_to_fill.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }

    fn disks(&self) -> impl Iterator<Item = rustix::fs::StatVfs> {
        self.private_folders.iter().filter_map(|folder| rustix::fs::fstatvfs(folder).ok())
    }

    fn private_files(&self) -> PrivateFiles {
        let used =
            self.disks().map(|disk| disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize);
        let folders =
            self.private_folders.iter().filter_map(|folder| rustix::fs::fstat(folder).ok());
        PrivateFiles { bytes: used.sum(), devices: folders.map(|status| status.st_dev).collect() }
    }

    fn is_disk_full(&self) -> bool {
        self.disks().any(|disk| disk.f_bavail == 0 || (disk.f_files > 0 && disk.f_ffree == 0))
    }
}

/// Ends commands' trees, largest first, until `most` threads are left or one is to be spared. Returns
/// whether it ended any.
fn end_largest_trees(
    processes: &mut Processes,
    most: u64,
    is_spared: fn(&Processes, u32) -> bool,
) -> bool {
    let mut sizes = BTreeMap::<u32, u64>::new();
    for usage in processes.table.census() {
        if let Some(stream) = processes.origin(usage.pid) {
            *sizes.entry(stream).or_default() += usage.threads;
        }
    }
    let before: u64 = sizes.values().sum();
    let (mut used, mut trees) = (before, Vec::from_iter(sizes));
    trees.sort_by_key(|&(_, size)| Reverse(size));
    let mut doomed = Vec::new();
    for (stream, size) in trees {
        if used <= most || is_spared(processes, stream) {
            break;
        }
        doomed.push(stream);
        used -= size;
    }
    processes.bury(&doomed);
    used < before
}
