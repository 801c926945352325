//! Completes a backend's enforcement report with the parts that are the same on every backend:
//! the seccomp filter, and the guards on host folders.

use std::path::Path;

use cagekit_core::policy::{MountPurpose, ResolvedMount, ResolvedPolicy};
use cagekit_core::text::shown;
use cagekit_core::{Enforcement, Error, Level, Protection, Result, Status};

use crate::options::Options;

/// What a backend can do to protect a guarded path inside a writable grant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GuardSupport {
    /// The backend cannot make anything read-only there.
    None,
    /// The backend applies the policy's mounts, but cannot stop a symlink from being replaced.
    Mounts,
    /// The backend applies the mounts, and also keeps the policy's pinned symlinks in place.
    MountsAndLinks,
}

/// The report that will hold once the guest is ready. Fails if the backend cannot apply a
/// mandatory guard.
pub(crate) fn complete_enforcement(options: &Options) -> Result<Enforcement> {
    let policy = &options.settings.policy;
    let filesystem = options.enforcement.get(Protection::Filesystem).clone();
    let filesystem = add_guards(filesystem, policy, options.boundary.guard_support)?;
    let enforcement = options
        .enforcement
        .clone()
        .with(Protection::Syscalls, syscalls_status(policy))
        .with(Protection::Filesystem, filesystem);

    if is_host_root_writable(policy) {
        return Ok(downgrade_for_writable_root(enforcement));
    }
    Ok(enforcement)
}

fn syscalls_status(policy: &ResolvedPolicy) -> Status {
    let allowlist = format!("seccomp allowlist for {}", std::env::consts::ARCH);
    if policy.deny_syscalls.is_empty() {
        Status::enforced(allowlist)
    } else {
        Status::enforced(format!("{allowlist}, less {}", policy.deny_syscalls.join(", ")))
    }
}

fn is_host_root_writable(policy: &ResolvedPolicy) -> bool {
    policy.writable_grants().could_write(Path::new("/"))
}

/// Marks every enforced protection as approximate. A sandbox that can write to the host's `/` can
/// reach the host's cgroups, sockets and start-up files.
fn downgrade_for_writable_root(mut enforcement: Enforcement) -> Enforcement {
    for &protection in Protection::ALL.iter() {
        let status = enforcement.get(protection);
        if status.level == Level::Enforced {
            let detail = format!("{}; the host's `/` is writable", status.detail);
            enforcement = enforcement.with(protection, Status::approximate(detail));
        }
    }
    enforcement
}

/// Adds the limits of the guards to the backend's `filesystem` status.
fn add_guards(
    mut status: Status,
    policy: &ResolvedPolicy,
    support: GuardSupport,
) -> Result<Status> {
    let gaps = guard_gaps(policy, support)?;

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

/// Describes each kind of guard that does not hold. Fails if such a guard is mandatory.
fn guard_gaps(policy: &ResolvedPolicy, support: GuardSupport) -> Result<Vec<String>> {
    let unapplied: Vec<&ResolvedMount> = match support {
        GuardSupport::None => policy.mounts.iter().chain(&policy.pinned_links).collect(),
        GuardSupport::Mounts => policy.pinned_links.iter().collect(),
        GuardSupport::MountsAndLinks => Vec::new(),
    };
    let first_unapplied =
        |purpose| unapplied.iter().copied().find(|mount| mount.purpose == purpose);

    // A caller who grants the host's `/` has given up protecting cagekit's installation, and every
    // protection in the report then says so.
    if let Some(mount) = first_unapplied(MountPurpose::Installation)
        && !is_host_root_writable(policy)
    {
        return Err(unprotected_installation_error(mount, support));
    }

    let mut gaps = Vec::new();
    if let Some(path) = policy.not_hidden.first() {
        gaps.push(format!("files that the profile hides are readable, such as {}", shown(path)));
    }
    if let Some(mount) = first_unapplied(MountPurpose::GitGuard) {
        if support == GuardSupport::Mounts {
            return Err(git_symlink_error(mount));
        }
        gaps.push("git's hooks and config are writable".to_owned());
        if let Some(config) = unapplied.iter().find(|mount| mount.hides_git_credentials()) {
            let config = shown(Path::new(&config.target));
            gaps.push(format!("the credentials in {config} can be read"));
        }
    }
    if let Some(mount) = first_unapplied(MountPurpose::Protected) {
        let target = shown(Path::new(&mount.target));
        if support == GuardSupport::Mounts {
            gaps.push(format!("a protected link can be replaced, such as {target}"));
        } else {
            gaps.push(format!("protected files are writable, such as {target}"));
        }
    }
    if let Some(gap) = policy.gap_in_guards()? {
        gaps.push(gap);
    }
    Ok(gaps)
}

fn unprotected_installation_error(mount: &ResolvedMount, support: GuardSupport) -> Error {
    let source = shown(&mount.source);
    let (problem, other_cure) = match support {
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
        format!("{problem}, and it is a part of cagekit's own installation, which the host runs"),
        format!("install cagekit outside the workspace and writable mounts, or {other_cure}"),
    )
}

fn git_symlink_error(link: &ResolvedMount) -> Error {
    let link = shown(&link.source);
    Error::config(
        format!(
            "{link} is a symbolic link, which a sandbox could replace to have git run its code"
        ),
        "replace the link (for hooks, with `core.hooksPath`), use the landlock or the gvisor \
         backend, or set `writable_git_config`",
    )
}
