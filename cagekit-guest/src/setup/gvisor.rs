//! The gVisor backend's two parts of the set-up: running `runsc` inside the boundary, and preparing
//! the guest that `runsc` starts.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::Shutdown;
use rustix::process::{Pid, PidfdFlags};

use super::proc_folder::ProcFolder;
use super::{identity, network, runtime_filter};
use crate::sys::broker::Listener;
use crate::wire::plan::{CRASH_LOG, Ids, Runtime, SANDBOX_USER};
use crate::{capabilities, sys};

const NOBODY: u32 = 65_534;

/// How much of the runtime's crash log is forwarded to the host.
const MAX_CRASH_LOG_BYTES: u64 = 2000;

/// Starts the runtime with the host's stream as its standard input, and exits when the runtime or
/// the host does. `runsc` passes on only the standard descriptors, so `to_watch` is its output.
///
/// This process is PID 1 of its namespace, so its exit makes the kernel kill all of the runtime's
/// processes.
pub(super) fn supervise(
    runtime: &Runtime,
    host_pidfd: &OwnedFd,
    oom_score_adj: File,
    to_watch: Option<OwnedFd>,
) -> io::Result<Infallible> {
    let (program, arguments) = runtime.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    let listener = match &runtime.filters {
        Some(filters) => runtime_filter::install(filters)?,
        None => None,
    };
    sys::set_blocked_signals(0)?;
    let output = match to_watch {
        Some(socket) => Stdio::from(socket),
        None => Stdio::null(),
    };
    let runtime = Command::new(program).args(arguments).stdout(output).spawn()?;
    let runtime_pidfd =
        rustix::process::pidfd_open(Pid::from_child(&runtime), PidfdFlags::empty())?;

    // Make this process the OOM killer's first choice. Reaching the memory limit then ends the
    // whole sandbox, instead of silently killing one of the runtime's processes.
    rustix::io::write(oom_score_adj, b"1000")?;

    let runtime_has_exited = wait_for_an_exit(&runtime_pidfd, host_pidfd, listener)?;
    if !runtime_has_exited {
        // The host has died. End the stream, which makes the guest roll back its unfinished file
        // calls and exit.
        rustix::net::shutdown(rustix::stdio::stdin(), Shutdown::Both)?;
        let timeout = Timespec::try_from(crate::ROLLBACK_TIMEOUT).unwrap_or_default();
        let runtime_exit = &mut [PollFd::new(&runtime_pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(runtime_exit, Some(&timeout)))?;
    }

    if let Ok(log) = File::open(CRASH_LOG) {
        let _ = io::copy(&mut log.take(MAX_CRASH_LOG_BYTES), &mut io::stderr());
    }
    std::process::exit(0)
}

/// Answers the runtime's calls until it or the host exits. Returns whether the runtime has.
fn wait_for_an_exit(
    runtime_pidfd: &OwnedFd,
    host_pidfd: &OwnedFd,
    listener: Option<Listener>,
) -> io::Result<bool> {
    loop {
        // A pidfd becomes readable when its process exits.
        let mut fds =
            vec![PollFd::new(runtime_pidfd, PollFlags::IN), PollFd::new(host_pidfd, PollFlags::IN)];
        if let Some(listener) = &listener {
            fds.push(PollFd::new(&listener.0, PollFlags::IN));
        }
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;

        let runtime_has_exited = !fds[0].revents().is_empty();
        let host_has_exited = !fds[1].revents().is_empty();
        match &listener {
            Some(listener) if !runtime_has_exited && !host_has_exited => {
                runtime_filter::answer(listener);
            }
            _ => return Ok(runtime_has_exited),
        }
    }
}

/// Turns a guest that runs as gVisor's root into the sandbox's unprivileged user.
///
/// A rootless `runsc` has only one user, root, who owns the sandbox's files. The guest enters a
/// user namespace in which that user appears as [`SANDBOX_USER`], and then drops all capabilities.
pub(crate) fn leave_root() -> io::Result<()> {
    let failed = |step: &'static str| move |error| io::Error::other(format!("{step}: {error}"));

    // `/dev` is a tmpfs with no size limit. Give it to another user, or the sandbox could fill it.
    std::os::unix::fs::chown("/dev", Some(NOBODY), Some(NOBODY))
        .map_err(failed("changing the owner of /dev"))?;
    network::add_second_address().map_err(failed("setting up loopback"))?;

    sys::boundary::enter_namespaces(libc::CLONE_NEWUSER)
        .map_err(failed("making a user namespace"))?;
    ProcFolder::open()
        .and_then(|proc| identity::write_id_maps(&proc, "self", SANDBOX_USER, Ids::ROOT, 1))
        .map_err(failed("mapping the sandbox's user"))?;
    capabilities::drop_all().map_err(failed("dropping capabilities"))
}
