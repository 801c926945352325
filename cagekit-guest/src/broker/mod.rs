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

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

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
    /// Pidfds of the guest and the host. It serves until either ends.
    pub(crate) watched: [OwnedFd; 2],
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

fn serve(Post { from_guest, watched, marks, writable, loopback }: Post) -> io::Result<()> {
    if !is_readable_first(&from_guest, &watched)? {
        return Ok(());
    }
    let (true, mut fds) = packet::receive(&from_guest, 1)? else { return Ok(()) };
    let listener = Arc::new(Listener::new(fds.pop().ok_or(Errno::BADF)?));
    let mut broker = Broker { listener, marks, writable, sockets: Sockets::new(marks, loopback) };
    while is_readable_first(&broker.listener.0, &watched)? {
        if let Some(notice) = broker.listener.receive()
            && let Some(answer) = broker.consider(&notice).transpose()
        {
            broker.listener.answer(notice.id, answer);
        }
    }
    Ok(())
}

fn is_readable_first(source: &OwnedFd, [guest, host]: &[OwnedFd; 2]) -> Result<bool> {
    let mut fds = [source, guest, host].map(|fd| PollFd::new(fd, PollFlags::IN));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
    Ok(fds[0].revents().contains(PollFlags::IN)
        && fds[1..].iter().all(|fd| fd.revents().is_empty()))
}

impl Broker {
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
