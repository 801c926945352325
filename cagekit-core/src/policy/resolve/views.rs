//! Works out where a host path appears in the sandbox, and adds mounts to [`Grants`].

use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::workdir::follow_link;
use crate::host::system;
use crate::policy::{BackendKind, MountPurpose, ResolvedMount};
use crate::text::shown;
use crate::{Error, Result};

/// Which host files the sandbox's own system folders show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum SystemView {
    /// No host files, because the sandbox runs in an image.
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
            None if has_image || backend.always_uses_an_image() => Self::None,
            None if cfg!(target_os = "linux") => Self::Host,
            None => Self::None,
        }
    }

    /// Returns the path at which the system folders show a real host path, if they show it.
    pub(super) fn target_of(&self, host: &Path) -> Option<PathBuf> {
        match self {
            Self::None => None,
            Self::Host => system::contains(host).then(|| host.to_owned()),
            Self::Folder(root) => Some(Path::new("/").join(host.strip_prefix(root).ok()?)),
        }
    }
}

/// A host path that is shown in the sandbox: the workspace or a mount.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct View<'a> {
    pub(super) source: &'a Path,
    pub(super) target: &'a Path,
    pub(super) readonly: bool,
}

/// One path in the sandbox at which a host path is visible.
pub(super) struct Placement {
    pub(super) target: PathBuf,
    pub(super) readonly: bool,
}

impl Grants {
    /// The workspace, and then each mount.
    pub(super) fn views(&self) -> impl Iterator<Item = View<'_>> {
        let target = Path::new(&self.workdir);
        let workspace =
            self.workspace.iter().map(move |source| View { source, target, readonly: false });
        workspace.chain(self.mounts.iter().map(|mount| View {
            source: &mount.source,
            target: Path::new(&mount.target),
            readonly: mount.readonly,
        }))
    }

    /// Returns the innermost view that contains `target`, which is the one that the sandbox sees
    /// there.
    pub(super) fn view_at(&self, target: &Path) -> Option<View<'_>> {
        let enclosing = self.views().filter(|view| target.starts_with(view.target));
        enclosing.max_by_key(|view| view.target.as_os_str().len())
    }

    /// Whether the workspace or a mount shows the real path `host` at `target`.
    pub(super) fn shows(&self, host: &Path, target: &Path) -> bool {
        let Some(view) = self.view_at(target) else { return false };
        target.strip_prefix(view.target).is_ok_and(|relative| view.source.join(relative) == host)
    }

    /// Returns each path in the sandbox at which the real path `host` is visible inside a view. A
    /// view whose source is `host` itself does not count.
    pub(super) fn placements(&self, host: &Path) -> Vec<Placement> {
        let mut placements = Vec::new();
        for view in self.views() {
            let Ok(relative) = host.strip_prefix(view.source) else { continue };
            if host == view.source {
                continue;
            }
            let target = view.target.join(relative);
            // Another view may be mounted over that path.
            if self.view_at(&target) == Some(view) {
                placements.push(Placement { target, readonly: view.readonly });
            }
        }
        placements
    }

    /// Returns where the system folders show the real path `host`, unless a view is mounted over
    /// that.
    pub(super) fn target_in_system(&self, host: &Path) -> Option<PathBuf> {
        self.system.target_of(host).filter(|target| self.view_at(target).is_none())
    }

    /// Adds a read-only mount, unless another mount has its target.
    pub(super) fn add_read_only(
        &mut self,
        source: &Path,
        target: &Path,
        is_dir: bool,
        purpose: MountPurpose,
    ) -> Result<()> {
        let target = follow_link(&self.workdir, target);
        self.insert(read_only_mount(source, &target, is_dir, purpose)?);
        Ok(())
    }

    /// Adds a mount, unless another mount has its target. The mounts stay sorted, with parents
    /// before their children.
    pub(super) fn insert(&mut self, mount: ResolvedMount) {
        if let Err(index) = self.mounts.binary_search_by(|other| other.target.cmp(&mount.target)) {
            self.mounts.insert(index, mount);
        }
    }
}

/// Makes a read-only mount. Fails if the target is not UTF-8.
pub(super) fn read_only_mount(
    source: &Path,
    target: &Path,
    is_dir: bool,
    purpose: MountPurpose,
) -> Result<ResolvedMount> {
    let Some(target) = target.to_str() else {
        let cause = format!("cannot mount on {}, which is not UTF-8", shown(target));
        return Err(Error::config(cause, "rename it"));
    };
    Ok(ResolvedMount {
        source: source.to_owned(),
        target: target.to_owned(),
        readonly: true,
        is_dir,
        purpose,
        guard: None,
        cover_content: None,
    })
}
