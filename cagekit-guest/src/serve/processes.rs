//! The sandbox's processes: reaping them, keeping their time, and finding all that a command started.
//!
//! A process can leave its group, its session and its parent, but it keeps its resource limits.
//! Linux ignores `RLIMIT_RSS`, so each command gets its own value of it as a mark, and the seccomp
//! filter keeps anything else from changing it.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Signal, WaitOptions, WaitStatus};

use super::process_table::Table;
use crate::marks::{Marks, kill_until_none_is_new};
use crate::sys;

/// Marks count down from here, far above any real size in case a program does read the limit.
const HIGHEST_MARK: u64 = 1 << 50;

/// A fork bomb can supply orphans as fast as they are collected.
const REAPS_PER_TURN: usize = 1024;

/// How long killed processes are waited for. One may be stuck in the kernel.
const BURIAL_TIME: Duration = Duration::from_secs(5);

/// What is left of a command that has been killed.
struct Burial {
    killed: HashSet<Pid>,
    until: Instant,
}

/// The first process of a running command.
struct Leader {
    pid: Pid,
    /// When to kill the command. It is taken away once that is done.
    deadline: Option<Instant>,
    was_killed_at_deadline: bool,
}

/// How a command's first process ended.
pub(super) struct Ended {
    pub(super) stream: u32,
    pub(super) status: WaitStatus,
    pub(super) timed_out: bool,
}

pub(super) struct Processes {
    pub(super) table: Table,
    signals: OwnedFd,
    highest_mark: u64,
    /// The running commands, by stream.
    leaders: BTreeMap<u32, Leader>,
    exits: VecDeque<Ended>,
    /// Cancelled commands whose exit is held back.
    dying: BTreeMap<u32, Burial>,
    /// The cancelled commands whose processes have yet to be searched for.
    to_search: BTreeSet<u32>,
    reaped: u64,
    has_children: bool,
    /// Whether to [`reap`](Self::reap) again after the calls have had their turn.
    pub(super) is_behind: bool,
}

impl Processes {
    pub(super) fn new(marks: Option<Marks>) -> io::Result<Self> {
        let ceiling = rustix::process::getrlimit(Resource::Rss).maximum.unwrap_or(u64::MAX);
        Ok(Self {
            table: Table::open(marks)?,
            signals: sys::child_signals()?,
            highest_mark: marks.map_or(ceiling.min(HIGHEST_MARK), Marks::highest),
            leaders: BTreeMap::new(),
            exits: VecDeque::new(),
            dying: BTreeMap::new(),
            to_search: BTreeSet::new(),
            reaped: 0,
            has_children: false,
            is_behind: false,
        })
    }

    /// Readable when there is something to [`reap`](Self::reap).
    pub(super) fn signals(&self) -> &OwnedFd {
        &self.signals
    }

    /// Whether any process but the guest is left.
    pub(super) fn any_alive(&self) -> bool {
        self.has_children
    }

    pub(super) fn running_commands(&self) -> usize {
        self.leaders.len()
    }

    /// How many processes the guest has collected in its life.
    pub(super) fn reaped(&self) -> u64 {
        self.reaped
    }

    pub(super) fn is_running(&self, stream: u32) -> bool {
        self.leaders.contains_key(&stream)
    }

    pub(super) fn mark(&self, stream: u32) -> u64 {
        self.highest_mark.wrapping_sub(stream.into())
    }

    /// The stream of the command that `pid` descends from.
    pub(super) fn origin(&self, pid: Pid) -> Option<u32> {
        u32::try_from(self.highest_mark.wrapping_sub(sys::hard_rss_limit(pid).ok()?)).ok()
    }

    pub(super) fn adopt(&mut self, pid: Pid, stream: u32, timeout: Option<Duration>) {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.leaders.insert(stream, Leader { pid, deadline, was_killed_at_deadline: false });
        self.has_children = true;
    }

    /// Collects dead children: commands, and orphans that fell to the first process.
    pub(super) fn reap(&mut self) {
        let _ = rustix::io::read(&self.signals, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        self.is_behind = false;
        for _ in 0..REAPS_PER_TURN {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    self.reaped += 1;
                    for (stream, leader) in self.leaders.extract_if(.., |_, it| it.pid == pid) {
                        // A command that exited by itself just before the kill has not timed out.
                        let was_killed = status.terminating_signal() == Some(libc::SIGKILL);
                        let timed_out = leader.was_killed_at_deadline && was_killed;
                        self.exits.push_back(Ended { stream, status, timed_out });
                    }
                }
                Ok(None) => return,
                Err(_) => return self.has_children = false,
            }
        }
        self.is_behind = true;
    }

    /// Kills the commands that are still running at their deadline.
    pub(super) fn kill_overdue(&mut self) {
        let now = Instant::now();
        let is_overdue = |leader: &Leader| leader.deadline.is_some_and(|deadline| deadline <= now);
        if !self.leaders.values().any(is_overdue) {
            return;
        }
        // One may have exited while the guest was busy, and its background jobs must then live on.
        self.reap();
        let mut overdue = Vec::new();
        for (&stream, leader) in &mut self.leaders {
            if is_overdue(leader) {
                leader.deadline = None;
                leader.was_killed_at_deadline = true;
                overdue.push(stream);
            }
        }
        for stream in overdue {
            self.cancel(stream);
        }
    }

    /// The next command that has exited. A cancelled one comes once all that it started is gone,
    /// or the next command could meet a limit that the dead still count against.
    pub(super) fn next_exit(&mut self) -> Option<Ended> {
        let next = self.exits.iter().position(|ended| !self.dying.contains_key(&ended.stream));
        self.exits.remove(next?)
    }

    /// When a command must be killed, or an exit that is held back must be let through.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let timeouts = self.leaders.values().filter_map(|leader| leader.deadline);
        self.dying.values().map(|burial| burial.until).chain(timeouts).min()
    }

    /// Kills a command's process group. [`finish_kills`](Self::finish_kills) finds the rest.
    pub(super) fn cancel(&mut self, stream: u32) {
        // gVisor signals a group one by one, and a shell must not outlive its child to report it.
        if let Some(leader) = self.leaders.get(&stream) {
            let _ = kill(leader.pid);
        }
        self.signal(stream, libc::SIGKILL);
        let until = Instant::now() + BURIAL_TIME;
        self.dying.entry(stream).or_insert(Burial { killed: HashSet::new(), until });
        self.to_search.insert(stream);
    }

    pub(super) fn signal(&self, stream: u32, signal: i32) {
        if let Some(leader) = self.leaders.get(&stream) {
            let _ = sys::signal_group(leader.pid, signal);
        }
    }

    /// Kills everything that the cancelled commands started, and forgets those that are gone.
    pub(super) fn finish_kills(&mut self) {
        // On gVisor a fork that is under way outlasts the signal, and its child can come after the
        // search. It is there by the time that its parent is dead, so each death calls for another.
        for (&stream, burial) in &mut self.dying {
            let before = burial.killed.len();
            burial.killed.retain(|&pid| exists(pid));
            if burial.killed.len() < before {
                self.to_search.insert(stream);
            }
        }
        while !self.to_search.is_empty() {
            self.search_and_kill();
        }
        let now = Instant::now();
        self.dying.retain(|_, burial| !burial.killed.is_empty() && now < burial.until);
    }

    /// One search of the process table serves all the commands in `to_search`.
    ///
    /// Nothing is reaped meanwhile, so a tree that keeps forking fills the process limit with its
    /// own dead and cannot outrun the search.
    fn search_and_kill(&mut self) {
        let streams = std::mem::take(&mut self.to_search);
        let is_wanted =
            |&pid: &Pid| self.origin(pid).is_some_and(|stream| streams.contains(&stream));
        let killed =
            kill_until_none_is_new(|| self.table.pids().into_iter().filter(is_wanted), kill);
        for pid in killed {
            let Some(stream) = self.origin(pid) else {
                // It has died since, and nothing says whose it was.
                self.to_search.clone_from(&streams);
                continue;
            };
            if let Some(burial) = self.dying.get_mut(&stream)
                && burial.killed.insert(pid)
            {
                burial.until = Instant::now() + BURIAL_TIME;
            }
        }
    }

    /// For a bare guest that has lost its broker. Before ABI 6 it cannot, and the host must.
    pub(super) fn kill_all(&self) {
        if self.table.marks.is_some() {
            kill_until_none_is_new(|| self.table.pids().into_iter(), kill);
        }
    }

    /// Kills all that these commands started, and reaps until that no longer counts against the limit.
    pub(super) fn bury(&mut self, streams: &[u32]) {
        for &stream in streams {
            self.cancel(stream);
        }
        self.finish_kills();
        while streams.iter().any(|stream| self.dying.contains_key(stream)) {
            std::thread::sleep(Duration::from_millis(1));
            self.reap();
            self.finish_kills();
        }
    }
}

fn kill(pid: Pid) -> rustix::io::Result<()> {
    rustix::process::kill_process(pid, Signal::KILL)
}

fn exists(pid: Pid) -> bool {
    rustix::process::test_kill_process(pid).is_ok()
}
