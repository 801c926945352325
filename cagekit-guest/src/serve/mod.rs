//! The guest: the sandbox's first process. It starts commands and moves files for the host.
//!
//! One thread serves every call, so a full process table cannot starve it of threads. No call
//! blocks: each does a bounded piece of work in its turn.

mod command;
mod drains;
mod event_loop;
mod files;
mod inherited;
mod limits;
mod process_table;
mod processes;
mod sockets;
mod stream;

use std::io;
use std::os::fd::AsFd;

use rustix::fs::Mode;
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit};

pub(crate) use inherited::{Bare, Cgroup, Inherited};

use crate::sys::Seccomp;
use crate::wire::{Setup, packet};

/// Enough for the pipes of every call that the host may have open, and for commands that inherit it.
const OPEN_FILES: u64 = 16_384;

/// Serves the host until it hangs up or dies.
pub(crate) fn serve(inherited: Inherited) -> io::Result<()> {
    event_loop::run(inherited)
}

/// Applies what every backend has in common. No command runs unless all of it worked.
fn confine_self(setup: &Setup, bare: Option<&Bare>) -> io::Result<()> {
    let failed = |step: &'static str| move |error| io::Error::other(format!("{step}: {error}"));
    // The guest kills by scanning /proc, and relies on its exit to end everything else.
    if bare.is_none() && rustix::process::getpid() != Pid::INIT {
        return Err(io::Error::other("the guest is not the first process of a PID namespace"));
    }
    std::env::set_current_dir(&setup.workdir).map_err(failed("entering the working directory"))?;
    files::remember_workspace_mode();
    set_process_defaults(bare.is_some())
        .map_err(|errno| failed("protecting the guest")(errno.into()))?;
    let filter = Seccomp::new(&setup.filter);
    let installed = match bare {
        None => filter.install(),
        Some(Bare { to_broker, .. }) => filter
            .install_for_broker()
            .and_then(|listener| packet::send(to_broker, &true, &[listener.as_fd()])),
    };
    installed.map_err(failed("installing the seccomp filter"))
}

fn set_process_defaults(is_bare: bool) -> rustix::io::Result<()> {
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES)));
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    // One byte is too small for a core file, and is the only value that also stops a dump from
    // being piped to the host's crash handler.
    let core = Some(rustix::process::getrlimit(Resource::Core).maximum.unwrap_or(1).min(1));
    rustix::process::setrlimit(Resource::Core, Rlimit { current: core, maximum: core })?;
    // Commands run as the same user. This keeps them out of the guest's memory and descriptors.
    // The broker has to read those, so in bare mode a Landlock domain does it instead.
    let behavior = if is_bare { DumpableBehavior::Dumpable } else { DumpableBehavior::NotDumpable };
    rustix::process::set_dumpable_behavior(behavior)?;
    rustix::thread::set_no_new_privs(true)
}

/// The `errno` of an error, for the wire.
fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}
