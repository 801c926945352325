//! Chooses the parts of a sandbox that a whole snapshot has, and what to leave out of each.

use std::path::Path;

use cagekit_core::host::homes::{RUN_FILE_HEADER, RUN_FILES};
use cagekit_core::{Error, Files, Result};
use cagekit_link::archive::parts::{self, Part, SYSTEM};

use super::{HOME, WORKSPACE};
use crate::Workspace;
use crate::manifest::Tree;

/// Which parts there are besides the workspace.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    has_system: bool,
    has_home: bool,
}

impl Selection {
    pub(crate) const ONLY_WORKSPACE: Self = Self { has_system: false, has_home: false };

    pub(super) fn of_tree(tree: &Tree) -> Self {
        let has = |name: &str| tree.contains_key(name.as_bytes());
        Self { has_system: has(SYSTEM), has_home: has(HOME) }
    }
}

/// What a call does with the parts.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// Reads them, for a snapshot or a fork.
    Read,
    /// Writes a fork's.
    Fill,
    /// Makes them match this tree.
    Restore(&'a Tree),
}

impl Workspace {
    /// The parts that a whole snapshot of this sandbox has.
    ///
    /// Root's private home is in the system. A kept home is copied, as a workspace on the host is. A
    /// home that lies in one of the user's own mounts is left out, like the rest of that mount.
    pub(super) fn own_selection(&self) -> Selection {
        let is_root = self.policy.user.is_root();
        let is_kept = self.policy.home.folder().is_some();
        Selection { has_system: is_root, has_home: is_kept || !(is_root || self.is_home_mounted()) }
    }

    pub(super) fn is_home_mounted(&self) -> bool {
        let home = Path::new(self.policy.user.home());
        let is_in_host_workspace =
            self.policy.workspace.is_some() && home.starts_with(&self.policy.workdir);
        is_in_host_workspace
            || self.policy.has_home_link
            || self.policy.mounts.iter().any(|mount| home.starts_with(&mount.target))
    }

    pub(super) async fn parts(
        &self,
        selection: Selection,
        purpose: Purpose<'_>,
    ) -> Result<Vec<Part>> {
        let complete_part = |name: &str, path: &str, policy_path: &str| {
            let skip = match purpose {
                Purpose::Read => self.unread_paths(policy_path),
                Purpose::Fill | Purpose::Restore(_) => self.mount_paths(policy_path, |_| true),
            };
            let skip = skip.into_iter().map(String::into_bytes).collect();
            Part { name: name.to_owned(), path: path.into(), skip, ..Part::default() }
        };

        let home = self.policy.user.home();
        let mut parts = Vec::new();
        if selection.has_system {
            parts.push(parts::system(&self.policy));
        }
        if selection.has_home {
            parts.push(complete_part(HOME, &self.sandbox.real_path(home), home));
        }
        parts.push(complete_part(WORKSPACE, ".", &self.policy.workdir));

        if selection.has_system || selection.has_home || self.policy.has_home_link {
            self.skip_files_of_this_run(&mut parts, purpose).await?;
        }
        Ok(parts)
    }

    /// Leaves out what cagekit has put in the home folder and the system for this sandbox's policy.
    async fn skip_files_of_this_run(&self, parts: &mut [Part], purpose: Purpose<'_>) -> Result<()> {
        let mut paths: Vec<String> = self.policy.toolchain_extras.links.keys().cloned().collect();
        // A fork has the same policy, and its parent sends each generated file as unchanged.
        if !matches!(purpose, Purpose::Fill) {
            paths.extend(self.generated_files().await?);
        }

        for part in parts {
            let folder = match part.name.as_str() {
                SYSTEM => "/",
                HOME => self.policy.user.home(),
                _ => &self.policy.workdir,
            };
            for path in &paths {
                let Ok(relative) = Path::new(path).strip_prefix(folder) else { continue };
                let relative = relative.to_string_lossy();
                // The user's own file in a snapshot takes the place of a generated one.
                let in_tree = format!("{}/{relative}", part.name).into_bytes();
                if !matches!(purpose, Purpose::Restore(tree) if tree.contains_key(&in_tree)) {
                    part.skip.push(relative.into_owned().into_bytes());
                }
            }
        }
        Ok(())
    }

    /// The package clients' settings in the home folder that are cagekit's, and not the user's.
    async fn generated_files(&self) -> Result<Vec<String>> {
        let files = Files::new(&*self.sandbox);
        let mut generated = Vec::new();
        let policy = &self.policy;
        let home = if policy.has_home_link { &policy.workdir } else { policy.user.home() };
        for name in RUN_FILES {
            let path = format!("{home}/{name}");
            match files.read_range(&path, 0, RUN_FILE_HEADER.len() as u64).await {
                Ok(start) if start == RUN_FILE_HEADER.as_bytes() => generated.push(path),
                Ok(_) | Err(Error::File(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(generated)
    }
}
