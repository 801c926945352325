//! Gets a desktop user a delegated cgroup, by moving this process to a transient scope.
//!
//! A login session's cgroup belongs to root, so the kernel does not let the user's processes leave
//! it without systemd's help. Commands start in the host's cgroup. They can therefore join their
//! sandbox's group only if the host has moved out of the session first.

use std::io::{self, PipeWriter};
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use cagekit_core::host::propagate_shortage;
use cagekit_link::Owner;

use super::manager::{ANSWER_TIMEOUT, Manager, system_command, system_program};
use super::parents::NoCgroup;
use super::unit::{Unit, unit_name, user_of_manager};

/// If this environment variable is `0`, the process is not moved.
const OPT_OUT_VARIABLE: &str = "CAGEKIT_SYSTEMD_SCOPE";
const CURE: &str = "start it with `systemd-run --user --scope -p Delegate=yes`";

/// The files that may hold a group's limits. A process that left the group would escape those
/// limits.
const LIMIT_FILES: [&str; 7] = [
    "memory.max",
    "memory.high",
    "memory.swap.max",
    "cpu.max",
    "cpuset.cpus",
    "cpuset.mems",
    "io.max",
];

/// A shell script that stays behind in the old scope for as long as the new scope exists.
///
/// Without the script, a session would end when its last process moved away. logind would then stop
/// the user's manager, and with it any job that was started with `nohup`.
///
/// The script first waits for the end of its input, which comes when the host ends. It then waits
/// for the new scope's folder to disappear. If the old scope is stopped meanwhile, the script stops
/// the new scope too. It runs the stop command with `exec`, because systemd would also signal a new
/// child.
///
/// The arguments are the new scope's folder, the path of `sleep`, and the stop command.
const KEEPALIVE_SCRIPT: &str = r#"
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

/// The `$0` of [`KEEPALIVE_SCRIPT`], under which the script shows in process lists.
const KEEPALIVE_NAME: &str = "cagekit-anchor";

/// Moves this process from `old_scope` to a new, delegated scope, and returns the new scope's
/// folder.
pub(super) fn move_to_delegated_scope(
    old_scope: &Unit,
    owner: &Owner,
) -> Result<PathBuf, NoCgroup> {
    if env::var_os(OPT_OUT_VARIABLE).is_some_and(|value| value == "0") {
        return Err(NoCgroup::unavailable(format!("{OPT_OUT_VARIABLE} is 0; unset it, or {CURE}")));
    }
    let uid = rustix::process::geteuid().as_raw();
    let Some((manager, slice)) = destination(old_scope, uid) else {
        return Err(NoCgroup::unavailable(format!("this systemd scope is not delegated; {CURE}")));
    };
    manager.require_bus()?;
    let max_tasks = check_limits(&old_scope.folder, &slice)?;

    let name = format!("app-cagekit-{owner}.scope");
    let folder = slice.join(&name);
    let keepalive_input = start_keepalive(manager, &name, &folder)?;
    // The script's input is never closed, not even on failure, because a manager that hangs may
    // still move this process later.
    let _ = keepalive_input.into_raw_fd();
    let slice_name = unit_name(&slice).unwrap_or_default();
    manager.start_scope(&name, slice_name, process::id(), max_tasks)?;
    wait_for_move(manager, &name)?;
    Ok(folder)
}

/// Returns the manager to ask and the folder of the slice for the new scope, or `None` if the
/// process must stay where it is.
///
/// The process only ever leaves a login session or an application's scope. Any other scope, such as
/// a container's or a snap's, may confine its processes in ways that cannot be seen from here.
fn destination(old_scope: &Unit, uid: u32) -> Option<(Manager, PathBuf)> {
    let slice = old_scope.folder.parent()?;
    let is_application = old_scope.name != "init.scope" && !old_scope.name.starts_with("snap.");
    match old_scope.user {
        None if !old_scope.name.starts_with("session-") => None,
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

/// Fails if a move from `old_scope` to `slice` would escape a limit.
///
/// The limit on tasks is an exception, because nearly every scope has one. It is returned, so that
/// the new scope can be given the same limit.
fn check_limits(old_scope: &Path, slice: &Path) -> Result<u64, NoCgroup> {
    let mut max_tasks = u64::MAX;
    for group in old_scope.ancestors().take_while(|group| !slice.starts_with(group)) {
        // A file is missing if its controller is not enabled, which means that there is no limit.
        let read_limit = |file| {
            propagate_shortage(fs::read_to_string(group.join(file))).map(Result::unwrap_or_default)
        };
        for file in LIMIT_FILES {
            if read_limit(file)?.split_whitespace().next().is_some_and(|limit| limit != "max") {
                return Err(NoCgroup::unavailable(format!(
                    "this systemd scope sets {file} and is not delegated; {CURE}"
                )));
            }
        }
        if let Ok(limit) = read_limit("pids.max")?.trim().parse() {
            max_tasks = max_tasks.min(limit);
        }
    }
    Ok(max_tasks)
}

/// Starts [`KEEPALIVE_SCRIPT`], and returns its input. The shell that stays behind is not a
/// child of this process.
fn start_keepalive(manager: Manager, scope: &str, folder: &Path) -> Result<PipeWriter, NoCgroup> {
    let (input, writer) = io::pipe()?;
    let mut shell = system_command("sh")?;
    shell.args(["-c", KEEPALIVE_SCRIPT, KEEPALIVE_NAME]).arg(folder).arg(system_program("sleep")?);
    shell.arg(system_program("systemctl")?).args([manager.flag(), "--no-block", "stop", scope]);
    shell.envs(manager.environment()).process_group(0);
    let mut shell = shell.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // The outer shell exits at once. Waiting fails only if the host program reaps all children
    // itself.
    let _ = shell.wait();
    Ok(writer)
}

/// Waits until this process is in `scope`.
///
/// The manager answers as soon as it has queued the scope's start, and moves the process a little
/// later. Now and then this function asks the manager whether that job is still pending.
fn wait_for_move(manager: Manager, scope: &str) -> Result<(), NoCgroup> {
    const POLLS_PER_QUERY: usize = 100;
    const POLL_INTERVAL: Duration = Duration::from_micros(500);
    let started = Instant::now();
    let mut is_pending = true;
    while is_pending && started.elapsed() < ANSWER_TIMEOUT {
        for _ in 0..POLLS_PER_QUERY {
            if is_in_scope(scope)? {
                return Ok(());
            }
            thread::sleep(POLL_INTERVAL);
        }
        is_pending = !manager.property(scope, "Job")?.is_empty();
    }
    if is_in_scope(scope)? {
        return Ok(());
    }
    Err(NoCgroup::unavailable(format!("systemd did not move this process to a new scope; {CURE}")))
}

fn is_in_scope(scope: &str) -> io::Result<bool> {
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
            destination(&Unit::containing("/top".as_ref(), &user_slice.join(group)).unwrap(), uid)
        };
        let as_user = Some((Manager::User(7), user_slice.join("user@7.service/app.slice")));
        let as_root = Some((Manager::System, user_slice.to_owned()));
        for group in ["session-2.scope", "user@7.service/app.slice/terminal.scope"] {
            assert_eq!(from(group, 7), as_user);
            assert_eq!(from(group, 0), as_root);
            assert_eq!(from(group, 8), None);
        }
        for group in
            ["docker-1.scope", "user@7.service/init.scope", "user@7.service/app.slice/snap.a.scope"]
        {
            assert_eq!(from(group, 7), None);
            assert_eq!(from(group, 0), None);
        }
    }
}
