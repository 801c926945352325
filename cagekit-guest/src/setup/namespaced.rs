//! Builds a boundary out of namespaces. The [parent module](super) lists the steps.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit};
use rustix::thread::ThreadNameSpaceType;

use super::keeper::Keeper;
use super::proc_folder::ProcFolder;
use super::rootfs::BuiltRoot;
use super::ruleset::Ruleset;
use super::{
    Result, StepContext, grants, gvisor, identity, machine, network, raise_open_file_limit,
    receive_controls, rootfs,
};
use crate::capabilities;
use crate::machine::{Machine, MachineFiles};
use crate::serve::Inherited;
use crate::sys::boundary;
use crate::wire::plan::{Ids, NamespacePlan, StageReport, Step};
use crate::wire::{RootIds, packet};

const NAMESPACES_EXCEPT_NETWORK: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// The guest's process id inside its PID namespace.
const GUEST_PID: u32 = 1;

/// Builds the boundary, and returns in its first process. With a runtime, returns only on failure.
pub(super) fn build(
    plan: NamespacePlan,
    host: BorrowedFd<'_>,
    host_pidfd: OwnedFd,
) -> Result<Inherited> {
    // Each grant takes a file descriptor until it is mounted. The guest sets the limit for commands
    // later.
    raise_open_file_limit().during(Step::Exchange, "raising the limit on open files")?;

    let (mut keeper, mut to_watch, mut capped_storage) = (None, None, None);
    if let Some(storage) = &plan.storage {
        let kept =
            Keeper::fork(&plan, storage, host).during(Step::Exchange, "starting the keeper")?;
        keeper = Some(kept.keeper);
        to_watch = Some(kept.to_watch);
        capped_storage = kept.mount;
    }

    // Only the host's root can id-map a mount, so root opens the grants before it enters the
    // namespaces. An ordinary user can clone a mount only from inside them.
    let mut id_mapped_trees = None;
    if plan.privileged {
        rustix::thread::set_thread_groups(&[]).during(Step::Identity, "dropping root's groups")?;
        id_mapped_trees = Some(grants::open_all(&plan, capped_storage)?);
    }
    let from_parent = fork_first_process(&plan, host, keeper)?;

    // From here on, this is PID 1 of the new namespaces.
    rustix::process::setsid().during(Step::Identity, "leaving the caller's terminal")?;
    rootfs::detach_from_host()?;
    let trees = match id_mapped_trees {
        Some(trees) => trees,
        None => grants::open_all(&plan, None)?,
    };

    // Open this file before switching to the sandbox's user, who may be unable to.
    let mut runtime = None;
    if let Some(argv) = &plan.runtime {
        let oom_score_adj = File::options().write(true).open("/proc/self/oom_score_adj");
        runtime = Some((argv, oom_score_adj.during(Step::Proc, "/proc")?));
    }
    identity::switch_to(plan.sandbox_ids())
        .during(Step::Identity, "becoming the sandbox's user")?;

    rustix::system::sethostname(plan.hostname.as_bytes()).during(Step::Root, "the host name")?;
    let BuiltRoot { root, workspace_changes } = rootfs::build(&plan, &trees)?;
    // A runtime's kernel writes these files itself, and takes only its size from `/proc/meminfo`.
    let mut shown = plan.machine.clone();
    if runtime.is_some() {
        shown.cores = None;
    }
    let machine_files = machine::mount_covers(&shown, plan.root.is_some())
        .during(Step::Root, "the files about memory and cores")?;
    join_network(&from_parent).during(Step::Network, "the network")?;

    if let Some((argv, oom_score_adj)) = runtime {
        // Close the descriptors that lead out of the new root.
        drop((trees, from_parent, workspace_changes));
        join_cgroup(host, &plan.machine).during(Step::Exchange, "taking on the limits")?;
        let built = StageReport::Built { landlock_abi: 0, guest_pid: GUEST_PID };
        packet::send(host, &built, &[]).during(Step::Exchange, "reporting")?;

        let Err(error) = gvisor::supervise(argv, &host_pidfd, oom_score_adj, to_watch);
        // After `Built`, the host reads failures from standard error.
        let _ = writeln!(io::stderr(), "cannot run it: {error}");
        std::process::exit(1);
    }

    if plan.root.is_none() {
        network::allow_low_ports().during(Step::Network, "the network")?;
    }
    let ruleset =
        Ruleset::for_namespaced_guest(&plan, &trees.grants, &root, workspace_changes.as_ref())?;
    let mut inherited = become_guest(&plan, ruleset, machine_files, host, host_pidfd)?;
    inherited.to_watch = to_watch;
    if let Some(changes) = workspace_changes {
        crate::serve::remember_shared_workspace(changes);
    }
    Ok(inherited)
}

/// Takes the last steps, in the first process of a boundary whose namespaces and mounts are complete.
pub(super) fn become_guest(
    plan: &NamespacePlan,
    ruleset: Ruleset,
    machine_files: MachineFiles,
    host: BorrowedFd<'_>,
    host_pidfd: OwnedFd,
) -> Result<Inherited> {
    let cgroup =
        receive_controls(host, &plan.machine).during(Step::Exchange, "taking on the limits")?;
    let landlock_abi = ruleset.enforce()?;
    let dropped = match plan.root {
        Some(ids) => capabilities::keep_for_root(ids),
        None => capabilities::drop_all(),
    };
    dropped.during(Step::Privileges, "dropping capabilities")?;

    let built = StageReport::Built { landlock_abi, guest_pid: GUEST_PID };
    packet::send(host, &built, &[]).during(Step::Exchange, "reporting")?;
    Inherited::from_socket(cgroup, host_pidfd, machine_files)
        .during(Step::Exchange, "taking the stream")
}

/// Forks the sandbox's first process into new namespaces.
///
/// Returns in the child once its ids are mapped, with the socket on which the network namespace
/// will arrive. Creating that namespace takes about as long as building the root, so the parent
/// does it in parallel and then exits. The host waits for that exit before any command runs.
fn fork_first_process(
    plan: &NamespacePlan,
    host: BorrowedFd<'_>,
    keeper: Option<Keeper>,
) -> Result<OwnedFd> {
    let mut outside_ids = plan.host_ids;
    let own_process_limit = rustix::process::getrlimit(Resource::Nproc);
    if plan.root == Some(RootIds::Range) {
        identity::enter_range(plan.host_ids).during(Step::Identity, "taking the range of ids")?;
        outside_ids = Ids::ROOT;
        limit_all_users(plan, own_process_limit).during(Step::Identity, "limiting processes")?;
    }

    let (from_parent, to_child) = packet::pair().during(Step::Exchange, "making a socket")?;
    // With `CLONE_PARENT` the new process is the host's child, so no process has to stay behind to
    // reap it.
    let forked = boundary::fork_with_flags(NAMESPACES_EXCEPT_NETWORK | libc::CLONE_PARENT);
    let Some(child) = forked.during(Step::Namespaces, "creating namespaces")? else {
        drop((to_child, keeper));
        rustix::process::setrlimit(Resource::Nproc, own_process_limit)
            .during(Step::Identity, "limiting processes")?;
        wait_for_parent(&from_parent);
        return Ok(from_parent);
    };

    let pidfd =
        report_forked(child, host).during(Step::Exchange, "handing over the first process")?;
    let proc = ProcFolder::open().during(Step::Proc, "/proc")?;
    identity::write_id_maps(&proc, child, plan.sandbox_ids(), outside_ids, plan.id_count())
        .during(Step::Identity, "mapping ids")?;
    if let Some(keeper) = &keeper {
        keeper.watch(child, pidfd.as_fd()).during(Step::Exchange, "starting the keeper")?;
    }
    // A network namespace belongs to the user namespace of the process that creates it.
    rustix::thread::move_into_thread_name_spaces(pidfd.as_fd(), ThreadNameSpaceType::USER)
        .during(Step::Namespaces, "joining the user namespace")?;
    packet::send(&to_child, &true, &[]).during(Step::Exchange, "releasing the first process")?;

    let network = network::create_namespace(plan).during(Step::Network, "the network")?;
    packet::send(&to_child, &true, &[network.as_fd()])
        .during(Step::Exchange, "passing on the network")?;
    std::process::exit(0)
}

/// Sets the limit that the next new user namespace puts on all of its users together.
///
/// The limit allows for the guest, and for one process more. A cgroup or one user's own limit is
/// then reached first, and only those tell which limit a command has hit.
fn limit_all_users(plan: &NamespacePlan, own_limit: Rlimit) -> rustix::io::Result<()> {
    let wanted = u64::from(plan.max_processes) + 2;
    let current = Some(wanted.min(own_limit.maximum.unwrap_or(u64::MAX)));
    rustix::process::setrlimit(Resource::Nproc, Rlimit { current, ..own_limit })
}

/// Waits for the parent's next packet, and returns the file descriptor in it, if any.
fn wait_for_parent(from_parent: &OwnedFd) -> Option<OwnedFd> {
    match packet::receive::<bool>(from_parent, 1) {
        Ok((_, mut fds)) => fds.pop(),
        // The parent has failed, and has already told the host why.
        Err(_) => std::process::exit(1),
    }
}

/// Sends the child's process id and a pidfd of it to the host, and returns the pidfd.
pub(super) fn report_forked(child: Pid, host: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let pidfd = rustix::process::pidfd_open(child, PidfdFlags::empty())?;
    packet::send(host, &StageReport::Forked(child.as_raw_pid()), &[pidfd.as_fd()])?;
    Ok(pidfd)
}

fn join_network(from_parent: &OwnedFd) -> io::Result<()> {
    // The packet arrives without its descriptor if this process has too many files open.
    let namespace = wait_for_parent(from_parent).ok_or(Errno::MFILE)?;
    network::join(namespace)
}

fn join_cgroup(host: BorrowedFd<'_>, machine: &Machine) -> io::Result<()> {
    for join_file in receive_controls(host, machine)?.join_files {
        rustix::io::write(join_file, b"0")?;
    }
    Ok(())
}
