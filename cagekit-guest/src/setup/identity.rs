//! User namespaces and the ids in them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Gid, Signal, Uid, WaitOptions};

use crate::sys::boundary;
use crate::wire::plan::Ids;

/// Maps one user and one group into a process's new user namespace. No other id exists there, so
/// the process cannot switch to one.
pub(super) fn write_id_maps(process: impl Display, inside: Ids, outside: Ids) -> io::Result<()> {
    let write = |name: &str, text: &str| fs::write(format!("/proc/{process}/{name}"), text);
    // Linux lets an unprivileged process write `gid_map` only after `setgroups` is denied. gVisor
    // has no such file and no such rule, so a failure is ignored.
    let _ = write("setgroups", "deny");
    write("uid_map", &format!("{} {} 1", inside.uid, outside.uid))?;
    write("gid_map", &format!("{} {} 1", inside.gid, outside.gid))
}

/// Switches to these ids. In a new user namespace the process keeps its capabilities until it drops
/// them.
pub(super) fn switch_to(ids: Ids) -> io::Result<()> {
    let uid = Uid::from_raw(ids.uid);
    let gid = Gid::from_raw(ids.gid);
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
}

/// Creates the user namespace for an id-mapped mount, on which `owner`'s files appear to belong to
/// `sandbox`.
pub(super) fn id_map_namespace(owner: Ids, sandbox: Ids) -> io::Result<OwnedFd> {
    // A namespace can be created only with a process in it. This helper blocks on the pipe until it
    // is killed, or until the stage dies and the write end closes.
    let (read_end, write_end) = rustix::pipe::pipe()?;
    let Some(helper) = boundary::fork_with_flags(libc::CLONE_NEWUSER)? else {
        drop(write_end);
        let _ = rustix::io::read(read_end, &mut [0]);
        std::process::exit(0);
    };

    // The open file keeps the namespace alive. The helper is killed whether or not this worked.
    let namespace = write_id_maps(helper, owner, sandbox)
        .and_then(|()| File::open(format!("/proc/{helper}/ns/user")));
    rustix::process::kill_process(helper, Signal::KILL)?;
    rustix::process::waitpid(Some(helper), WaitOptions::empty())?;
    Ok(namespace?.into())
}
