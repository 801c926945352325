//! The host paths that a policy grants, and the checks that keep a sandbox from widening them.
//!
//! Whatever lies in a writable grant may have been put there by an earlier sandbox.

use std::path::{Path, PathBuf};

use super::host_path::HostPath;
use super::target;
use crate::policy::{Mount, MountPurpose, Policy, ResolvedMount};
use crate::text::{quoted, shown};
use crate::{Error, Result};

pub(super) struct Grants {
    pub(super) workspace: Option<PathBuf>,
    pub(super) mounts: Vec<ResolvedMount>,
}

impl Grants {
    pub(super) fn resolve(policy: &Policy) -> Result<Self> {
        let follow = |path| follow_workspace(path, policy.allow_root_workspace);
        let workspace = policy.workspace.as_deref().map(follow).transpose()?;
        let (sources, mut mounts): (Vec<_>, Vec<_>) =
            policy.mounts.iter().map(follow_mount).collect::<Result<_>>()?;
        // A path sorts before any longer one that starts with it, so parents come first.
        mounts.sort_by(|a, b| a.target.cmp(&b.target));
        refuse_duplicates(&mounts)?;
        let grants = Self { workspace: workspace.as_ref().map(|path| path.real.clone()), mounts };
        workspace.iter().chain(&sources).try_for_each(|path| grants.refuse_planted_links(path))?;
        Ok(grants)
    }

    /// Follows a path that the host relies on, if the sandbox can neither rewrite nor redirect it.
    pub(super) fn follow_trusted(&self, what: &'static str, written: &Path) -> Result<HostPath> {
        let path = HostPath::follow(what, written)?;
        for grant in self.writable() {
            if path.real.starts_with(grant) || path.steps.iter().any(|step| is_inside(step, grant))
            {
                let why = format!(
                    "lies in or is reached through {}, where the sandbox could rewrite it",
                    shown(grant)
                );
                return Err(path.refusal(&why, "keep it outside the workspace and writable mounts"));
            }
        }
        Ok(path)
    }

    /// The real path of a file, or else a folder, that a backend is built from.
    pub(super) fn backend_path(
        &self,
        what: &'static str,
        written: Option<&Path>,
        is_dir: bool,
    ) -> Result<Option<PathBuf>> {
        let Some(written) = written else { return Ok(None) };
        let path = self.follow_trusted(what, written)?;
        match path.file_type() {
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
        Ok(self.follow_trusted("the snapshot store", written)?.real)
    }

    /// The real path of the audit log.
    pub(super) fn audit_path(&self, written: &Path) -> Result<PathBuf> {
        let path = self.follow_trusted("the audit log", written)?;
        if !crate::audit::has_format(&path.real) {
            return Err(path.refusal(
                "has an unknown format",
                "end its name in .db, .sqlite, .sqlite3 or .jsonl",
            ));
        }
        if path.file_type().is_some_and(|kind| !kind.is_file()) {
            return Err(path.refusal("is not a regular file", "choose another path"));
        }
        Ok(path.real)
    }

    /// Could a sandbox have put something at this real path?
    pub(super) fn is_exposed(&self, path: &Path) -> bool {
        self.writable().any(|grant| is_inside(path, grant))
    }

    pub(super) fn writable(&self) -> impl Iterator<Item = &Path> {
        let mounts = self.mounts.iter().filter(|mount| !mount.readonly);
        self.workspace.as_deref().into_iter().chain(mounts.map(|mount| mount.source.as_path()))
    }

    pub(super) fn refuse_planted_links(&self, path: &HostPath) -> Result<()> {
        for link in &path.links {
            // The end of the whole path counts too: a link that stays inside can still change
            // where a later `..` goes.
            let stays_in =
                |grant: &Path| link.leads_to.starts_with(grant) && path.real.starts_with(grant);
            if let Some(grant) =
                self.writable().find(|grant| is_inside(&link.at, grant) && !stays_in(grant))
            {
                let why = format!(
                    "leaves the writable folder {} through the symbolic link {}, which a sandbox may have planted",
                    shown(grant),
                    shown(&link.at),
                );
                return Err(
                    path.refusal(&why, "remove the link or, if you trust it, write the real path")
                );
            }
        }
        Ok(())
    }
}

/// The grant itself is not inside: the sandbox cannot replace it.
fn is_inside(path: &Path, grant: &Path) -> bool {
    path != grant && path.starts_with(grant)
}

fn follow_workspace(written: &Path, may_be_root: bool) -> Result<HostPath> {
    let path = HostPath::follow("the workspace", written)?;
    match path.file_type() {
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

fn follow_mount(mount: &Mount) -> Result<(HostPath, ResolvedMount)> {
    let path = HostPath::follow("the mount source", &mount.source)?;
    let kind = path.file_type().ok_or_else(|| missing(&path, &mount.source))?;
    if !kind.is_dir() && !kind.is_file() {
        return Err(path
            .refusal("is not a folder or a regular file", "leave out sockets, pipes and devices"));
    }
    let target = target::resolve(mount.target.as_deref(), &path.written)?;
    let (source, readonly, is_dir) = (path.real.clone(), mount.readonly, kind.is_dir());
    Ok((path, ResolvedMount { source, target, readonly, is_dir, purpose: MountPurpose::Asked }))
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
