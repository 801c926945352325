//! Adds to a policy the parts of a git repository that lie outside the workspace, so that git works
//! from a subfolder, in a linked worktree and in a submodule.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use cagekit::policy::{EnclosingRepository, HOST_WORKDIR};
use cagekit::{Builder, Error, Mount, Policy, Result, SandboxHandle};
use cagekit_core::text::shown;

use super::outer_policies;
use super::workspace::{WorkspaceOrigin, what_it_would_expose};
use crate::{output, progress};

/// A policy that shows the rest of the workspace's repository.
struct WithRepository {
    policy: Policy,
    /// Tells the user about files outside the workspace that the sandbox can now write.
    note: Option<String>,
}

/// Starts a sandbox that also sees the rest of the workspace's repository. If it cannot have that,
/// it starts with the policy as it is.
pub(super) async fn start_sandbox(
    policy: Policy,
    origin: WorkspaceOrigin,
) -> Result<SandboxHandle> {
    let obstacle = match start_with_repository(&policy, origin).await {
        Ok(Some(sandbox)) => return Ok(sandbox),
        Ok(None) => None,
        Err(error @ Error::Config { .. }) => Some(error),
        Err(error) => return Err(error),
    };

    // If the repository was not the cause, this start fails too, with the error that matters.
    let sandbox = progress::start_sandbox(Builder::from(policy)).await?;
    if let Some(obstacle) = obstacle {
        output::note(format!(
            "git may not work, because the rest of the repository could not be added: {obstacle}"
        ));
    }
    Ok(sandbox)
}

/// Returns `None` if the policy needs nothing more for git.
async fn start_with_repository(
    policy: &Policy,
    origin: WorkspaceOrigin,
) -> Result<Option<SandboxHandle>> {
    let Some(WithRepository { policy, note }) = add_to(policy, origin)? else { return Ok(None) };
    let sandbox = progress::start_sandbox(Builder::from(policy)).await?;
    if let Some(note) = note
        && io::stderr().is_terminal()
    {
        output::note(note);
    }
    Ok(Some(sandbox))
}

/// Returns `policy` with mounts for the rest of the repository, or `None` if it needs none.
///
/// The rest of the work tree is added only to a workspace that is the current folder by default. A
/// user who names a subfolder as the workspace gets only that.
fn add_to(policy: &Policy, origin: WorkspaceOrigin) -> Result<Option<WithRepository>> {
    let merged = policy.with_profile()?;
    let Some(workspace) = merged.workspace.as_ref().and_then(|path| path.canonicalize().ok())
    else {
        return Ok(None);
    };
    let Some(repository) = EnclosingRepository::of(&workspace)? else { return Ok(None) };

    let mut extended = policy.clone();
    let is_subfolder = repository.top != workspace;
    // These layouts rely on paths that lead out of the workspace, so it must keep its place.
    if (is_subfolder || repository.separate_git_folder.is_some())
        && merged.workdir.is_none()
        && policy.usable_host_workdir().is_some()
    {
        extended.workdir = Some(HOST_WORKDIR.to_owned());
    }
    let workdir = extended.workdir.as_ref().or(merged.workdir.as_ref());
    let is_at_host_path = workdir.is_some_and(|workdir| workdir == HOST_WORKDIR);

    let mut writable = Vec::new();
    if is_subfolder {
        if origin == WorkspaceOrigin::Named || !is_at_host_path {
            return Ok(None);
        }
        writable.push(repository.top.clone());
    }
    writable.extend(repository.separate_git_folder);
    for folder in &writable {
        if what_it_would_expose(folder)?.is_some() {
            return Ok(None);
        }
    }

    // The policy's own mounts win, so a repository that the user mounted read-only stays so.
    let mut shown_paths = sources_at_host_paths(&merged);
    if is_at_host_path {
        shown_paths.push(workspace.clone());
    }
    let folders = writable.into_iter().map(|folder| Mount::new(folder).writable());
    let mut mounts = Vec::new();
    for mount in folders.chain(repository.worktree_files.into_iter().map(Mount::new)) {
        if !shown_paths.iter().any(|path| mount.source.starts_with(path)) {
            shown_paths.push(mount.source.clone());
            mounts.push(mount);
        }
    }
    if mounts.is_empty() {
        return Ok(None);
    }
    // In a repository with many worktrees, one guard covers the git folders of them all. A mount of
    // its own keeps this worktree's writable.
    if let Some(folder) = repository.worktree_git_folder
        && mounts.iter().any(|mount| folder.starts_with(&mount.source))
    {
        mounts.push(Mount::new(folder).writable());
    }

    let mut note = None;
    if mounts.iter().any(|mount| mount.source == repository.top) {
        for folder in workspace.ancestors().skip(1) {
            if folder.starts_with(&repository.top) {
                outer_policies::keep_guards_of(folder, &mut extended)?;
            }
        }
        note = Some(format!(
            "the sandbox can write the whole repository, {}; `-w .` keeps it to this folder",
            shown(&repository.top)
        ));
    }
    extended.add.mounts.extend(mounts);
    Ok(Some(WithRepository { policy: extended, note }))
}

/// The sources of the mounts that have the same path in the sandbox as on the host.
fn sources_at_host_paths(policy: &Policy) -> Vec<PathBuf> {
    let mut sources = Vec::new();
    for mount in &policy.mounts {
        let Ok(source) = mount.source.canonicalize() else { continue };
        if mount.target.as_ref().is_none_or(|target| source == Path::new(target)) {
            sources.push(source);
        }
    }
    sources
}
