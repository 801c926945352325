//! The sandbox's processes: reaping them, and finding all that a command started.
//!
//! A process can leave its group, its session and its parent, but it keeps its resource limits.
//! Linux ignores `RLIMIT_RSS`, so each command gets its own value of it as a mark, and the seccomp
//! filter keeps anything else from changing it.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Signal, WaitOptions, WaitStatus};

use super::table::Table;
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

pub(super) struct Processes {
    pub(super) table: Table,
    signals: OwnedFd,
    highest_mark: u64,
    /// The first process of each running command, by stream.
    leaders: BTreeMap<u32, Pid>,
    exits: VecDeque<(u32, WaitStatus)>,
    /// Cancelled commands whose exit is held back.
    dying: BTreeMap<u32, Burial>,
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

    pub(super) fn adopt(&mut self, leader: Pid, stream: u32) {
        self.leaders.insert(stream, leader);
        self.has_children = true;
    }

    /// Collects dead children: commands, and orphans that fell to the first process.
    pub(super) fn reap(&mut self) {
        let _ = rustix::io::read(&self.signals, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        self.is_behind = false;
        for _ in 0..REAPS_PER_TURN {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let commands = self.leaders.extract_if(.., |_, leader| *leader == pid);
                    self.exits.extend(commands.map(|(stream, _)| (stream, status)));
                }
                Ok(None) => return,
                Err(_) => return self.has_children = false,
            }
        }
        self.is_behind = true;
    }

    /// The next command that has exited. A cancelled one comes once all that it started is gone,
    /// or the next command could meet a limit that the dead still count against.
    pub(super) fn next_exit(&mut self) -> Option<(u32, WaitStatus)> {
        let mut dying = std::mem::take(&mut self.dying);
        dying.retain(|&stream, burial| self.is_still_dying(stream, burial));
        self.dying = dying;
        let next = self.exits.iter().position(|(stream, _)| !self.dying.contains_key(stream));
        self.exits.remove(next?)
    }

    /// When an exit that is held back must be let through.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.dying.values().map(|burial| burial.until).min()
    }

    pub(super) fn cancel(&mut self, stream: u32) {
        let burial = self.kill_tree(stream);
        self.dying.entry(stream).or_insert(burial);
    }

    pub(super) fn signal(&self, stream: u32, signal: i32) {
        if let Some(&leader) = self.leaders.get(&stream) {
            let _ = sys::signal_group(leader, signal);
        }
    }

    /// Kills everything that a command started.
    ///
    /// Nothing is reaped meanwhile, so a tree that keeps forking fills the process limit with its
    /// own dead and cannot outrun the scan.
    fn kill_tree(&self, stream: u32) -> Burial {
        let kill = |pid| rustix::process::kill_process(pid, Signal::KILL);
        // gVisor signals a group one by one, and a shell must not outlive its child to report it.
        let _ = self.leaders.get(&stream).copied().map(kill);
        self.signal(stream, libc::SIGKILL);
        let tree = || self.table.pids().into_iter().filter(|&pid| self.origin(pid) == Some(stream));
        Burial { killed: kill_until_none_is_new(tree, kill), until: Instant::now() + BURIAL_TIME }
    }

    /// On gVisor a fork that is under way outlasts the signal, and its child can come after the
    /// scan. It is there by the time that its parent is dead, so each death calls for another scan.
    fn is_still_dying(&self, stream: u32, burial: &mut Burial) -> bool {
        let before = burial.killed.len();
        burial.killed.retain(|&pid| exists(pid));
        if burial.killed.len() < before {
            let again = self.kill_tree(stream);
            if !again.killed.is_subset(&burial.killed) {
                burial.killed.extend(again.killed);
                burial.until = again.until;
            }
        }
        !burial.killed.is_empty() && Instant::now() < burial.until
    }

    /// For a bare guest that has lost its broker. Before ABI 6 it cannot, and the host must.
    pub(super) fn kill_all(&self) {
        if self.table.marks.is_some() {
            let kill = |pid| rustix::process::kill_process(pid, Signal::KILL);
            kill_until_none_is_new(|| self.table.pids().into_iter(), kill);
        }
    }

    /// Kills all that a command started, and reaps until that no longer counts against the limit.
    pub(super) fn bury(&mut self, stream: u32) {
        let mut burial = self.kill_tree(stream);
        while self.is_still_dying(stream, &mut burial) {
            std::thread::sleep(Duration::from_millis(1));
            self.reap();
        }
    }
}

fn exists(pid: Pid) -> bool {
    rustix::process::test_kill_process(pid).is_ok()
}
