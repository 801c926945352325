//! Tells which limit a command met, and stands in for the cgroup where there is none.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitStatus};

use super::disk_watch::{DiskWatch, Moment};
use super::processes::Processes;
use super::table::Usage;
use crate::wire::{Exit, Limit, Limits};

/// About as fast as a process can touch new memory. It sets how soon the next sample is due.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
const SAMPLE_MILLISECONDS: (u64, u64) = (10, 200);
/// Where nothing else limits processes, they multiply faster than memory fills.
const LATEST_COUNT_MILLISECONDS: u64 = 50;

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

/// The number after `key` at the start of a line.
fn field(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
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
    memory_limit: Option<u64>,
    own_kernel: bool,
    private_folders: Vec<OwnedFd>,
    disk: Option<DiskWatch>,
    /// How often the watched disk has overflowed.
    overflows: u64,
    oom_kills: Counter,
    refused_forks: Counter,
    refusals_handled: u64,
    commands_started: u64,
    next_sample: Instant,
}

impl Watch {
    pub(super) fn new(
        limits: &Limits,
        oom_kills: Option<OwnedFd>,
        refused_forks: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let open = |path| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        Ok(Self {
            process_limit: limits.processes.into(),
            memory_limit: limits.watch_memory,
            own_kernel: limits.own_kernel,
            private_folders: limits.private_folders.iter().map(open).collect::<Result<_, _>>()?,
            disk: limits.watch_disk.as_ref().map(|(path, most)| DiskWatch::new(path.into(), *most)),
            overflows: 0,
            oom_kills: Counter { file: oom_kills, key: "oom_kill ", count: 0 },
            refused_forks: Counter { file: refused_forks, key: "max ", count: 0 },
            refusals_handled: 0,
            commands_started: 0,
            next_sample: Instant::now(),
        })
    }

    pub(super) fn before_command(&mut self, processes: &mut Processes) -> Baseline {
        if processes.any_alive() {
            self.count_full_process_table(processes, 0);
        } else {
            self.next_sample = Instant::now() + Duration::from_millis(SAMPLE_MILLISECONDS.0);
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
        status: WaitStatus,
        processes: &mut Processes,
    ) -> Exit {
        let signal = status.terminating_signal();
        let code = signal.or(status.exit_status()).unwrap_or(255) as u8;
        let failed = code != 0;
        if processes.any_alive() {
            // The command's own process has just left the table, and perhaps its shell.
            self.count_full_process_table(processes, if failed { 2 } else { 1 });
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
        Exit { code, signalled: signal.is_some(), limit: limit.filter(|_| is_to_blame) }
    }

    /// When the next sample is due. An idle sandbox takes none, nor does one with a cgroup.
    pub(super) fn next_sample(&self, processes: &Processes) -> Option<Instant> {
        let is_needed =
            self.memory_limit.is_some() || self.disk.is_some() || self.refused_forks.file.is_none();
        (is_needed && processes.any_alive()).then_some(self.next_sample)
    }

    pub(super) fn sample_if_due(&mut self, processes: &mut Processes) {
        if self.next_sample(processes).is_none_or(|due| due > Instant::now()) {
            return;
        }
        self.count_full_process_table(processes, 0);
        self.enforce_disk(processes, Moment::DuringCommand);
        let headroom =
            self.memory_limit.map_or(u64::MAX, |limit| self.enforce_memory(processes, limit));
        let (soonest, latest) = SAMPLE_MILLISECONDS;
        let latest =
            if self.is_counting_by_hand(processes) { LATEST_COUNT_MILLISECONDS } else { latest };
        let pause = (headroom / BYTES_PER_MILLISECOND).clamp(soonest, latest);
        self.next_sample = Instant::now() + Duration::from_millis(pause);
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
        if self.is_counting_by_hand(processes) {
            let excess = end_largest_trees(processes, self.process_limit, |_, _| false);
            self.refused_forks.count += u64::from(excess);
            self.refusals_handled = self.refused_forks.count;
        } else if self.refused_forks.file.is_none() {
            let threads: u64 = processes.table.census().iter().map(|usage| usage.threads).sum();
            self.refused_forks.count += u64::from(threads + just_left >= self.process_limit);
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

    /// Kills the largest process if the sandbox is over `limit`. Returns the room that is left.
    fn enforce_memory(&mut self, processes: &Processes, limit: u64) -> u64 {
        // Processes that exit during a look make it read too high, so an excess has to last.
        let look = |_| self.memory_left(processes, limit);
        look(None).or_else(look).or_else(look).unwrap_or_else(|largest| {
            if largest.is_some_and(|pid| rustix::process::kill_process(pid, Signal::KILL).is_ok()) {
                self.oom_kills.count += 1;
            }
            0
        })
    }

    /// The room that is left, or else the largest process.
    fn memory_left(&self, processes: &Processes, limit: u64) -> Result<u64, Option<Pid>> {
        let allowed = limit.saturating_sub(self.private_file_bytes());
        let counted = self.own_kernel.then(anonymous_bytes).flatten();
        let room = |census: &[Usage]| {
            let summed: u64 = census.iter().map(|usage| usage.resident_bytes).sum();
            // gVisor's count takes a shared page once, but lags behind a process's death.
            allowed.checked_sub(summed.min(counted.unwrap_or(u64::MAX)))
        };
        let mut census = processes.table.census();
        if counted.is_some() {
            // gVisor hides the size of a process whose first thread has exited. Assume the worst.
            let hidden = census.iter_mut().filter(|one| one.resident_bytes == 0 && one.threads > 1);
            hidden.for_each(|usage| usage.resident_bytes = limit + 1);
        }
        // Resident size counts a shared page once for each process, so look closer before killing.
        if room(&census).is_none() {
            for usage in &mut census {
                let gone = || (!self.own_kernel && is_gone(usage)).then_some(0);
                usage.resident_bytes =
                    own_share(usage).or_else(gone).unwrap_or(usage.resident_bytes);
            }
        }
        let largest = || census.iter().max_by_key(|usage| usage.resident_bytes).map(|it| it.pid);
        room(&census).ok_or_else(largest)
    }

    fn disks(&self) -> impl Iterator<Item = rustix::fs::StatVfs> {
        self.private_folders.iter().filter_map(|folder| rustix::fs::fstatvfs(folder).ok())
    }

    fn private_file_bytes(&self) -> u64 {
        self.disks().map(|disk| disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize).sum()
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
    for (stream, size) in trees {
        if used <= most || is_spared(processes, stream) {
            break;
        }
        processes.bury(stream);
        used -= size;
    }
    used < before
}

fn anonymous_bytes() -> Option<u64> {
    Some(field(&std::fs::read_to_string("/proc/meminfo").ok()?, "AnonPages:")? * 1024)
}

/// Whether it has let go of its memory since the census.
fn is_gone(usage: &Usage) -> bool {
    let sizes = std::fs::read_to_string(usage.folder.join("statm"));
    sizes.ok().is_none_or(|sizes| sizes.starts_with("0 "))
}

/// A process's share of the pages that cannot be dropped and read again.
fn own_share(usage: &Usage) -> Option<u64> {
    let rollup = std::fs::read_to_string(usage.folder.join("smaps_rollup")).ok()?;
    Some((field(&rollup, "Pss_Anon:")? + field(&rollup, "Pss_Shmem:")?) * 1024)
}
