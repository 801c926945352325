//! Turns a failed step of the launch into its cause and its cure.

use std::io;

use cagekit_core::Error;
use cagekit_core::text::quoted;
use cagekit_guest::wire::plan::{StageError, Step};

/// [`for_backend`] fills in the name.
pub(crate) const NAME: &str = "";

const ALLOW_NAMESPACES: &str = "allow unprivileged user namespaces (the sysctls \
    user.max_user_namespaces, kernel.unprivileged_userns_clone and, on Ubuntu, \
    kernel.apparmor_restrict_unprivileged_userns), or run outside a container that forbids them";

const UNMASK_PROC: &str =
    "a container that masks parts of /proc forbids a new one, so run outside it";

pub(crate) const MAP_MORE_IDS: &str =
    "map a range of ids into that namespace, or run as an ordinary user";

/// The cause, if a launch failed because this host gives no namespaces that can be used.
pub fn refusal_of_namespaces(error: &Error) -> Option<String> {
    match error {
        Error::BackendUnavailable { cause, cure, .. }
            if [ALLOW_NAMESPACES, UNMASK_PROC, MAP_MORE_IDS].contains(&cure.as_str()) =>
        {
            Some(cause.clone())
        }
        _ => None,
    }
}

/// Fills in the backend's name.
pub fn for_backend(name: &str, error: Error) -> Error {
    match error {
        Error::BackendUnavailable { cause, cure, .. } => {
            Error::backend_unavailable(name, cause, cure)
        }
        other => other,
    }
}

pub(crate) fn stage_error(error: StageError) -> Error {
    let StageError { step, subject, reason } = error;
    // EAGAIN, ENOMEM, ENFILE and EMFILE may pass, and must not send a sandbox to bare mode.
    let is_passing =
        [11, 12, 23, 24].iter().any(|it| reason.ends_with(&format!("(os error {it})")));
    let cure = match if is_passing { Step::Exchange } else { step } {
        Step::Grant => {
            let cause = format!("cannot mount {}: {reason}", quoted(&subject));
            let cure = "use a source that this user can reach, and a target that has no link in it \
                        and is not a new name inside a read-only folder";
            return Error::config(cause, cure);
        }
        Step::Path => {
            let cause = format!("bare mode cannot open {}: {reason}", quoted(&subject));
            return Error::config(cause, "use a path that the sandbox's user can reach");
        }
        Step::Bare => "run as an ordinary user, on a host with /proc and the usual resource limits",
        Step::IdMap => {
            let cause = format!("root cannot id-map {}: {reason}", quoted(&subject));
            let cure = "use a folder on ext4, XFS, Btrfs or tmpfs, or run as an ordinary user";
            return Error::config(cause, cure);
        }
        // Ubuntu lets the namespaces be made, and refuses whatever is tried in them first.
        Step::Namespaces | Step::Identity | Step::Root | Step::Network | Step::Privileges => {
            ALLOW_NAMESPACES
        }
        Step::Proc => UNMASK_PROC,
        Step::Landlock => "use Linux 5.19 or later, with `landlock` in the kernel's `lsm=` list",
        Step::Exchange => "check this process's limits on open files and processes",
    };
    let cause = match step {
        Step::Root | Step::Proc | Step::Network => format!("setting up {subject} failed: {reason}"),
        Step::Landlock => format!("Landlock ABI 2 is needed, and {subject} failed: {reason}"),
        _ => format!("{subject} failed: {reason}"),
    };
    Error::backend_unavailable(NAME, cause, cure)
}

/// An error on the host's side of the launch.
pub(crate) fn host_error(doing: &str, error: io::Error) -> Error {
    let cure = "check that /proc is mounted, and this process's limits on open files and processes";
    Error::backend_unavailable(NAME, format!("{doing} failed: {error}"), cure)
}
