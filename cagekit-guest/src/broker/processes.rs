//! Calls that name a process: scheduling, and signals where Landlock has no scope for them.

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::caller::Caller;
use crate::marks::{Marks, all_processes, signal_if};
use crate::sys::broker::{Answer, signal_thread};

/// The caller's own numbers are the only ones that cannot pass to a host process before the kernel
/// uses them. They lie in registers, and nothing else of the call has been looked at.
pub(super) fn only_itself(caller: &Caller, target: i32) -> Result<Answer> {
    let is_own = target == caller.thread.as_raw_pid() || target == caller.process()?.as_raw_pid();
    if is_own { Ok(Answer::Proceed) } else { Err(Errno::PERM) }
}

/// Another thread's number could pass on. These calls are hints, so for one they only seem to work.
pub(super) fn schedule(caller: &Caller, target: i32) -> Result<Answer> {
    let is_sibling = || signal_thread(caller.process()?, target, 0).or(Err(Errno::PERM));
    only_itself(caller, target).or_else(|_| is_sibling().map(|()| Answer::Done))
}

/// The broker sends the signal, to marked processes alone. So `kill -1` ends no more than the
/// sandbox's own, and spares the guest.
pub(super) fn kill(caller: &Caller, marks: Marks, target: i32, signal: i32) -> Result<Answer> {
    let own = caller.process()?;
    let named = Pid::from_raw(target.checked_abs().ok_or(Errno::SRCH)?).ok_or(Errno::SRCH)?;
    if target > 0 {
        return match named == own {
            true => Ok(Answer::Proceed),
            false => signal_if(named, signal, || marks.are_on(named)).map(|()| Answer::Done),
        };
    }
    let is_meant = |pid| match target {
        -1 => pid != own,
        _ => rustix::process::getpgid(Some(pid)) == Ok(named),
    };
    let members = all_processes().filter(|&pid| marks.are_on(pid));
    let sent = members
        .filter(|&pid| signal_if(pid, signal, || marks.are_on(pid) && is_meant(pid)).is_ok())
        .count();
    if sent > 0 { Ok(Answer::Done) } else { Err(Errno::SRCH) }
}

/// musl signals its other threads with `tkill`. With `tgkill`, the kernel checks whose they are.
pub(super) fn kill_thread(caller: &Caller, thread: i32, signal: i32) -> Result<Answer> {
    if thread == caller.thread.as_raw_pid() {
        return Ok(Answer::Proceed);
    }
    signal_thread(caller.process()?, thread, signal).map(|()| Answer::Done)
}
