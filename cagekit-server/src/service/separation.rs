//! Refuses a set-up in which one tenant could see another, or what the server keeps private.

use std::path::{Path, PathBuf};

use cagekit::policy::{BackendKind, LandlockMode, MountPurpose, ResolvedPolicy};
use cagekit::{Error, Policy, Protection, Result};
use cagekit_core::host::WritableGrants;
use cagekit_core::text::shown;

use crate::Settings;

const OWN_PATH: &str = "the server's own path";

/// Whether more than one tenant can have sandboxes.
fn runs_for_several(settings: &Settings) -> bool {
    settings.tenants.iter().filter(|tenant| tenant.max_sandboxes != Some(0)).count() > 1
}

/// Checks a profile against the server's own files, and against `all` profiles, itself included.
pub(crate) fn check_files<'a>(
    profile: &ResolvedPolicy,
    all: impl Iterator<Item = &'a ResolvedPolicy> + Clone,
    settings: &'a Settings,
) -> Result<()> {
    let logs = all.clone().filter_map(|other| other.audit.as_ref());
    for path in logs.chain([&settings.data]).chain(&settings.private_files) {
        profile.refuse_if_writable(OWN_PATH, path)?;
        check_unreadable(profile, path, settings)?;
    }
    for path in &settings.trusted_files {
        profile.refuse_if_writable(OWN_PATH, path)?;
    }
    for other in all {
        for path in [&other.rootfs, &other.runsc, &other.docker_seccomp].into_iter().flatten() {
            profile.refuse_if_writable("another profile's path", path)?;
        }
    }
    if runs_for_several(settings) {
        check_mounts(profile, settings)?;
    }
    Ok(())
}

fn check_unreadable(profile: &ResolvedPolicy, path: &Path, settings: &Settings) -> Result<()> {
    let Some(found) = WritableGrants::default().trace(OWN_PATH, path)? else { return Ok(()) };
    let overlaps =
        |source: &PathBuf| found.real.starts_with(source) || source.starts_with(&found.real);
    let shown_mounts = profile.mounts.iter().filter(|mount| mount.purpose != MountPurpose::Hidden);
    let path = shown(path);
    if shown_mounts.map(|mount| &mount.source).chain(&profile.rootfs).any(overlaps) {
        let cause = format!("it mounts {path}, which has what other tenants keep private");
        return Err(Error::config(cause, "keep the two apart"));
    }
    if settings.tenants.len() > 1 && profile.shows_in_system(&found.real) {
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

fn check_mounts(profile: &ResolvedPolicy, settings: &Settings) -> Result<()> {
    for mount in profile.mounts.iter().filter(|mount| mount.purpose == MountPurpose::Asked) {
        let source = shown(&mount.source);
        if !mount.readonly && !settings.shared.mounts {
            return Err(Error::config(
                format!("every tenant would read and write the mount {source}"),
                "make it read-only, or accept that with `--tenants-share mounts`",
            ));
        }
        if mount.is_dir && lists_processes(&mount.source) && !settings.shared.processes {
            return Err(Error::config(
                format!("the mount {source} would show each tenant the others' processes"),
                "leave it out, or accept that with `--tenants-share processes`",
            ));
        }
    }
    Ok(())
}

fn lists_processes(source: &Path) -> bool {
    let overlaps =
        |folder: &str| source.starts_with(folder) || Path::new(folder).starts_with(source);
    overlaps("/proc") || overlaps("/sys/fs/cgroup")
}

/// Keeps a profile out of bare mode, where `/proc` shows every tenant's command lines.
pub(crate) async fn keep_out_of_bare_mode(
    policy: &mut Policy,
    profile: &ResolvedPolicy,
    settings: &Settings,
) -> Result<()> {
    let uses_landlock = matches!(profile.backend, BackendKind::Auto | BackendKind::Landlock)
        && profile.shows_host_system();
    if !uses_landlock || !runs_for_several(settings) || settings.shared.processes {
        return Ok(());
    }
    let why = match profile.landlock_mode {
        LandlockMode::Bare => Some("`landlock_mode` asks for it"),
        LandlockMode::Auto if falls_back_to_bare_mode().await => {
            Some("this host refuses user namespaces")
        }
        _ => None,
    };
    if let Some(why) = why {
        return Err(Error::config(
            format!(
                "it would run in bare mode, since {why}, and there each tenant sees the \
                 others' command lines"
            ),
            "allow user namespaces, use another backend, or accept that with \
             `--tenants-share processes`",
        ));
    }
    // A host that stops giving namespaces later must then fail each start, and not fall back.
    policy.landlock_mode = Some(LandlockMode::Namespaced);
    Ok(())
}

/// A host on which no sandbox starts at all tells each request so.
async fn falls_back_to_bare_mode() -> bool {
    let Ok(sandbox) = cagekit::builder().start().await else { return false };
    let is_bare = sandbox.enforcement().get(Protection::Filesystem).detail.starts_with("bare mode");
    let _ = sandbox.close().await;
    is_bare
}
