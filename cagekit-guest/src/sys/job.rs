//! The calls with which `cagekit run`, on the host, takes part in its shell's job control.
//!
//! Unlike the rest of [`sys`](super), these run in a process that has threads.

use std::time::Duration;
use std::{io, mem, ptr};

use super::check;

/// Stops this process as `signal` would by default, whatever its handler is, and returns once it is
/// continued. With `includes_group`, the rest of the process group gets the signal too.
///
/// As usual, the kernel discards any stop signal but `SIGSTOP` if no shell could continue the
/// group. The function then returns at once.
pub fn stop_this_process(signal: i32, includes_group: bool) {
    // SAFETY: All zeros is a valid `sigset_t`, and a valid `sigaction` that means `SIG_DFL`. Every
    // pointer is null or refers to a local, and the action that is put back is the one that was
    // installed before. For `SIGSTOP` the calls to `sigaction` fail and change nothing.
    unsafe {
        let default_action: libc::sigaction = mem::zeroed();
        let mut previous_action: libc::sigaction = mem::zeroed();
        let mut only_signal: libc::sigset_t = mem::zeroed();
        let mut previous_mask: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&mut only_signal, signal);
        libc::sigaction(signal, &default_action, &mut previous_action);

        // This thread's own signal waits until the group has had its signal. If the shell continues
        // the group meanwhile, the kernel discards the waiting one, so the process stops only once.
        libc::pthread_sigmask(libc::SIG_BLOCK, &only_signal, &mut previous_mask);
        libc::raise(signal);
        if includes_group {
            libc::kill(0, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous_mask, ptr::null_mut());

        libc::sigaction(signal, &previous_action, ptr::null_mut());
    }
}

/// Keeps the kernel from stopping this process when it uses its terminal from the background. A
/// read then fails with `EIO`, and a write goes through.
pub fn ignore_terminal_stops() {
    for signal in [libc::SIGTTIN, libc::SIGTTOU] {
        // SAFETY: No handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Makes the kernel send this process `SIGCONT` after `delay`, which must not be zero, and each
/// second from then on. Nothing can keep the process stopped beyond that time.
pub fn continue_after(delay: Duration) -> io::Result<()> {
    // SAFETY: All zeros is a valid value of these three C types. The calls read and write only
    // these locals.
    unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_SIGNAL;
        event.sigev_signo = libc::SIGCONT;
        let mut timer: libc::timer_t = mem::zeroed();
        check(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer))?;

        let mut times: libc::itimerspec = mem::zeroed();
        times.it_value.tv_sec = delay.as_secs().try_into().unwrap_or(i32::MAX).into();
        times.it_value.tv_nsec = delay.subsec_nanos().into();
        times.it_interval.tv_sec = 1;
        check(libc::timer_settime(timer, 0, &times, ptr::null_mut())).map(drop)
    }
}
