//! Refuses a set-up in which a tenant could see another tenant, or the server's private files.

use std::path::Path;

use cagekit::policy::{BackendKind, LandlockMode, MountPurpose, ResolvedPolicy};
use cagekit::{Error, Policy, Protection, Result};
use cagekit_core::host::WritableGrants;
use cagekit_core::policy::ImageFile;
use cagekit_core::text::shown;

use super::settings::Settings;

/// How error messages refer to one of the server's files.
const SERVER_PATH_LABEL: &str = "the server's own path";

/// Whether more than one tenant can start sandboxes.
fn has_several_active_tenants(settings: &Settings) -> bool {
    settings.tenants.iter().filter(|tenant| tenant.max_sandboxes != Some(0)).count() > 1
}

/// Checks that a profile's sandboxes cannot read the server's private files, nor change a file that
/// the server or any profile relies on. `all_profiles` includes `profile`.
pub(super) fn check_files(
    profile: &ResolvedPolicy,
    all_profiles: &[&ResolvedPolicy],
    settings: &Settings,
) -> Result<()> {
    let audit_logs = all_profiles.iter().filter_map(|other| other.audit.as_ref());
    let private_paths = audit_logs.chain([&settings.data_folder]).chain(&settings.private_files);
    for path in private_paths {
        profile.refuse_if_writable(SERVER_PATH_LABEL, path)?;
        refuse_if_readable(profile, path, settings)?;
    }

    for path in &settings.trusted_files {
        profile.refuse_if_writable(SERVER_PATH_LABEL, path)?;
    }
    for other in all_profiles {
        for path in [&other.rootfs, &other.runsc, &other.docker_seccomp].into_iter().flatten() {
            profile.refuse_if_writable("another profile's path", path)?;
        }
        if let Some(dockerfile) = &other.dockerfile {
            profile.refuse_if_writable("another profile's Dockerfile", dockerfile)?;
            refuse_grant_in_context(profile, dockerfile)?;
        }
        if let Some(file) = other.image.as_deref().and_then(ImageFile::parse) {
            profile.refuse_if_writable("another profile's image", &file.path)?;
        }
    }

    if has_several_active_tenants(settings) {
        check_mounts(profile, settings)?;
    }
    Ok(())
}

/// Refuses a writable folder inside a Dockerfile's context, through which a tenant would change the
/// image that others get.
fn refuse_grant_in_context(profile: &ResolvedPolicy, dockerfile: &Path) -> Result<()> {
    let context = dockerfile.parent().unwrap_or(dockerfile);
    let writable = profile.writable_grants();
    if let Some(grant) = writable.paths().iter().find(|path| path.starts_with(context)) {
        let cause = format!("its writable path {} lies in a Dockerfile's context", shown(grant));
        return Err(Error::config(cause, "move the Dockerfile to a folder of its own"));
    }
    Ok(())
}

/// Refuses a profile that shows `path` through a mount, its `rootfs` or its Dockerfile's context.
/// With several tenants, also refuses one that shows `path` as part of the host's system folders.
fn refuse_if_readable(profile: &ResolvedPolicy, path: &Path, settings: &Settings) -> Result<()> {
    let Some(traced) = WritableGrants::default().follow_any_symlinks(SERVER_PATH_LABEL, path)?
    else {
        return Ok(());
    };
    let path = shown(path);

    let visible_mounts =
        profile.mounts.iter().filter(|mount| mount.purpose != MountPurpose::Hidden);
    let mut visible_paths = visible_mounts.map(|mount| &mount.source).chain(&profile.rootfs);
    if visible_paths.any(|visible| overlap(&traced.real, visible)) {
        let cause = format!("it mounts {path}, which has what other tenants keep private");
        return Err(Error::config(cause, "keep the two apart"));
    }

    let context = profile.dockerfile.as_deref().and_then(Path::parent);
    if context.is_some_and(|context| overlap(&traced.real, context)) {
        let cause = format!("its Dockerfile's context has {path}, which tenants must not read");
        return Err(Error::config(cause, "move the Dockerfile to a folder of its own"));
    }

    if settings.tenants.len() > 1 && profile.shows_in_system(&traced.real) {
        return Err(Error::config(
            format!(
                "its sandboxes can read the system folders, and {path} there has what other \
                 tenants keep private"
            ),
            "move it to a place such as /etc/cagekit or /var/lib/cagekit",
        ));
    }
    Ok(())
}

/// Refuses the mounts through which tenants would see each other, unless the owner accepts that.
fn check_mounts(profile: &ResolvedPolicy, settings: &Settings) -> Result<()> {
    for mount in profile.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Asked) {
        let source = shown(&mount.source);
        if !mount.readonly && !settings.sharing.mounts {
            return Err(Error::config(
                format!("every tenant would read and write the mount {source}"),
                "make it read-only, or accept that with `--tenants-share mounts`",
            ));
        }
        if mount.is_dir && exposes_processes(&mount.source) && !settings.sharing.processes {
            return Err(Error::config(
                format!("the mount {source} would show each tenant the others' processes"),
                "leave it out, or accept that with `--tenants-share processes`",
            ));
        }
    }
    Ok(())
}

/// Whether mounting this folder would show the host's processes.
fn exposes_processes(folder: &Path) -> bool {
    overlap(folder, Path::new("/proc")) || overlap(folder, Path::new("/sys/fs/cgroup"))
}

/// Whether two paths are the same, or one is inside the other.
fn overlap(first: &Path, second: &Path) -> bool {
    first.starts_with(second) || second.starts_with(first)
}

/// Whether a profile runs on Landlock with the host's system, as bare mode needs.
pub(super) fn uses_landlock(profile: &ResolvedPolicy) -> bool {
    matches!(profile.backend, BackendKind::Auto | BackendKind::Landlock)
        && profile.shows_host_system()
}

/// Keeps a profile out of bare mode, where `/proc` shows every tenant's command lines.
pub(super) async fn keep_out_of_bare_mode(
    policy: &mut Policy,
    profile: &ResolvedPolicy,
    settings: &Settings,
) -> Result<()> {
    if !uses_landlock(profile)
        || !has_several_active_tenants(settings)
        || settings.sharing.processes
    {
        return Ok(());
    }

    let bare_mode_reason = match profile.landlock_mode {
        LandlockMode::Bare => Some("`landlock_mode` asks for it"),
        LandlockMode::Auto if falls_back_to_bare_mode().await => {
            Some("this host refuses user namespaces")
        }
        _ => None,
    };
    if let Some(reason) = bare_mode_reason {
        return Err(Error::config(
            format!(
                "it would run in bare mode, since {reason}, and there each tenant sees the \
                 others' command lines"
            ),
            "allow user namespaces, use another backend, or accept that with \
             `--tenants-share processes`",
        ));
    }

    // Pin the mode. If the host disables user namespaces later, each start must fail rather than
    // fall back to bare mode.
    policy.landlock_mode = Some(LandlockMode::Namespaced);
    Ok(())
}

/// Starts a trial sandbox to see whether this host falls back to bare mode.
///
/// Returns `false` if no sandbox starts at all. Each request then reports that error itself.
pub(super) async fn falls_back_to_bare_mode() -> bool {
    let Ok(sandbox) = cagekit::builder().start().await else { return false };
    let is_bare = sandbox.enforcement().get(Protection::Filesystem).detail.starts_with("bare mode");
    let _ = sandbox.close().await;
    is_bare
}
