//! Gets a desktop user a delegated cgroup, by moving this process to a transient scope.
//!
//! A login session's group belongs to root, and the kernel lets no process of the user's leave it
//! unaided. So commands can join their groups only if the host, from which they descend, has moved.

use std::io::{self, PipeWriter};
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use cagekit_core::host::unless_short;
use cagekit_link::Owner;

use super::manager::{ANSWER_TIMEOUT, Manager, system_command, system_program};
use super::parents::NoCgroup;
use super::unit::{Unit, unit_name, user_of_manager};

/// With this set to `0`, the process stays where it is.
const SWITCH: &str = "CAGEKIT_SYSTEMD_SCOPE";
const CURE: &str = "start it with `systemd-run --user --scope -p Delegate=yes`";

/// The files in which a group may have a limit that moving out of it would escape.
const LIMIT_FILES: [&str; 7] = [
    "memory.max",
    "memory.high",
    "memory.swap.max",
    "cpu.max",
    "cpuset.cpus",
    "cpuset.mems",
    "io.max",
];

/// The shell that stays behind in the old scope, for as long as the new one exists.
///
/// Without it, a session whose last process had moved would end, and logind would then stop the
/// user's manager, and with it a job that was started with `nohup`. It also stops the new scope when
/// the old one is stopped. It waits for the end of its input first, which comes when the host ends.
/// Its arguments are the new scope's folder, `sleep`, and the command that stops that scope. It
/// becomes that command, since systemd would signal a new child too.
const ANCHOR_SCRIPT: &str = r#"
exec 3<&0 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
folder=$1 sleep=$2
shift 2
trap '' HUP
(
  trap 'exec "$@"' TERM
  read -r line <&3
  while [ -d "$folder" ]; do "$sleep" 1; done
) &
"#;

/// Moves this process from the scope `old` to a new, delegated one, and gives that one's folder.
pub(super) fn move_to_delegated_scope(old: &Unit, owner: &Owner) -> Result<PathBuf, NoCgroup> {
    if env::var_os(SWITCH).is_some_and(|value| value == "0") {
        return Err(NoCgroup::because(format!("{SWITCH} is 0; unset it, or {CURE}")));
    }
    let uid = rustix::process::geteuid().as_raw();
    let Some((manager, slice)) = destination(old, uid) else {
        return Err(NoCgroup::because(format!("this systemd scope is not delegated; {CURE}")));
    };
    manager.require_bus()?;
    let max_tasks = limits_to_keep(&old.folder, &slice)?;

    let name = format!("app-cagekit-{owner}.scope");
    let folder = slice.join(&name);
    let anchor = start_anchor(manager, &name, &folder)?;
    // The anchor's input stays open for good, because a manager that hangs may still act later.
    let _ = anchor.into_raw_fd();
    let slice_name = unit_name(&slice).unwrap_or_default();
    manager.start_scope(&name, slice_name, process::id(), max_tasks)?;
    wait_for_move(manager, &name)?;
    Ok(folder)
}

/// The manager to ask, and the folder of the slice for the new scope.
///
/// Only a login session or an application's scope is left. Any other scope, such as a container's
/// or a snap's, may confine its processes in ways that cannot be seen from here.
fn destination(old: &Unit, uid: u32) -> Option<(Manager, PathBuf)> {
    let slice = old.folder.parent()?;
    let is_application = old.name != "init.scope" && !old.name.starts_with("snap.");
    match old.user {
        None if !old.name.starts_with("session-") => None,
        None if uid == 0 => Some((Manager::System, slice.to_owned())),
        // After `su`, the session may still be another user's.
        None if unit_name(slice)? != format!("user-{uid}.slice") => None,
        None => Some((Manager::User(uid), slice.join(format!("user@{uid}.service/app.slice")))),
        Some(_) if !is_application => None,
        Some(user) if user == uid => {
            let is_in_slice = unit_name(slice)?.ends_with(".slice");
            is_in_slice.then(|| (Manager::User(uid), slice.to_owned()))
        }
        // Root, under `sudo` in a user's terminal, stays in that user's slice.
        Some(_) if uid == 0 => {
            let manager = slice.ancestors().find(|folder| user_of_manager(folder).is_some())?;
            Some((Manager::System, manager.parent()?.to_owned()))
        }
        Some(_) => None,
    }
}

/// Refuses a move from `old` to `slice` that would escape a limit. Nearly every scope has a limit on
/// tasks, so that one is returned instead, for the new scope to take over.
fn limits_to_keep(old: &Path, slice: &Path) -> Result<u64, NoCgroup> {
    let mut max_tasks = u64::MAX;
    for group in old.ancestors().take_while(|group| !slice.starts_with(group)) {
        // A file is missing where its controller is off.
        let read = |file| {
            unless_short(fs::read_to_string(group.join(file))).map(Result::unwrap_or_default)
        };
        for file in LIMIT_FILES {
            if read(file)?.split_whitespace().next().is_some_and(|limit| limit != "max") {
                return Err(NoCgroup::because(format!(
                    "this systemd scope sets {file} and is not delegated; {CURE}"
                )));
            }
        }
        if let Ok(limit) = read("pids.max")?.trim().parse() {
            max_tasks = max_tasks.min(limit);
        }
    }
    Ok(max_tasks)
}

/// Starts [`ANCHOR_SCRIPT`], and gives its input. What stays behind is no child of this process.
fn start_anchor(manager: Manager, scope: &str, folder: &Path) -> Result<PipeWriter, NoCgroup> {
    let (input, writer) = io::pipe()?;
    let mut shell = system_command("sh")?;
    shell.args(["-c", ANCHOR_SCRIPT, "cagekit-anchor"]).arg(folder).arg(system_program("sleep")?);
    shell.arg(system_program("systemctl")?).args([manager.flag(), "--no-block", "stop", scope]);
    shell.envs(manager.environment()).process_group(0);
    let mut shell = shell.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // It exits at once. Waiting fails only if the host program reaps all children itself.
    let _ = shell.wait();
    Ok(writer)
}

/// The manager answers when it has queued the scope's start, and moves the process soon after.
fn wait_for_move(manager: Manager, scope: &str) -> Result<(), NoCgroup> {
    const POLLS_BEFORE_ASKING: usize = 100;
    let began = Instant::now();
    let mut is_pending = true;
    while is_pending && began.elapsed() < ANSWER_TIMEOUT {
        for _ in 0..POLLS_BEFORE_ASKING {
            if is_in(scope)? {
                return Ok(());
            }
            thread::sleep(Duration::from_micros(500));
        }
        is_pending = !manager.property(scope, "Job")?.is_empty();
    }
    if is_in(scope)? {
        return Ok(());
    }
    Err(NoCgroup::because(format!("systemd did not move this process to a new scope; {CURE}")))
}

fn is_in(scope: &str) -> io::Result<bool> {
    let groups = fs::read("/proc/self/cgroup")?;
    let groups = String::from_utf8_lossy(&groups);
    Ok(groups.lines().any(|line| line.starts_with("0::") && line.ends_with(scope)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_session_or_an_application_is_left_and_only_within_its_users_slice() {
        let user_slice = Path::new("/top/user.slice/user-7.slice");
        let from = |group: &str, uid| {
            destination(&Unit::around("/top".as_ref(), &user_slice.join(group)).unwrap(), uid)
        };
        let apps = Some((Manager::User(7), user_slice.join("user@7.service/app.slice")));
        let as_root = Some((Manager::System, user_slice.to_owned()));
        for desktop in ["session-2.scope", "user@7.service/app.slice/terminal.scope"] {
            assert_eq!(from(desktop, 7), apps);
            assert_eq!(from(desktop, 0), as_root);
            assert_eq!(from(desktop, 8), None);
        }
        for other in
            ["docker-1.scope", "user@7.service/init.scope", "user@7.service/app.slice/snap.a.scope"]
        {
            assert_eq!((from(other, 7), from(other, 0)), (None, None));
        }
    }
}
