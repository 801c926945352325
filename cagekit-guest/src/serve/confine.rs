//! The restrictions that the guest puts on itself under every backend. Commands inherit them.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::Mode;
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit};

use super::{BareMode, files, root, shared_workspace};
use crate::capabilities;
use crate::sys::SeccompFilter;
use crate::wire::{Setup, packet};

/// The soft limit on open files. It is enough for the pipes of every call that the host may have
/// open, and for commands, which inherit it.
const MAX_OPEN_FILES: u64 = 16_384;

/// Enters the working directory, sets the process's defaults and installs the seccomp filter. No
/// command runs unless all of that has worked.
pub(super) fn confine_self(setup: &Setup, bare: Option<&BareMode>) -> io::Result<()> {
    let failed = |step: &'static str| move |error| io::Error::other(format!("{step}: {error}"));

    // The guest takes every process in `/proc` for the sandbox's when it kills, and relies on its
    // own exit to end all the others. Both hold only for PID 1 of a namespace.
    if bare.is_none() && rustix::process::getpid() != Pid::INIT {
        return Err(io::Error::other("the guest is not the first process of a PID namespace"));
    }

    shared_workspace::locate(&setup.workdir)
        .map_err(io::Error::from)
        .map_err(failed("examining the workspace"))?;
    if let Some(root) = &setup.root {
        if setup.limits.has_own_kernel {
            crate::setup::prepare_gvisor_for_root(setup.limits.max_processes)?;
        }
        capabilities::keep_for_root(root.ids).map_err(failed("limiting root's capabilities"))?;
        root::changes::remember_start(setup, root.ids)
            .map_err(io::Error::from)
            .map_err(failed("examining the writable system"))?;
        root::prepare_system(root).map_err(failed("preparing the writable system"))?;
    }

    std::env::set_current_dir(&setup.workdir).map_err(failed("entering the working directory"))?;
    files::remember_workspace();
    set_process_defaults(bare).map_err(io::Error::from).map_err(failed("protecting the guest"))?;
    install_filter(setup, bare).map_err(failed("installing the seccomp filter"))
}

fn set_process_defaults(bare: Option<&BareMode>) -> rustix::io::Result<()> {
    rustix::process::umask(Mode::WGRP | Mode::WOTH);

    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES));
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?;

    // One byte is too small for a core file. It is also the only value at which the kernel does not
    // pipe a dump to the host's crash handler: a limit of 0 does not stop that.
    let core = Some(rustix::process::getrlimit(Resource::Core).maximum.unwrap_or(1).min(1));
    rustix::process::setrlimit(Resource::Core, Rlimit { current: core, maximum: core })?;

    // Commands run as the same user as the guest. The kernel keeps them out of the memory and the
    // descriptors of a process that is not dumpable. In bare mode the broker has to read those, so
    // a Landlock domain keeps commands out instead.
    let behavior =
        if bare.is_some() { DumpableBehavior::Dumpable } else { DumpableBehavior::NotDumpable };
    rustix::process::set_dumpable_behavior(behavior)?;

    rustix::thread::set_no_new_privs(true)
}

fn install_filter(setup: &Setup, bare: Option<&BareMode>) -> io::Result<()> {
    let filter = SeccompFilter::new(&setup.filter);
    match bare {
        None => filter.install(),
        Some(bare) => {
            let listener = filter.install_for_broker()?;
            packet::send(&bare.to_broker, &true, &[listener.as_fd()])
        }
    }
}
