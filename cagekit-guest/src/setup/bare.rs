//! The stage where there are no namespaces: it forks the guest, and stays behind as the broker.
//!
//! Three Landlock domains nest, since a process can trace only those in its own domain or below:
//! the broker's, the guest's, and one for each command.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode};
use rustix::process::{DumpableBehavior, PidfdFlags, Resource, Rlimit, getpid, pidfd_open};

use super::restrict::{self, Ruleset};
use super::{During, Result, grants, identity, receive_controls};
use crate::broker::{self, Loopback, Post, Writable};
use crate::marks::Marks;
use crate::serve::{Bare, Inherited};
use crate::sys::boundary;
use crate::wire::packet;
use crate::wire::plan::{Access, BarePlan, Report, Step};

/// Returns in the guest.
pub(super) fn build(
    plan: &BarePlan,
    host: BorrowedFd<'_>,
    host_process: OwnedFd,
) -> Result<Inherited> {
    check_host().during(Step::Bare, "checking the host")?;
    shed_privileges(plan).during(Step::Bare, "becoming the sandbox's user")?;
    let open = |(path, access): &(Vec<u8>, Access)| {
        let opened = grants::open_without_links(CWD, path);
        Ok((opened.during(Step::Path, &String::from_utf8_lossy(path))?, *access))
    };
    let paths = plan.paths.iter().map(open).collect::<Result<Vec<_>>>()?;
    let private_folder = Path::new(OsStr::from_bytes(&plan.private_folder));
    Ruleset::for_broker(plan.newest_abi, &paths, private_folder)?.enforce()?;

    let (from_guest, to_broker) = packet::pair().during(Step::Exchange, "making a socket")?;
    // The guest ends when the broker closes its end, or dies.
    let (lifeline, guests_lifeline) = packet::pair().during(Step::Exchange, "making a socket")?;
    let broker_process =
        pidfd_open(getpid(), PidfdFlags::empty()).during(Step::Exchange, "a pidfd")?;
    let marks = Marks::new(std::process::id(), plan.salt);
    let loopback = Loopback::claim().during(Step::Exchange, "claiming a loopback address")?;
    adopt_orphans().during(Step::Exchange, "becoming a subreaper")?;
    if let Some(guest) = boundary::fork_into(0).during(Step::Exchange, "forking the guest")? {
        let forked = Report::Forked(guest.as_raw_pid());
        let guest = pidfd_open(guest, PidfdFlags::empty()).during(Step::Exchange, "a pidfd")?;
        packet::send(host, &forked, &[broker_process.as_fd(), guest.as_fd()])
            .and_then(|()| become_broker())
            .during(Step::Exchange, "handing over the guest")?;
        drop((to_broker, guests_lifeline, broker_process));
        let writable = paths.into_iter().filter(|(_, access)| *access == Access::Write);
        let writable = Writable(writable.map(|(file, _)| file).collect());
        let post =
            Post { from_guest, guest, host: host_process, lifeline, marks, writable, loopback };
        broker::run(post, private_folder);
    }
    drop((from_guest, lifeline, host_process, broker_process, loopback));

    // The host sends these once it has heard from the broker.
    let cgroup = receive_controls(host).during(Step::Exchange, "taking on the limits")?;
    rustix::process::setsid().and_then(|_| adopt_orphans()).during(Step::Exchange, "a session")?;
    let fence = restrict::fence()?;
    let landlock_abi = Ruleset::for_bare_guest(plan.newest_abi, &paths)?.enforce()?;
    let built = Report::Built { landlock_abi, guest: std::process::id() };
    packet::send(host, &built, &[]).during(Step::Exchange, "reporting")?;
    let mut inherited = Inherited::from_socket(cgroup, guests_lifeline)
        .during(Step::Exchange, "taking the stream")?;
    inherited.bare = Some(Bare { marks, to_broker, fence });
    Ok(inherited)
}

fn check_host() -> io::Result<()> {
    if std::fs::read_link("/proc/self")? != *std::process::id().to_string() {
        return Err(io::Error::other("/proc belongs to another PID namespace"));
    }
    match rustix::process::getrlimit(Resource::Rss).maximum {
        Some(_) => Err(io::Error::other("bare mode needs a hard RLIMIT_RSS of `unlimited`")),
        None => Ok(()),
    }
}

fn shed_privileges(plan: &BarePlan) -> io::Result<()> {
    // An ordinary user may do neither. With no new privileges, the bounding set gives it nothing.
    let _ = restrict::empty_bounding_set();
    let dropped = rustix::thread::set_thread_groups(&[]);
    if let Some(user) = plan.user {
        dropped?;
        identity::assume(user)?;
    }
    restrict::empty_other_sets()
}

fn adopt_orphans() -> rustix::io::Result<()> {
    rustix::process::set_child_subreaper(Some(getpid()))
}

fn become_broker() -> io::Result<()> {
    // The stream must end when the guest does.
    let null = File::open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    // The only files that it makes are the sandbox's sockets.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
