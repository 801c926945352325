//! Says in `filesystem` how far the guards on host folders hold.

use std::path::Path;

use cagekit_core::policy::{MountPurpose, ResolvedMount, ResolvedPolicy};
use cagekit_core::text::shown;
use cagekit_core::{Error, Level, Result, Status};

/// What a backend can do about a guarded path in a writable grant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GuardSupport {
    /// It can make nothing read-only there.
    None,
    /// It applies the policy's mounts, and cannot hold a symbolic link in place.
    Mounts,
    /// It holds the pinned links in place too.
    MountsAndLinks,
}

/// Adds the guards to a backend's account. It fails where a guard that must hold cannot.
pub(crate) fn filesystem(
    mut status: Status,
    policy: &ResolvedPolicy,
    support: GuardSupport,
) -> Result<Status> {
    let unapplied = match support {
        GuardSupport::None => Vec::from_iter(policy.mounts.iter().chain(&policy.pinned_links)),
        GuardSupport::Mounts => Vec::from_iter(&policy.pinned_links),
        GuardSupport::MountsAndLinks => Vec::new(),
    };
    let first = |purpose| unapplied.iter().copied().find(|mount| mount.purpose == purpose);
    let mut gaps = Vec::new();
    if let Some(part) = first(MountPurpose::Installation) {
        // Whoever grants the host's `/` has given up on this, and every protection says so.
        if !policy.writable_grants().could_write(Path::new("/")) {
            return Err(installation_refusal(part, support));
        }
    }
    match first(MountPurpose::GitGuard) {
        Some(link) if support == GuardSupport::Mounts => return Err(git_link_refusal(link)),
        Some(_) => gaps.push("git's hooks and config are writable".to_owned()),
        None => {}
    }
    match first(MountPurpose::Protected) {
        Some(link) if support == GuardSupport::Mounts => {
            gaps.push(format!("a protected link can be replaced, such as {}", place(link)));
        }
        Some(file) => gaps.push(format!("protected files are writable, such as {}", place(file))),
        None => {}
    }
    gaps.extend(policy.gap_in_guards()?);

    if !policy.hide.is_empty() {
        status.detail += "; `hide` is approximate: it covers only what matched at the start, \
                          and not what git tracks in a writable folder";
    }
    if !policy.protect.is_empty() && !policy.writable_grants().paths().is_empty() {
        status.detail += match support {
            GuardSupport::None => "; `protect` is not applied",
            _ => "; `protect` covers only what existed at the start",
        };
    }
    if !gaps.is_empty() {
        status.detail += &format!("; {}", gaps.join("; "));
        if status.level == Level::Enforced {
            status.level = Level::Approximate;
        }
    }
    Ok(status)
}

fn place(mount: &ResolvedMount) -> String {
    shown(Path::new(&mount.target))
}

fn installation_refusal(part: &ResolvedMount, support: GuardSupport) -> Error {
    let source = shown(&part.source);
    let (inability, other_cure) = match support {
        GuardSupport::None => (
            format!("bare mode cannot keep {source} read-only in a writable folder"),
            "use a host with user namespaces",
        ),
        _ => (
            format!("this backend cannot hold the symbolic link {source} in place"),
            "use the landlock or the gvisor backend",
        ),
    };
    Error::config(
        format!("{inability}, and it is a part of cagekit's own installation, which the host runs"),
        format!("install cagekit outside the workspace and writable mounts, or {other_cure}"),
    )
}

fn git_link_refusal(link: &ResolvedMount) -> Error {
    let link = shown(&link.source);
    Error::config(
        format!(
            "{link} is a symbolic link, which a sandbox could replace to have git run its code"
        ),
        "replace the link (for hooks, with `core.hooksPath`), use the landlock or the gvisor \
         backend, or set `writable_git_config`",
    )
}
