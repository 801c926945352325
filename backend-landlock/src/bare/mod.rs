//! Bare mode: Landlock, seccomp and a broker, for hosts that refuse user namespaces.
//!
//! A bare sandbox has no mounts, so it uses host paths where they are. Its own folders are in one
//! private folder on the host, and the link maps usual paths such as `/workspace` to them.
//!
//! [`paths`] decides which host paths Landlock allows, and [`report`] builds the enforcement
//! report.

mod paths;
mod report;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cagekit_core::policy::{MountPurpose, ResolvedPolicy};
use cagekit_core::text::quoted;
use cagekit_core::{Error, INTERNAL_FOLDER, Result, Sandbox};
use cagekit_link::{BareMode, GuardSupport, Options, PathMap, layout};
use cagekit_stage::Request;
use cagekit_stage::bare::{PrivateFolder, choose_user};

use crate::{Landlock, NAME};

/// Starts a sandbox in bare mode. `reason` says why this mode is in use, for the report.
pub(crate) async fn start(
    backend: Landlock,
    policy: &ResolvedPolicy,
    reason: &str,
) -> Result<Arc<dyn Sandbox>> {
    let mut options = Options::new(NAME, policy)?;
    refuse_own_system(policy, reason)?;
    check_workdir(policy)?;
    if policy.copy_on_write {
        return Err(Error::config(
            format!("bare mode cannot apply `copy_on_write`, and is in use since {reason}"),
            "leave it out, or use the landlock or gvisor backend on a host with user namespaces",
        ));
    }
    let user = choose_user(policy);
    let grants = granted_paths(policy);
    let private_folder =
        PrivateFolder::new(&user, &paths::PRIVATE_SUBFOLDERS, &grants, policy.storage)?;

    options.workdir =
        paths::host_workspace(policy)?.unwrap_or_else(|| private_folder.join("workspace"));
    options.base_env.insert("TMPDIR".to_owned(), private_folder.join("tmp"));
    // pnpm keeps its locks in this folder, or else in `/tmp`, whatever `TMPDIR` says.
    options.base_env.insert("XDG_RUNTIME_DIR".to_owned(), private_folder.join("tmp"));
    // Git fails if it can see its system configuration file but may not read it.
    options.base_env.insert("GIT_CONFIG_NOSYSTEM".to_owned(), "1".to_owned());
    options.private_folders.clear();
    options.boundary.guard_support = GuardSupport::None;

    let home = paths::host_home(policy)?.unwrap_or_else(|| private_folder.join("home"));
    let path_map = path_map(&options.workdir, home, &private_folder, grants);
    let rules = paths::landlock_rules(policy, &user, &private_folder, &path_map)?;
    let mut request = Request::bare(NAME, policy, user, private_folder, rules)?;
    request.use_landlock_up_to(backend.max_landlock_abi);
    let launched = request.launch().await?;

    let applied = &launched.applied;
    options.enforcement = report::enforcement(policy, applied, &user, reason);
    options.bare = Some(BareMode {
        path_map,
        landlock_abi: applied.landlock_abi,
        guest_pid: applied.guest_pid,
    });
    crate::connect(launched, options).await
}

/// Fails if the policy wants the workspace anywhere but where it is on the host.
fn check_workdir(policy: &ResolvedPolicy) -> Result<()> {
    let is_host_path = policy.workspace.as_deref() == Some(Path::new(&policy.workdir));
    if policy.workdir == layout::WORKSPACE || is_host_path || policy.is_fork {
        return Ok(());
    }
    Err(Error::config(
        format!("bare mode cannot show the workspace at {}", quoted(&policy.workdir)),
        "leave out `workdir`, or use a host with user namespaces",
    ))
}

/// Fails if the policy asks for another system than the host's, which needs mounts.
fn refuse_own_system(policy: &ResolvedPolicy, reason: &str) -> Result<()> {
    let wanted = if policy.user.is_root() {
        "give the sandbox a root user"
    } else if policy.has_image() || policy.rootfs.is_some() || policy.build_script.is_some() {
        "use an `image` or a `rootfs`"
    } else {
        return Ok(());
    };
    Err(Error::config(
        format!("bare mode cannot {wanted}, and is in use since {reason}"),
        "use the docker backend, or else the landlock or gvisor backend with user namespaces",
    ))
}

/// The host paths that the policy shows to the sandbox.
fn granted_paths(policy: &ResolvedPolicy) -> Vec<PathBuf> {
    let mut grants = Vec::new();
    if let Some(workspace) = &policy.workspace {
        grants.push(workspace.clone());
    }
    for mount in &policy.mounts {
        if mount.purpose != MountPurpose::Hidden && !mount.purpose.is_guard() {
            grants.push(mount.source.clone());
        }
    }
    grants
}

/// Maps the usual folders of a sandbox to where they are on the host.
fn path_map(
    workdir: &str,
    home: String,
    private_folder: &PrivateFolder,
    grants: Vec<PathBuf>,
) -> PathMap {
    let moved_folders = vec![
        (layout::WORKSPACE, workdir.to_owned()),
        (layout::HOME, home),
        (INTERNAL_FOLDER, private_folder.join("cagekit")),
    ];
    let mut real_folders = grants;
    real_folders.push(private_folder.path().into());
    PathMap { moved_folders, real_folders }
}
