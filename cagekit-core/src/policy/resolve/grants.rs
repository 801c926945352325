//! The host paths that a policy grants, and those that the host relies on.

use std::path::{Path, PathBuf};

use super::target;
use super::views::SystemView;
use crate::host::{HostPath, WritableGrants};
use crate::policy::{Mount, MountPurpose, Policy, ResolvedMount};
use crate::text::quoted;
use crate::{Error, Result};

pub(super) struct Grants {
    pub(super) workspace: Option<PathBuf>,
    pub(super) mounts: Vec<ResolvedMount>,
    pub(super) writable: WritableGrants,
    pub(super) system: SystemView,
}

impl Grants {
    pub(super) fn resolve(policy: &Policy) -> Result<Self> {
        let earlier = WritableGrants::of_earlier_sandboxes();
        let follow = |path| follow_workspace(path, policy.allow_root_workspace, &earlier);
        let workspace = policy.workspace.as_deref().map(follow).transpose()?;
        let followed = policy.mounts.iter().map(|mount| follow_mount(mount, &earlier));
        let (sources, mut mounts): (Vec<_>, Vec<_>) = followed.collect::<Result<_>>()?;
        // A path sorts before any longer one that starts with it, so parents come first.
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        refuse_duplicates(&mounts)?;

        let real_workspace = workspace.as_ref().map(|path| path.real.clone());
        let writable = writable_among(real_workspace.as_deref(), &mounts);
        for path in workspace.iter().chain(&sources) {
            writable.refuse_planted_links(path)?;
        }
        Ok(Self { workspace: real_workspace, mounts, writable, system: SystemView::None })
    }

    /// No grants, for a sandbox that must not meet what is in `writable`.
    pub(super) fn none(writable: WritableGrants, system: SystemView) -> Self {
        Self { workspace: None, mounts: Vec::new(), writable, system }
    }

    /// The real path of a file, or else a folder, that a backend is built from.
    pub(super) fn backend_path(
        &self,
        what: &'static str,
        written: Option<&Path>,
        is_dir: bool,
    ) -> Result<Option<PathBuf>> {
        let Some(written) = written else { return Ok(None) };
        let path = self.writable.and_earlier().follow_trusted(what, written)?;
        match path.file_type {
            None => Err(missing(&path, written)),
            Some(kind) if is_dir && !kind.is_dir() => {
                Err(path.refusal("is not a folder", "name a folder"))
            }
            Some(kind) if !is_dir && !kind.is_file() => {
                Err(path.refusal("is not a regular file", "name a file"))
            }
            Some(_) if path.real == Path::new("/") => {
                Err(path.refusal("is the whole host", "leave it out, to get the system folders"))
            }
            Some(_) => Ok(Some(path.real)),
        }
    }

    /// The real path of the snapshot store, which need not exist yet.
    pub(super) fn store_path(&self, written: &Path) -> Result<PathBuf> {
        Ok(self.writable.follow_trusted("the snapshot store", written)?.real)
    }

    /// The real path of the audit log.
    pub(super) fn audit_path(&self, written: &Path) -> Result<PathBuf> {
        let path = self.writable.follow_trusted("the audit log", written)?;
        if !crate::audit::has_format(&path.real) {
            return Err(path.refusal(
                "has an unknown format",
                "end its name in .db, .sqlite, .sqlite3 or .jsonl",
            ));
        }
        if path.file_type.is_some_and(|kind| !kind.is_file()) {
            return Err(path.refusal("is not a regular file", "choose another path"));
        }
        Ok(path.real)
    }
}

/// The workspace and the sources of the writable mounts.
pub(in crate::policy) fn writable_among(
    workspace: Option<&Path>,
    mounts: &[ResolvedMount],
) -> WritableGrants {
    let sources = mounts.iter().filter(|mount| !mount.readonly).map(|mount| mount.source.clone());
    WritableGrants::new(workspace.map(Path::to_owned).into_iter().chain(sources))
}

fn follow_workspace(
    written: &Path,
    may_be_root: bool,
    earlier: &WritableGrants,
) -> Result<HostPath> {
    let path = earlier.follow("the workspace", written)?;
    match path.file_type {
        None => Err(missing(&path, written)),
        Some(kind) if !kind.is_dir() => {
            Err(path.refusal("is not a folder", "name a folder, or put a file in `mounts`"))
        }
        Some(_) if path.real == Path::new("/") && !may_be_root => {
            Err(path
                .refusal("is the host's root folder", "name only the folder that the work needs"))
        }
        Some(_) => Ok(path),
    }
}

fn follow_mount(mount: &Mount, earlier: &WritableGrants) -> Result<(HostPath, ResolvedMount)> {
    let path = earlier.follow("the mount source", &mount.source)?;
    let kind = path.file_type.ok_or_else(|| missing(&path, &mount.source))?;
    if !kind.is_dir() && !kind.is_file() {
        return Err(path
            .refusal("is not a folder or a regular file", "leave out sockets, pipes and devices"));
    }
    let target = target::resolve(mount.target.as_deref(), &path.written)?;
    let (source, readonly, is_dir) = (path.real.clone(), mount.readonly, kind.is_dir());
    let purpose = MountPurpose::Asked;
    Ok((
        path,
        ResolvedMount { source, target, readonly, is_dir, purpose, guard: None, filling: None },
    ))
}

fn missing(path: &HostPath, written: &Path) -> Error {
    let cure = if written.starts_with("~") {
        "write the path in full, since `~` expands only in a policy file"
    } else {
        "create it, or correct the path"
    };
    path.refusal("does not exist", cure)
}

fn refuse_duplicates(sorted: &[ResolvedMount]) -> Result<()> {
    match sorted.array_windows().find(|[a, b]| a.target == b.target) {
        None => Ok(()),
        Some([mount, _]) => Err(Error::config(
            format!("two mounts have the target {}", quoted(&mount.target)),
            "remove one, or give it another `target`",
        )),
    }
}
