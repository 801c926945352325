//! Bare mode's broker: it makes, for the sandbox, the system calls that Landlock does not cover.
//!
//! It is the guest's parent and stays outside the boundary, as the sandbox's user with no
//! capabilities, so it can do nothing that the call itself could not. It copies a call's arguments
//! once, checks the copy, and acts on the copy. If it dies, each of these calls fails with `ENOSYS`.
//!
//! It also stands in for the PID namespace: when the guest or the host ends, it kills the rest.

mod caller;
mod files;
mod loopback;
mod processes;
mod sockets;
mod terminals;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use crate::UNDO_TIME;
use crate::marks::{Marks, all_processes};
use crate::sys::broker::{Answer, Listener, Notice};
use crate::wire::packet;
use caller::Caller;
pub(crate) use files::Writable;
pub(crate) use loopback::Loopback;
use sockets::Sockets;

/// What the broker is given.
pub(crate) struct Post {
    /// The guest sends its filter's listener here.
    pub(crate) from_guest: OwnedFd,
    /// Pidfds of the guest and the host. The sandbox ends with either.
    pub(crate) guest: OwnedFd,
    pub(crate) host: OwnedFd,
    /// Closing it tells the guest to end. The stream may not, since a fork of the host can hold it.
    pub(crate) lifeline: OwnedFd,
    pub(crate) marks: Marks,
    pub(crate) writable: Writable,
    pub(crate) loopback: Loopback,
}

struct Broker {
    listener: Arc<Listener>,
    marks: Marks,
    writable: Writable,
    sockets: Sockets,
}

/// Serves, then removes all that is left of the sandbox. An exit code of 0 tells the host so.
pub(crate) fn run(post: Post, private_folder: &Path) -> ! {
    let marks = post.marks;
    let _ = serve(post);
    end_descendants(marks);
    let _ = crate::erase::erase(private_folder);
    std::process::exit(0)
}

fn serve(post: Post) -> io::Result<()> {
    let Post { from_guest, guest, host, lifeline, marks, writable, loopback } = post;
    if !is_readable_first(&from_guest, &[&guest, &host], None)? {
        return Ok(());
    }
    let (true, mut fds) = packet::receive(&from_guest, 1)? else { return Ok(()) };
    let listener = Arc::new(Listener::new(fds.pop().ok_or(Errno::BADF)?));
    let mut broker = Broker { listener, marks, writable, sockets: Sockets::new(marks, loopback) };
    while is_readable_first(&broker.listener.0, &[&guest, &host], None)? {
        broker.answer_next();
    }

    if has_ended(&guest) {
        return Ok(());
    }
    // A guest that has outlived the host takes back its unfinished file calls before it exits. It
    // needs the broker for that, to put back modes and times. Commands get no such time.
    marks.kill_all();
    drop(lifeline);
    let deadline = Instant::now() + UNDO_TIME;
    while let Some(left) = deadline.checked_duration_since(Instant::now())
        && is_readable_first(&broker.listener.0, &[&guest], Some(left))?
    {
        broker.answer_next();
    }
    Ok(())
}

fn has_ended(process: &OwnedFd) -> bool {
    let mut exited = [PollFd::new(process, PollFlags::IN)];
    rustix::event::poll(&mut exited, Some(&Timespec::default())) == Ok(1)
}

/// Whether `source` is readable before one of the `processes` has ended or the time is up.
fn is_readable_first(
    source: &OwnedFd,
    processes: &[&OwnedFd],
    time: Option<Duration>,
) -> Result<bool> {
    let mut fds = vec![PollFd::new(source, PollFlags::IN)];
    fds.extend(processes.iter().map(|process| PollFd::new(*process, PollFlags::IN)));
    let time = time.and_then(|time| Timespec::try_from(time).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, time.as_ref()))?;
    Ok(fds[0].revents().contains(PollFlags::IN)
        && fds[1..].iter().all(|fd| fd.revents().is_empty()))
}

impl Broker {
    fn answer_next(&mut self) {
        if let Some(notice) = self.listener.receive()
            && let Some(answer) = self.consider(&notice).transpose()
        {
            self.listener.answer(notice.id, answer);
        }
    }

    /// Gives `None` for a call that is answered later.
    fn consider(&mut self, notice: &Notice) -> Result<Option<Answer>> {
        let caller = Caller::open(notice.thread)?;
        if !self.listener.is_waiting(notice.id) {
            return Ok(None);
        }
        // The kernel ignores the upper half of an `int`.
        let ([_, address, ..], [a, b, c, ..]) =
            (notice.arguments, notice.arguments.map(|it| it as i32));
        Ok(Some(match notice.number {
            libc::SYS_socket => self.sockets.create(a, b)?,
            libc::SYS_bind => self.sockets.bind(&caller, a, &caller.socket_address(address, c)?)?,
            libc::SYS_listen => self.sockets.listen(&caller, a, b)?,
            libc::SYS_connect => {
                let (listener, id) = (Arc::clone(&self.listener), notice.id);
                let address = caller.socket_address(address, c)?;
                let answer = move |answer| listener.answer(id, answer);
                return self
                    .sockets
                    .connect(&caller, a, &address, &self.writable, answer)
                    .map(|()| None);
            }
            libc::SYS_ioctl => terminals::open_peer(&caller, a, c)?,
            libc::SYS_kill => processes::kill(&caller, self.marks, a, b)?,
            libc::SYS_tkill => processes::kill_thread(&caller, a, b)?,
            libc::SYS_tgkill | libc::SYS_rt_sigqueueinfo | libc::SYS_rt_tgsigqueueinfo => {
                processes::only_itself(&caller, a)?
            }
            libc::SYS_sched_setaffinity
            | libc::SYS_sched_setattr
            | libc::SYS_sched_setparam
            | libc::SYS_sched_setscheduler => processes::schedule(&caller, a)?,
            libc::SYS_setpriority | libc::SYS_ioprio_set => processes::schedule(&caller, b)?,
            libc::SYS_fcntl => processes::only_itself(&caller, c)?,
            _ => files::change(&caller, notice, &self.writable)?,
        }))
    }
}

fn is_child(pid: Pid) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::Pid(pid), peek).is_ok()
}

/// Orphans fall to this process, so nothing of the sandbox is left once it has no children.
fn end_descendants(marks: Marks) {
    // A process may be stuck in the kernel.
    const DYING_TIME: Duration = Duration::from_secs(30);
    let began = Instant::now();
    while began.elapsed() < DYING_TIME {
        // A fork bomb can supply orphans as fast as they are collected.
        let reaps = std::iter::repeat_with(|| rustix::process::wait(WaitOptions::NOHANG)).take(256);
        if reaps.take_while(|reaped| !matches!(reaped, Ok(None))).any(|reaped| reaped.is_err()) {
            return;
        }
        marks.kill_all();
        // The guest has no mark. A child's number is safe to use until it is reaped.
        for child in all_processes().filter(|&pid| is_child(pid)) {
            let _ = rustix::process::kill_process(child, Signal::KILL);
        }
        std::thread::sleep(began.elapsed() / 16);
    }
}
