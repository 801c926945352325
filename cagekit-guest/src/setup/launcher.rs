//! The launcher: a process that builds the system once, and forks the first process of each later
//! sandbox inside it.
//!
//! That process need not be spawned by a large host, copy the host's mounts, bind the system's files,
//! pivot, or unmount the old root. Each of its namespaces is new, as in any other launch.
//!
//! The launcher holds nothing of any sandbox. It reads no plan, and closes a request's descriptors as
//! soon as it has forked. It exits when its host does, when the host's mounts change, and when it has
//! been idle for [`LAUNCHER_IDLE_TIMEOUT`].

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::UCred;

use super::proc_folder::ProcFolder;
use super::ruleset::Ruleset;
use super::{
    Result, StepContext, identity, machine, namespaced, network, raise_open_file_limit,
    receive_plan, shared_root,
};
use crate::serve::Inherited;
use crate::sys::boundary;
use crate::wire::plan::{
    BoundaryPlan, Ids, LAUNCHER_IDLE_TIMEOUT, LauncherPlan, NamespacePlan, SANDBOX_USER, Step,
};
use crate::wire::{self, packet};

/// A request holds two ids.
const MAX_REQUEST_BYTES: usize = 16;

/// The namespaces that a sandbox's first process makes itself. They take the longest, and the launcher
/// can serve the next request meanwhile.
const LATER_NAMESPACES: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Runs the launcher, whose requests arrive on `host`. This function returns only on failure, or in a
/// process that is to become a guest. `host` is that guest's own socket by then.
pub(super) fn run(
    plan: &LauncherPlan,
    host: BorrowedFd<'_>,
    host_pidfd: OwnedFd,
) -> Result<Inherited> {
    raise_open_file_limit().during(Step::Exchange, "raising the limit on open files")?;
    let proc = ProcFolder::open().during(Step::Proc, "/proc")?;
    let host_mounts = proc.open_file("self/mountinfo").during(Step::Proc, "/proc")?;
    prepare_to_mount(plan, &proc).during(Step::Namespaces, "creating namespaces")?;
    shared_root::build(&plan.nodes)?;

    serve_requests(host, &host_pidfd, proc, host_mounts).during(Step::Exchange, "forking")?;

    // From here on, this is PID 1 of a sandbox. Its ids have been mapped by the time that a plan comes.
    match receive_plan(host).during(Step::Exchange, "reading the plan")? {
        (BoundaryPlan::Namespaced(sandbox), None)
            if sandbox.suits_a_launcher() && sandbox.nodes == plan.nodes =>
        {
            complete_boundary(&sandbox, host, host_pidfd)
        }
        _ => Err("it is not for this launcher").during(Step::Exchange, "the plan"),
    }
}

/// Enters a mount namespace. An ordinary user needs a user namespace for that, and keeps its ids there.
fn prepare_to_mount(plan: &LauncherPlan, proc: &ProcFolder) -> io::Result<()> {
    if plan.privileged {
        rustix::thread::set_thread_groups(&[])?;
    } else {
        let uid = rustix::process::geteuid().as_raw();
        let gid = rustix::process::getegid().as_raw();
        boundary::enter_namespaces(libc::CLONE_NEWUSER)?;
        identity::write_id_maps(proc, "self", Ids { uid, gid }, Ids { uid, gid }, 1)?;
    }
    boundary::enter_namespaces(libc::CLONE_NEWNS)
}

/// Forks a sandbox's first process for each request, and returns in that process, which has then closed
/// `proc` and `host_mounts`. The launcher itself only exits.
fn serve_requests(
    host: BorrowedFd<'_>,
    host_pidfd: &OwnedFd,
    proc: ProcFolder,
    host_mounts: File,
) -> io::Result<()> {
    while wait_for_request(host, host_pidfd, &host_mounts)? {
        let request = packet::receive_packet(host, MAX_REQUEST_BYTES)?;
        if !request.sender.is_some_and(is_host_as_it_was) {
            break;
        }
        let host_ids: Ids = wire::decode(&request.bytes).map_err(io::Error::other)?;
        let Ok([stream, control]) = <[OwnedFd; 2]>::try_from(request.fds) else { break };

        // With `CLONE_PARENT` the new process is the host's child, as in any other launch.
        let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::CLONE_PARENT;
        let Some(child) = boundary::fork_with_flags(flags)? else {
            rustix::stdio::dup2_stdin(stream)?;
            rustix::stdio::dup2_stdout(control)?;
            return Ok(());
        };
        // A process without ids reports itself that it cannot take them.
        let _ = identity::write_id_maps(&proc, child, SANDBOX_USER, host_ids, 1);
        if namespaced::report_forked(child, control.as_fd()).is_err() {
            // The host and the new process would otherwise wait for each other.
            let _ = rustix::net::shutdown(&control, rustix::net::Shutdown::Both);
        }
    }
    std::process::exit(0)
}

/// Returns whether a request has come, and the launcher may still serve it.
fn wait_for_request(
    host: BorrowedFd<'_>,
    host_pidfd: &OwnedFd,
    host_mounts: &File,
) -> io::Result<bool> {
    let mut fds = [
        PollFd::new(&host, PollFlags::IN),
        PollFd::new(host_pidfd, PollFlags::IN),
        // A list of mounts reports each change as `POLLPRI`.
        PollFd::new(host_mounts, PollFlags::PRI),
    ];
    let timeout = Timespec::try_from(LAUNCHER_IDLE_TIMEOUT).unwrap_or_default();
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&timeout)))?;
    let [has_request, host_has_died, mounts_have_changed] = fds.map(|fd| !fd.revents().is_empty());
    Ok(has_request && !host_has_died && !mounts_have_changed)
}

/// The socket stays open in a forked child of the host, and in a host that has given up root. Neither
/// may use the launcher's rights.
fn is_host_as_it_was(sender: UCred) -> bool {
    Some(sender.pid) == rustix::process::getppid()
        && sender.uid == rustix::process::getuid()
        && sender.gid == rustix::process::getgid()
}

fn complete_boundary(
    plan: &NamespacePlan,
    host: BorrowedFd<'_>,
    host_pidfd: OwnedFd,
) -> Result<Inherited> {
    boundary::enter_namespaces(LATER_NAMESPACES).during(Step::Namespaces, "creating namespaces")?;
    rustix::process::setsid().during(Step::Identity, "leaving the caller's terminal")?;
    network::set_up_loopback().during(Step::Network, "the network")?;
    identity::switch_to(SANDBOX_USER).during(Step::Identity, "becoming the sandbox's user")?;
    rustix::system::sethostname(plan.hostname.as_bytes()).during(Step::Root, "the host name")?;

    let root = shared_root::complete(plan)?;
    network::allow_low_ports().during(Step::Network, "the network")?;
    let machine_files = machine::mount_covers(&plan.machine, false)
        .during(Step::Root, "the files about memory and cores")?;
    let ruleset = Ruleset::for_namespaced_guest(plan, &[], &root, None)?;
    namespaced::become_guest(plan, ruleset, machine_files, host, host_pidfd)
}
