//! Stops every process in the sandbox while its job is suspended, and checks that they stay so.
//!
//! Ctrl-Z reaches only one process group, and a process may ignore it. But while the user's shell
//! says "Stopped", nothing in the sandbox may run. So the rest get `SIGSTOP`. Even that can be
//! undone, by a timer that sends `SIGCONT`, so the guest keeps watching.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgid, kill_process};

use crate::readable_entries;
use crate::serve::process_table::parse_field;
use crate::serve::processes::Processes;

/// How long the job's process group gets to stop by itself. Its programs may have handlers for
/// `SIGTSTP` that put the screen in order first.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// How long the whole job may take to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const STOP_INTERVAL: Duration = Duration::from_millis(10);
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// A thread that was blocked in the kernel runs until its system call ends, and only then stops.
/// This is how many checks may find such a thread running.
const MAX_LATE_CHECKS: u32 = 20;

pub(super) struct Suspension {
    group: Pid,
    began: Instant,
    next_check: Instant,
    phase: Phase,
    /// The processes that the guest has stopped, by id. One that was stopped already, such as a job
    /// of a shell inside, is left stopped at the end.
    stopped_by_guest: BTreeSet<i32>,
    /// The [`ThreadState::Stopped`] count of each thread, from when it was first seen stopped.
    stopped_threads: BTreeMap<i32, u64>,
    late_checks: u32,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The job's own process group is stopping.
    Grace,
    /// The guest is stopping the rest. Two checks in a row must find nothing running, because one
    /// check can miss a new process.
    Stopping {
        was_still: bool,
    },
    Watching,
}

/// The result of [`Suspension::advance`].
pub(super) enum Progress {
    Unchanged,
    /// Every process has stopped.
    Complete,
    /// Some process did not stop in time.
    GaveUp,
    /// A process has run since the suspension was complete.
    Broken,
}

struct Thread {
    process: Pid,
    id: i32,
    state: ThreadState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ThreadState {
    /// The thread is running, or would if something woke it.
    Live,
    /// The thread is dead, or waits in the kernel where no stop reaches it, as `vfork` does.
    Blocked,
    /// The thread is stopped. The count grows if it runs, even briefly.
    Stopped(u64),
}

impl Suspension {
    pub(super) fn begin(group: Pid) -> Self {
        let now = Instant::now();
        Self {
            group,
            began: now,
            next_check: now,
            phase: Phase::Grace,
            stopped_by_guest: BTreeSet::new(),
            stopped_threads: BTreeMap::new(),
            late_checks: 0,
        }
    }

    pub(super) fn next_check(&self) -> Instant {
        self.next_check
    }

    /// Checks the job's threads, if a check is due.
    pub(super) fn advance(&mut self, processes: &Processes) -> Progress {
        if Instant::now() < self.next_check {
            return Progress::Unchanged;
        }

        let threads = read_threads(&processes.table.pids());
        let progress = match self.phase {
            Phase::Grace => self.wait_for_group(&threads),
            Phase::Stopping { was_still } => self.stop_the_rest(&threads, was_still),
            Phase::Watching => self.watch(&threads),
        };

        let is_watching = matches!(self.phase, Phase::Watching);
        self.next_check = Instant::now() + if is_watching { WATCH_INTERVAL } else { STOP_INTERVAL };
        progress
    }

    fn wait_for_group(&mut self, threads: &[Thread]) -> Progress {
        let is_group_live = threads.iter().any(|thread| {
            thread.state == ThreadState::Live && getpgid(Some(thread.process)) == Ok(self.group)
        });
        if !is_group_live || self.began.elapsed() >= GRACE_PERIOD {
            self.phase = Phase::Stopping { was_still: false };
        }
        Progress::Unchanged
    }

    fn stop_the_rest(&mut self, threads: &[Thread], was_still: bool) -> Progress {
        let is_still = !self.stop_threads(threads);
        if is_still && was_still {
            self.record_stopped(threads);
            self.phase = Phase::Watching;
            return Progress::Complete;
        }

        self.phase = Phase::Stopping { was_still: is_still };
        if !is_still && self.began.elapsed() >= STOP_TIMEOUT {
            return Progress::GaveUp;
        }
        Progress::Unchanged
    }

    fn watch(&mut self, threads: &[Thread]) -> Progress {
        let states: BTreeMap<_, _> =
            threads.iter().map(|thread| (thread.id, thread.state)).collect();
        for (id, &first_count) in &self.stopped_threads {
            // Linux shows a thread as stopped just before it counts that last switch.
            let has_stayed = matches!(
                states.get(id),
                Some(&ThreadState::Stopped(count)) if count <= first_count.saturating_add(1)
            );
            if !has_stayed {
                return Progress::Broken;
            }
        }

        if self.stop_threads(threads) {
            self.late_checks += 1;
        }
        self.record_stopped(threads);
        if self.late_checks > MAX_LATE_CHECKS { Progress::Broken } else { Progress::Unchanged }
    }

    /// Sends `SIGSTOP` to each process that is not stopped. Returns whether any thread was live.
    ///
    /// Parents usually come first, so a shell inside does not see its child stop.
    fn stop_threads(&mut self, threads: &[Thread]) -> bool {
        for thread in threads {
            if !matches!(thread.state, ThreadState::Stopped(_)) {
                let _ = kill_process(thread.process, Signal::STOP);
                self.stopped_by_guest.insert(thread.process.as_raw_pid());
            }
        }
        threads.iter().any(|thread| thread.state == ThreadState::Live)
    }

    fn record_stopped(&mut self, threads: &[Thread]) {
        for thread in threads {
            if let ThreadState::Stopped(count) = thread.state {
                self.stopped_threads.entry(thread.id).or_insert(count);
            }
        }
    }

    /// Continues the processes that the guest has stopped, children first.
    pub(super) fn end(self, processes: &Processes) {
        for process in processes.table.pids().into_iter().rev() {
            if self.stopped_by_guest.contains(&process.as_raw_pid()) {
                let _ = kill_process(process, Signal::CONT);
            }
        }
    }
}

/// Reads the state of each thread of these processes. Whatever cannot be read counts as live.
fn read_threads(processes: &[Pid]) -> Vec<Thread> {
    let mut threads = Vec::new();
    for &process in processes {
        let count_before = threads.len();
        for entry in readable_entries(format!("/proc/{process}/task")) {
            if let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
                let state = read_state(&entry.path()).unwrap_or(ThreadState::Live);
                threads.push(Thread { process, id, state });
            }
        }
        // gVisor lists no threads for a zombie.
        if threads.len() == count_before {
            let state = read_state(Path::new(&format!("/proc/{process}")));
            let state = state.unwrap_or(ThreadState::Live);
            threads.push(Thread { process, id: process.as_raw_pid(), state });
        }
    }
    threads
}

fn read_state(thread_folder: &Path) -> Option<ThreadState> {
    // Both files start with the thread's name, which the thread chooses, so that part is skipped.
    let read_after = |file: &str, marker: &str| {
        let bytes = std::fs::read(thread_folder.join(file)).ok()?;
        Some(String::from_utf8_lossy(&bytes).rsplit_once(marker)?.1.to_owned())
    };

    let status = read_after("status", "\nState:")?;
    match status.trim_start().chars().next()? {
        'T' | 't' => {}
        'D' | 'Z' | 'X' => return Some(ThreadState::Blocked),
        _ => return Some(ThreadState::Live),
    }
    if let Some(switches @ 1..) = parse_field(&status, "voluntary_ctxt_switches:") {
        return Some(ThreadState::Stopped(switches));
    }

    // gVisor counts no switches, so the ticks of user and system time take their place.
    const FIELDS_BEFORE_TIMES: usize = 11;
    let stat = read_after("stat", ")")?;
    let times = stat.split_ascii_whitespace().skip(FIELDS_BEFORE_TIMES).take(2);
    Some(ThreadState::Stopped(times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum()))
}
