//! Where a host path shows in the sandbox.

use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::target::WORKSPACE;
use crate::policy::{MountPurpose, ResolvedMount};
use crate::text::shown;
use crate::{Error, Result};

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

    /// Adds a read-only mount, unless its target is taken. Parents stay before their children.
    pub(super) fn add(
        &mut self,
        source: &Path,
        target: &Path,
        is_dir: bool,
        purpose: MountPurpose,
    ) -> Result<()> {
        let Some(target) = target.to_str() else {
            let cause = format!("cannot mount on {}, which is not UTF-8", shown(target));
            return Err(Error::config(cause, "rename it"));
        };
        if let Err(at) = self.mounts.binary_search_by(|mount| mount.target.as_str().cmp(target)) {
            let (source, target) = (source.to_owned(), target.to_owned());
            self.mounts
                .insert(at, ResolvedMount { source, target, readonly: true, is_dir, purpose });
        }
        Ok(())
    }
}
