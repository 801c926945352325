//! Calls that name a process: those that change scheduling, and those that send signals where the
//! kernel's Landlock cannot confine signals.
//!
//! Without a PID namespace, the id in such a call could be that of a host process. Even an id that
//! belongs to the sandbox at the time of a check could be reused before the kernel acts on it.

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::caller::Caller;
use crate::marks::{MarkRange, all_processes, signal_if};
use crate::sys::broker::{Response, signal_thread};

/// Lets the kernel make the call if `target` is the calling thread or its process.
///
/// Those are the only ids that cannot be reused while the call is in progress. Continuing is safe
/// because `target` is in a register, and the decision depends on nothing else in the call.
pub(super) fn allow_on_self(caller: &Caller, target: i32) -> Result<Response> {
    let is_self = target == caller.thread.as_raw_pid() || target == caller.process()?.as_raw_pid();
    if is_self { Ok(Response::Continue) } else { Err(Errno::PERM) }
}

/// Handles a call that changes the scheduling of `target`.
///
/// Another thread of the caller's process could exit, and its id be reused, so the call is not made
/// on one. Scheduling calls are only hints, so the broker reports success for such a thread.
pub(super) fn set_scheduling(caller: &Caller, target: i32) -> Result<Response> {
    if let Ok(response) = allow_on_self(caller, target) {
        return Ok(response);
    }
    // Signal 0 sends nothing, and only checks that the thread belongs to the process.
    match signal_thread(caller.process()?, target, 0) {
        Ok(()) => Ok(Response::Done),
        Err(_) => Err(Errno::PERM),
    }
}

/// Handles `kill`. The broker sends the signal itself, and only to processes with the sandbox's
/// mark. So `kill -1` reaches nothing outside the sandbox, and spares the guest, which has no mark.
pub(super) fn kill(
    caller: &Caller,
    mark_range: MarkRange,
    target: i32,
    signal: i32,
) -> Result<Response> {
    let caller_pid = caller.process()?;
    let target_id = Pid::from_raw(target.checked_abs().ok_or(Errno::SRCH)?).ok_or(Errno::SRCH)?;

    // A positive target is one process.
    if target > 0 {
        if target_id == caller_pid {
            return Ok(Response::Continue);
        }
        signal_if(target_id, signal, || mark_range.has_process(target_id))?;
        return Ok(Response::Done);
    }

    // A target of -1 is every process but the caller. Any other negative target is a process group.
    let is_target = |pid| match target {
        -1 => pid != caller_pid,
        _ => rustix::process::getpgid(Some(pid)) == Ok(target_id),
    };
    let mut has_signalled = false;
    for pid in all_processes().filter(|&pid| mark_range.has_process(pid)) {
        // The mark is checked again once the pidfd is open, in case the id has been reused.
        if signal_if(pid, signal, || mark_range.has_process(pid) && is_target(pid)).is_ok() {
            has_signalled = true;
        }
    }
    if has_signalled { Ok(Response::Done) } else { Err(Errno::SRCH) }
}

/// Handles `tkill`, with which musl signals a process's other threads. The broker uses `tgkill`
/// instead, for which the kernel checks that the thread belongs to the caller's process.
pub(super) fn kill_thread(caller: &Caller, thread: i32, signal: i32) -> Result<Response> {
    if thread == caller.thread.as_raw_pid() {
        return Ok(Response::Continue);
    }
    signal_thread(caller.process()?, thread, signal)?;
    Ok(Response::Done)
}
