//! User namespaces and the ids in them.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions};
use rustix::thread::LinkNameSpaceType;

use super::proc_folder::ProcFolder;
use crate::sys::boundary;
use crate::wire::plan::{ID_RANGE_LENGTH, Ids};

/// Maps `count` users and groups into a process's new user namespace. No other id exists there, so
/// the process cannot switch to one.
pub(super) fn write_id_maps(
    proc: &ProcFolder,
    process: impl Display,
    inside: Ids,
    outside: Ids,
    count: u32,
) -> io::Result<()> {
    let write = |name: &str, text: &str| proc.write(&format!("{process}/{name}"), text);
    if count == 1 {
        // Linux lets an unprivileged process write `gid_map` only after `setgroups` is denied.
        // gVisor has no such file and no such rule, so a failure is ignored.
        let _ = write("setgroups", "deny");
    }
    write("uid_map", &id_map(inside.uid, outside.uid, count))?;
    write("gid_map", &id_map(inside.gid, outside.gid, count))
}

fn id_map(inside: u32, outside: u32, count: u32) -> String {
    // A line cannot span two lines of the outer map, where an ordinary caller's own id has its own.
    let mut map = format!("{inside} {outside} 1\n");
    if count > 1 {
        map +=
            &format!("{} {} {}\n", inside.saturating_add(1), outside.saturating_add(1), count - 1);
    }
    map
}

/// Moves this process into a user namespace.
pub(super) fn enter(namespace: OwnedFd) -> io::Result<()> {
    let kind = Some(LinkNameSpaceType::User);
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), kind)?)
}

/// Makes this process root in a new user namespace, which has the range of ids that starts at
/// `first`. The sandbox's own namespace is then created inside that one.
///
/// `RLIMIT_NPROC` counts each user's processes apart, so root could multiply it by switching users.
/// But Linux also counts all processes of a namespace against the limit that its creator had, in
/// the namespace above. This extra namespace keeps that count apart from the host's.
pub(super) fn enter_range(first: Ids) -> io::Result<()> {
    enter(create_namespace(Ids::ROOT, first, ID_RANGE_LENGTH)?)?;
    switch_to(Ids::ROOT)?;
    // After a change of user, the id maps of this process's children would belong to the real root.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

/// Switches to these ids. In a new user namespace the process keeps its capabilities until it drops
/// them.
pub(super) fn switch_to(ids: Ids) -> io::Result<()> {
    let uid = Uid::from_raw(ids.uid);
    let gid = Gid::from_raw(ids.gid);
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
}

/// Creates a user namespace with these ids. On a mount that is id-mapped with it, the files of
/// `inside` appear to belong to `outside`.
pub(super) fn create_namespace(inside: Ids, outside: Ids, count: u32) -> io::Result<OwnedFd> {
    let proc = ProcFolder::open()?;
    create_namespace_with(|process| write_id_maps(&proc, process, inside, outside, count))
}

/// Creates a user namespace, whose ids `write_maps` maps through a process that is in it.
pub(super) fn create_namespace_with(
    write_maps: impl FnOnce(Pid) -> io::Result<()>,
) -> io::Result<OwnedFd> {
    // A namespace can be created only with a process in it. This helper blocks on the pipe until it
    // is killed, or until the stage dies and the write end closes.
    let (read_end, write_end) = rustix::pipe::pipe()?;
    let Some(helper) = boundary::fork_with_flags(libc::CLONE_NEWUSER)? else {
        drop(write_end);
        let _ = rustix::io::read(read_end, &mut [0]);
        std::process::exit(0);
    };

    // The open file keeps the namespace alive. The helper is killed whether or not this worked.
    let namespace = write_maps(helper).and_then(|()| File::open(format!("/proc/{helper}/ns/user")));
    rustix::process::kill_process(helper, Signal::KILL)?;
    rustix::process::waitpid(Some(helper), WaitOptions::empty())?;
    Ok(namespace?.into())
}
