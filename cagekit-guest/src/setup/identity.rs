//! User namespaces and the ids in them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Gid, Signal, Uid, WaitOptions};

use crate::sys::boundary;
use crate::wire::plan::Ids;

/// Maps one user and one group into a process's new user namespace. There is no other
/// that it could become.
pub(super) fn map(process: impl Display, inside: Ids, outside: Ids) -> io::Result<()> {
    let write = |name: &str, text: &str| fs::write(format!("/proc/{process}/{name}"), text);
    // gVisor has no such file, and does not ask for it. Linux refuses the group's map without it.
    let _ = write("setgroups", "deny");
    write("uid_map", &format!("{} {} 1", inside.uid, outside.uid))?;
    write("gid_map", &format!("{} {} 1", inside.gid, outside.gid))
}

/// Takes on the sandbox's ids. The namespace's capabilities stay until they are dropped.
pub(super) fn assume(ids: Ids) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(ids.uid), Gid::from_raw(ids.gid));
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
}

/// A user namespace for an id-mapped mount, on which `owner`'s files appear as `sandbox`'s.
pub(super) fn translation(owner: Ids, sandbox: Ids) -> io::Result<OwnedFd> {
    // Only a process can make a namespace. This one waits to be killed, or for the stage to die.
    let (wait, alive) = rustix::pipe::pipe()?;
    let Some(holder) = boundary::fork_into(libc::CLONE_NEWUSER)? else {
        drop(alive);
        let _ = rustix::io::read(wait, &mut [0]);
        std::process::exit(0);
    };
    let namespace =
        map(holder, owner, sandbox).and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    rustix::process::kill_process(holder, Signal::KILL)?;
    rustix::process::waitpid(Some(holder), WaitOptions::empty())?;
    Ok(namespace?.into())
}
