//! Where a host path shows in the sandbox.

use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::target::WORKSPACE;
use crate::host::system;
use crate::policy::{BackendKind, MountPurpose, ResolvedMount};
use crate::text::shown;
use crate::{Error, Result};

/// Which host files the sandbox's own system folders show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum SystemView {
    /// None of them, since it has an image.
    None,
    /// The host's system folders.
    Host,
    /// The `rootfs` at this real path.
    Folder(PathBuf),
}

impl SystemView {
    pub(super) fn new(backend: BackendKind, has_image: bool, rootfs: Option<&Path>) -> Self {
        match rootfs {
            Some(folder) => Self::Folder(folder.to_owned()),
            None if has_image || backend == BackendKind::Docker => Self::None,
            None if cfg!(target_os = "linux") => Self::Host,
            None => Self::None,
        }
    }

    /// Where a real path shows in it.
    pub(super) fn place_of(&self, host: &Path) -> Option<PathBuf> {
        match self {
            Self::None => None,
            Self::Host => system::holds(host).then(|| host.to_owned()),
            Self::Folder(root) => Some(Path::new("/").join(host.strip_prefix(root).ok()?)),
        }
    }
}

/// The workspace or a mount.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct View<'a> {
    pub(super) source: &'a Path,
    pub(super) target: &'a Path,
    pub(super) readonly: bool,
}

impl Grants {
    pub(super) fn views(&self) -> impl Iterator<Item = View<'_>> {
        let workspace = self.workspace.iter();
        let workspace =
            workspace.map(|source| View { source, target: Path::new(WORKSPACE), readonly: false });
        workspace.chain(self.mounts.iter().map(|mount| View {
            source: &mount.source,
            target: Path::new(&mount.target),
            readonly: mount.readonly,
        }))
    }

    /// The view that the sandbox meets at `target`.
    pub(super) fn view_at(&self, target: &Path) -> Option<View<'_>> {
        let around = self.views().filter(|view| target.starts_with(view.target));
        around.max_by_key(|view| view.target.as_os_str().len())
    }

    /// Each place below the top of a view where the real path `host` shows, and if it is read-only.
    pub(super) fn places(&self, host: &Path) -> Vec<(PathBuf, bool)> {
        let place = |view: View<'_>| {
            let inner = host.strip_prefix(view.source).ok().filter(|_| host != view.source)?;
            let target = view.target.join(inner);
            (self.view_at(&target) == Some(view)).then_some((target, view.readonly))
        };
        self.views().filter_map(place).collect()
    }

    /// Where the real path `host` shows in the system folders, unless a view lies over that.
    pub(super) fn place_in_system(&self, host: &Path) -> Option<PathBuf> {
        self.system.place_of(host).filter(|target| self.view_at(target).is_none())
    }

    /// Adds a read-only mount, unless its target is taken.
    pub(super) fn add(
        &mut self,
        source: &Path,
        target: &Path,
        is_dir: bool,
        purpose: MountPurpose,
    ) -> Result<()> {
        self.insert(read_only(source, target, is_dir, purpose)?);
        Ok(())
    }

    /// Adds a mount, unless its target is taken. Parents stay before their children.
    pub(super) fn insert(&mut self, mount: ResolvedMount) {
        if let Err(at) = self.mounts.binary_search_by(|other| other.target.cmp(&mount.target)) {
            self.mounts.insert(at, mount);
        }
    }
}

pub(super) fn read_only(
    source: &Path,
    target: &Path,
    is_dir: bool,
    purpose: MountPurpose,
) -> Result<ResolvedMount> {
    let Some(target) = target.to_str() else {
        let cause = format!("cannot mount on {}, which is not UTF-8", shown(target));
        return Err(Error::config(cause, "rename it"));
    };
    let (source, target) = (source.to_owned(), target.to_owned());
    Ok(ResolvedMount {
        source,
        target,
        readonly: true,
        is_dir,
        purpose,
        guard: None,
        filling: None,
    })
}
