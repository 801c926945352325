//! The set-up stage: carries out a backend's [`Order`], then becomes the guest or runs `runsc`.
//!
//! The host may be large and have many threads, so it only spawns this small program. The stage
//! forks into new namespaces and exits. Its child builds the boundary around itself. See `bare` for
//! hosts that have none to give.

mod bare;
mod grants;
mod gvisor;
mod identity;
mod network;
mod restrict;
mod rootfs;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::CWD;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit};
use rustix::thread::{CpuSet, ThreadNameSpaceType};

pub(crate) use gvisor::leave_root;

use crate::serve::{Cgroup, Inherited};
use crate::sys::boundary;
use crate::wire::plan::{Controls, MAX_PACKET, Order, Plan, Report, StageError, Step};
use crate::wire::{GREETING, packet};

const NAMESPACES_BUT_NETWORK: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

type Result<T> = std::result::Result<T, StageError>;

/// Names the step that an error belongs to.
trait During<T> {
    fn during(self, step: Step, subject: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display> During<T> for std::result::Result<T, E> {
    fn during(self, step: Step, subject: &str) -> Result<T> {
        self.map_err(|error| StageError {
            step,
            subject: subject.into(),
            reason: error.to_string(),
        })
    }
}

/// Returns in the sandbox's first process, inside the finished boundary.
pub(crate) fn enter() -> io::Result<Inherited> {
    let host = rustix::stdio::stdout();
    build(host).or_else(|error| {
        packet::send(host, &Report::Failed(error), &[])?;
        Err(io::Error::other("the boundary could not be built"))
    })
}

fn build(host: BorrowedFd<'_>) -> Result<Inherited> {
    let order = receive_order(host).during(Step::Exchange, "reading the plan")?;
    let host_process = rustix::process::getppid()
        .ok_or(rustix::io::Errno::SRCH)
        .and_then(|parent| rustix::process::pidfd_open(parent, PidfdFlags::empty()))
        .during(Step::Exchange, "watching the host process")?;
    match order {
        Order::Namespaced(plan) => build_in_namespaces(plan, host, host_process),
        Order::Bare(plan) => bare::build(&plan, host, host_process),
    }
}

fn build_in_namespaces(
    plan: Plan,
    host: BorrowedFd<'_>,
    host_process: OwnedFd,
) -> Result<Inherited> {
    // Each grant is an open file until it is mounted. The guest sets the commands' own limit later.
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .during(Step::Exchange, "raising the limit on open files")?;
    // Only real root can id-map a mount. An ordinary user can copy one only from inside.
    let mut trees = None;
    if plan.privileged {
        rustix::thread::set_thread_groups(&[]).during(Step::Identity, "dropping root's groups")?;
        trees = Some(grants::open_all(&plan)?);
    }
    let from_parent = fork_first_process(&plan, host)?;

    rustix::process::setsid().during(Step::Identity, "leaving the caller's terminal")?;
    rootfs::detach_from_host()?;
    let trees = trees.map_or_else(|| grants::open_all(&plan), Ok)?;
    // The sandbox's user may be unable to open these.
    let image = plan.image.as_deref().map(|path| grants::open_without_links(CWD, path));
    let image = image.transpose().during(Step::Grant, "the root file system")?;
    let open_score = |_| File::options().write(true).open("/proc/self/oom_score_adj");
    let oom_score =
        plan.runtime.as_ref().map(open_score).transpose().during(Step::Proc, "/proc")?;
    identity::assume(plan.inside()).during(Step::Identity, "becoming the sandbox's user")?;
    rustix::system::sethostname(plan.hostname.as_bytes()).during(Step::Root, "the host name")?;
    let root = rootfs::build(&plan, &trees, image.as_ref())?;
    let network = hear_from_parent(&from_parent).ok_or(rustix::io::Errno::MFILE.into());
    network.and_then(network::join).during(Step::Network, "the network")?;
    if let Some((argv, oom_score)) = plan.runtime.as_ref().zip(oom_score) {
        // These lead out of the new root.
        drop((image, trees, from_parent));
        join_cgroup(host).during(Step::Exchange, "taking on the limits")?;
        let built = Report::Built { landlock_abi: 0, guest: 1 };
        packet::send(host, &built, &[]).during(Step::Exchange, "reporting")?;
        let Err(error) = gvisor::supervise(argv, &host_process, oom_score);
        // The host now listens to standard error.
        let _ = writeln!(io::stderr(), "cannot run it: {error}");
        std::process::exit(1);
    }
    let ruleset = restrict::Ruleset::new(&plan, &trees, &root)?;
    network::open_low_ports().during(Step::Network, "loopback")?;

    let cgroup = receive_controls(host).during(Step::Exchange, "taking on the limits")?;
    let landlock_abi = ruleset.enforce()?;
    restrict::drop_capabilities().during(Step::Privileges, "dropping capabilities")?;
    packet::send(host, &Report::Built { landlock_abi, guest: 1 }, &[])
        .during(Step::Exchange, "reporting")?;
    Inherited::from_socket(cgroup, host_process).during(Step::Exchange, "taking the stream")
}

fn receive_order(host: BorrowedFd<'_>) -> io::Result<Order> {
    let (greeting, _) = packet::receive::<[u8; 8]>(host, GREETING.len())?;
    if greeting != GREETING {
        return Err(io::Error::other("the guest is from another version of cagekit"));
    }
    Ok(packet::receive(host, MAX_PACKET)?.0)
}

/// Returns in the child once its ids are mapped, with the socket on which its network will come.
///
/// A network namespace takes about as long to make as the root, so the parent makes it meanwhile.
/// The host waits for the parent's exit before any command runs.
fn fork_first_process(plan: &Plan, host: BorrowedFd<'_>) -> Result<OwnedFd> {
    let (from_parent, to_child) = packet::pair().during(Step::Exchange, "making a socket")?;
    // CLONE_PARENT makes it the host's own child, so no process has to stay behind to reap it.
    let forked = boundary::fork_into(NAMESPACES_BUT_NETWORK | libc::CLONE_PARENT);
    let Some(child) = forked.during(Step::Namespaces, "creating namespaces")? else {
        drop(to_child);
        hear_from_parent(&from_parent);
        return Ok(from_parent);
    };
    let pidfd = hand_over(child, host).during(Step::Exchange, "handing over the first process")?;
    identity::map(child, plan.inside(), plan.outside).during(Step::Identity, "mapping ids")?;
    rustix::thread::move_into_thread_name_spaces(pidfd.as_fd(), ThreadNameSpaceType::USER)
        .during(Step::Namespaces, "joining the user namespace")?;
    packet::send(&to_child, &true, &[]).during(Step::Exchange, "releasing the first process")?;
    let network = network::make(plan.runtime.is_none()).during(Step::Network, "the network")?;
    packet::send(&to_child, &true, &[network.as_fd()]).during(Step::Exchange, "passing it on")?;
    std::process::exit(0)
}

fn hear_from_parent(from_parent: &OwnedFd) -> Option<OwnedFd> {
    match packet::receive::<bool>(from_parent, 1) {
        Ok((_, mut fds)) => fds.pop(),
        // It has failed, and has said why.
        Err(_) => std::process::exit(1),
    }
}

fn hand_over(child: Pid, host: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty())?;
    packet::send(host, &Report::Forked(child.as_raw_pid()), &[pidfd.as_fd()]).map(|()| pidfd)
}

fn join_cgroup(host: BorrowedFd<'_>) -> io::Result<()> {
    for join in receive_controls(host)?.joins {
        rustix::io::write(join, b"0")?;
    }
    Ok(())
}

fn receive_controls(host: BorrowedFd<'_>) -> io::Result<Cgroup> {
    let (controls, fds) = packet::receive::<Controls>(host, 8192)?;
    if let Some(cores) = &controls.cores {
        let mut set = CpuSet::new();
        cores.iter().filter(|&&core| core < CpuSet::MAX_CPU).for_each(|&core| set.set(core));
        rustix::thread::sched_setaffinity(None, &set)?;
    }
    let mut fds = fds.into_iter();
    let mut next = || fds.next().ok_or_else(|| io::Error::other("a cgroup file is missing"));
    Ok(Cgroup {
        joins: (0..controls.joins).map(|_| next()).collect::<io::Result<Vec<OwnedFd>>>()?,
        oom_kills: controls.counts_oom_kills.then(&mut next).transpose()?,
        refused_forks: controls.counts_refused_forks.then(&mut next).transpose()?,
    })
}
