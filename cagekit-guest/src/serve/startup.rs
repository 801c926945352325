//! The guest's first steps: it waits for the host's [`Setup`], and confines itself.

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::command::spawner::Spawner;
use super::confine::confine_self;
use super::forwarded_calls::ForwardedCalls;
use super::limits::LimitMonitor;
use super::limits::memory::SocketBuffers;
use super::machine::MachineView;
use super::processes::Processes;
use super::usage::UsageMeter;
use super::{BareMode, CgroupFiles};
use crate::machine::MachineFiles;
use crate::wire::{self, Decoder, FrameBody, Setup, ToGuest};

/// The parts of the guest that depend on the host's [`Setup`].
pub(super) struct Initialised {
    pub(super) spawner: Spawner,
    pub(super) processes: Processes,
    pub(super) limits: LimitMonitor,
    pub(super) machine: MachineView,
    pub(super) usage: UsageMeter,
    pub(super) forwarded_calls: ForwardedCalls,
}

/// Confines the guest, and prepares it to run commands.
pub(super) fn initialise(
    setup: Setup,
    cgroup: CgroupFiles,
    machine_files: Option<MachineFiles>,
    bare: Option<BareMode>,
    to_watch: Option<OwnedFd>,
) -> io::Result<Initialised> {
    // This socket must be opened before the seccomp filter is installed.
    let socket_buffers =
        if setup.limits.memory_limit.is_some() { SocketBuffers::open() } else { None };
    // The cores only make programs count right. A container's cgroup may forbid them, and then
    // limits the processor time all the same.
    let _ = setup.machine.move_to_cores();
    confine_self(&setup, bare.as_ref())?;
    let forwarded_calls = ForwardedCalls::install(&setup)?;
    let machine = MachineView::new(machine_files);

    let usage = UsageMeter::new(setup.machine.memory_bytes);
    let mark_range = bare.as_ref().map(|bare| bare.mark_range);
    let limits = LimitMonitor::new(
        &setup.limits,
        cgroup.oom_kills,
        cgroup.refused_forks,
        cgroup.memory_stat,
        socket_buffers,
        to_watch,
    )?;
    let mut processes = Processes::new(mark_range)?;
    if setup.root.is_some() && setup.limits.has_own_kernel {
        processes.count_users_apart(setup.limits.max_processes);
    }
    let spawner = Spawner::new(setup, cgroup.join_files, bare.map(|bare| bare.command_ruleset))?;
    Ok(Initialised { spawner, processes, limits, machine, usage, forwarded_calls })
}

/// Waits for the host's first message. Returns `None` if the host disconnects or dies first.
pub(super) fn receive_setup(
    from_host: &OwnedFd,
    host_liveness: Option<&OwnedFd>,
    decoder: &mut Decoder,
) -> io::Result<Option<Setup>> {
    loop {
        if let Some(frame) = decoder.next_frame().map_err(io::Error::other)? {
            if let FrameBody::Message(bytes) = frame.body
                && let Ok(ToGuest::Setup(setup)) = wire::decode(bytes)
            {
                return Ok(Some(setup));
            }
            return Err(io::Error::other("the host did not begin with the set-up"));
        }

        let mut fds = vec![PollFd::new(from_host, PollFlags::IN)];
        if let Some(fd) = host_liveness {
            fds.push(PollFd::new(fd, PollFlags::IN));
        }
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;

        let host_died = fds.get(1).is_some_and(|fd| !fd.revents().is_empty());
        if host_died || !read_from_host(from_host, decoder)? {
            return Ok(None);
        }
    }
}

/// Reads once into the decoder. Returns whether the host's stream is still open.
pub(super) fn read_from_host(from_host: &OwnedFd, decoder: &mut Decoder) -> io::Result<bool> {
    match rustix::io::read(from_host, decoder.unfilled()) {
        Ok(0) | Err(Errno::CONNRESET) => return Ok(false),
        Ok(count) => decoder.advance(count),
        Err(Errno::AGAIN | Errno::INTR) => {}
        Err(errno) => return Err(errno.into()),
    }
    Ok(true)
}
