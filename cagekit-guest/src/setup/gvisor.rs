//! For gVisor: runs `runsc` inside the boundary, and prepares the guest that `runsc` starts.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::Shutdown;
use rustix::process::{Pid, PidfdFlags};

use super::{identity, network, restrict};
use crate::sys;
use crate::wire::plan::{CRASH_LOG, Ids, SANDBOX_USER};

const NOBODY: u32 = 65_534;

/// Starts the runtime on the stream, and exits when it or the host does. This is the first process
/// of the PID namespace, so that ends all of the runtime's processes.
pub(super) fn supervise(
    argv: &[String],
    host_process: &OwnedFd,
    oom_score: File,
) -> io::Result<Infallible> {
    let (program, arguments) = argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    sys::set_blocked_signals(0)?;
    let stream = Stdio::from(rustix::stdio::stdin().try_clone_to_owned()?);
    let runtime = Command::new(program).args(arguments).stdout(stream).spawn()?;
    let runtime = rustix::process::pidfd_open(Pid::from_child(&runtime), PidfdFlags::empty())?;
    // The memory cap should end everything, not one of the runtime's processes without a word.
    rustix::io::write(oom_score, b"1000")?;
    let mut either = [&runtime, host_process].map(|process| PollFd::new(process, PollFlags::IN));
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut either, None))?;
    if either[0].revents().is_empty() {
        // The host has died. At the stream's end the guest takes back unfinished file calls, and exits.
        rustix::net::shutdown(rustix::stdio::stdin(), Shutdown::Both)?;
        let time = Timespec::try_from(crate::UNDO_TIME).unwrap_or_default();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut either[..1], Some(&time)))?;
    }
    let _ = File::open(CRASH_LOG).and_then(|log| io::copy(&mut log.take(2000), &mut io::stderr()));
    std::process::exit(0)
}

/// A rootless `runsc` has one user, root, who owns the sandbox's files. This takes that user's
/// place under the sandbox's own id, and gives up its powers.
pub(crate) fn leave_root() -> io::Result<()> {
    let failed = |step: &'static str| move |error| io::Error::other(format!("{step}: {error}"));
    // It is a tmpfs with no cap, and would be the sandbox's too.
    std::os::unix::fs::chown("/dev", Some(NOBODY), Some(NOBODY)).map_err(failed("closing /dev"))?;
    network::add_second_address().map_err(failed("setting up loopback"))?;
    sys::boundary::enter_user_namespace().map_err(failed("making a user namespace"))?;
    identity::map("self", SANDBOX_USER, Ids::ROOT).map_err(failed("mapping the sandbox's user"))?;
    restrict::drop_capabilities().map_err(failed("dropping capabilities"))
}
