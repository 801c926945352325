//! Ends a sandbox and removes what it leaves.

use std::os::fd::{AsFd, OwnedFd};
use std::process::ChildStderr;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use cagekit_core::sync::lock;
use cagekit_core::{Error, Result};
use cagekit_guest::marks::Marks;
use cagekit_link::{Boundary, Ending};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitId, WaitIdOptions};

use crate::bare::PrivateFolder;
use crate::cgroup::Group;

/// A process that waits on a dead network file system may never die.
const DYING_TIME: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

/// A sandbox's first process and its cgroup. Dropping it removes both, and blocks until then.
#[derive(Debug)]
pub(crate) struct Remains {
    /// When the first process of a PID namespace dies, the kernel kills the rest, and the other
    /// namespaces and the private files go with them.
    guest: OwnedFd,
    /// Without namespaces, it does that instead.
    broker: Option<Broker>,
    group: Mutex<Option<Group>>,
}

#[derive(Debug)]
pub(crate) struct Broker {
    pub(crate) process: OwnedFd,
    pub(crate) marks: Marks,
    pub(crate) folder: Arc<PrivateFolder>,
}

impl Remains {
    pub(crate) fn new(guest: OwnedFd, broker: Option<Broker>, group: Group) -> Self {
        Self { guest, broker, group: Mutex::new(Some(group)) }
    }

    fn kill(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.guest, Signal::KILL);
    }

    /// A scan of `/proc` with none to spare would find nothing to kill.
    fn await_free_descriptors(&self) -> bool {
        let has_enough = || [(); 3].map(|()| self.guest.try_clone()).iter().all(|it| it.is_ok());
        for _ in (0..DYING_TIME.tv_sec * 10).take_while(|_| !has_enough()) {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        has_enough()
    }

    fn remove(&self) -> Result<()> {
        let mut group = lock(&self.group);
        if group.is_some() {
            self.kill();
            let child = self.broker.as_ref().map_or(&self.guest, |broker| &broker.process);
            let mut exited = [PollFd::new(child, PollFlags::IN)];
            if retry_on_intr(|| rustix::event::poll(&mut exited, Some(&DYING_TIME))) == Ok(0) {
                *group = None;
                let cause = "it was killed, but a process in it is stuck in the kernel";
                return Err(Error::sandbox_lost(cause));
            }
            // It fails only if the host program has reaped it itself.
            let child = WaitId::PidFd(child.as_fd());
            let status =
                retry_on_intr(|| rustix::process::waitid(child.clone(), WaitIdOptions::EXITED));
            let is_clean = status.ok().flatten().and_then(|it| it.exit_status()) == Some(0);
            if let Some(broker) = &self.broker {
                if !is_clean {
                    if !self.await_free_descriptors() {
                        *group = None;
                        let cause =
                            "its commands may still run, as this process is out of open files";
                        return Err(Error::sandbox_lost(cause));
                    }
                    broker.marks.kill_all();
                }
                // The broker's user may have been unable to remove its top.
                broker.folder.erase().inspect_err(|_| *group = None)?;
            }
            *group = None;
        }
        Ok(())
    }
}

impl Drop for Remains {
    fn drop(&mut self) {
        let _ = self.remove();
    }
}

/// What can tell why a runtime ended.
#[derive(Debug)]
pub(crate) struct Witness {
    pub(crate) errors: ChildStderr,
    pub(crate) oom_kills: Option<OwnedFd>,
}

impl Witness {
    fn testify(&self) -> Ending {
        let mut buffer = [0; 4096];
        let mut text = |read: &dyn Fn(&mut [u8]) -> rustix::io::Result<usize>| {
            let length = read(&mut buffer).unwrap_or(0);
            String::from_utf8_lossy(&buffer[..length]).into_owned()
        };
        let counters =
            self.oom_kills.as_ref().map(|file| text(&|to| rustix::io::pread(file, to, 0)));
        let is_a_kill = |line: &str| line.starts_with("oom_kill ") && line != "oom_kill 0";
        if counters.is_some_and(|counters| counters.lines().any(is_a_kill)) {
            return Ending::OutOfMemory;
        }
        let _ = rustix::io::ioctl_fionbio(&self.errors, true);
        match text(&|to| rustix::io::read(&self.errors, to)) {
            silence if silence.is_empty() => Ending::Unknown,
            // A crash's stack follows the first paragraph.
            words => Ending::Because(words.split("\n\n").next().unwrap_or_default().to_owned()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Standing(Arc<Remains>, Option<Witness>);

impl Standing {
    pub(crate) fn new(remains: Remains, witness: Option<Witness>) -> Self {
        Self(Arc::new(remains), witness)
    }
}

#[async_trait]
impl Boundary for Standing {
    fn kill(&self) {
        self.0.kill();
    }

    async fn remove(&self) -> Result<()> {
        let remains = Arc::clone(&self.0);
        let removed = tokio::task::spawn_blocking(move || remains.remove()).await;
        // A runtime that is shutting down has no thread to lend.
        removed.unwrap_or_else(|_| self.0.remove())
    }

    async fn ending(&self) -> Ending {
        self.1.as_ref().map_or(Ending::Unknown, Witness::testify)
    }
}
