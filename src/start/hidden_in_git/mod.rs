//! Keeps git inside the sandbox from committing a hidden file as emptied or removed.
//!
//! The `hide` key mounts a *cover*, an empty file or folder, over each hidden path. Git would see
//! that as a change, and commit it. Two things at the start prevent that:
//!
//! - If git tracks the path, its cover shows the version in git's index, which the sandbox could
//!   read from the history anyway. `index` tells cheaply which paths may be tracked, and `checkout`
//!   gets their content from git.
//! - Git never reads a cover in order to add it. With the filters in `settings`, git keeps the
//!   index's version of a tracked path, and ignores and refuses to add an untracked one.

mod checkout;
mod index;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;

use cagekit_core::host::reclassify_shortage;
use cagekit_core::policy::{CoveredPath, Repository, ResolvedPolicy, TrackedEntry};
use cagekit_core::text::shown;
use cagekit_core::{Backend, Error, Result};

use self::settings::Rule;
use super::git_files::GitSettings;

/// The exit code in a sandbox that has no git.
const COMMAND_NOT_FOUND: i32 = 127;

/// The work for hidden files that is left to do once the sandbox runs.
#[derive(Default)]
pub(crate) struct HiddenInGit {
    rules: Vec<Rule>,
    /// An error that must refuse the start. It waits until `check`, because if the backend cannot
    /// start at all, the backend's own error is the better one.
    failure: Option<Error>,
    budget: checkout::Budget,
}

impl HiddenInGit {
    /// Changes the policy so that the cover of each tracked path shows git's version.
    pub(crate) async fn prepare(
        policy: &mut ResolvedPolicy,
        backend: &dyn Backend,
    ) -> Result<Self> {
        let mut hidden = Self::default();
        let mut by_repository = BTreeMap::<Repository, Vec<CoveredPath>>::new();
        for covered in policy.covered_paths()? {
            match covered.repository.clone() {
                Some(repository) => by_repository.entry(repository).or_default().push(covered),
                None => hidden.leave_empty(covered),
            }
        }
        for (repository, paths) in by_repository {
            hidden.prepare_repository(policy, backend, &repository, paths).await?;
        }
        for (repository, lines) in settings::attributes_by_repository(&hidden.rules) {
            policy.add_git_attributes(repository, &lines)?;
        }
        Ok(hidden)
    }

    async fn prepare_repository(
        &mut self,
        policy: &mut ResolvedPolicy,
        backend: &dyn Backend,
        repository: &Repository,
        paths: Vec<CoveredPath>,
    ) -> Result<()> {
        let index = index::Index::read(&repository.real_git_dir)?;
        let mut may_be_tracked = Vec::new();
        for covered in paths {
            if index.may_have(path_in_work_tree(&covered, repository)) {
                may_be_tracked.push(covered);
            } else {
                self.leave_empty(covered);
            }
        }
        if may_be_tracked.is_empty() {
            return Ok(());
        }

        let names: Vec<&Path> =
            may_be_tracked.iter().map(|covered| path_in_work_tree(covered, repository)).collect();
        let result =
            checkout::check_out(policy, backend, repository, &names, &mut self.budget).await;
        let checked_out = match result.map_err(reclassify_shortage) {
            Ok(checked_out) => checked_out,
            Err(error @ Error::Exhausted { .. }) => return Err(error),
            Err(Error::CommandFailed(output)) if output.exit_code == COMMAND_NOT_FOUND => {
                checkout::CheckedOut::default()
            }
            Err(error) => {
                // A filter can keep git from adding a hidden file. Nothing can keep it from
                // recording that the files of a hidden folder are gone, so that is an error.
                if let Some(folder) = may_be_tracked.iter().find(|covered| covered.is_dir) {
                    self.failure = Some(cannot_cover(folder, &error));
                }
                checkout::CheckedOut::default()
            }
        };

        for covered in may_be_tracked {
            let tracked = checked_out.files_below(path_in_work_tree(&covered, repository));
            // The empty path is the covered path itself. It must be of the same kind in git.
            match (tracked.0.get(Path::new("")), covered.is_dir) {
                (Some(TrackedEntry::Folder), true) | (Some(TrackedEntry::File { .. }), false) => {
                    if policy.show_tracked(&covered, &tracked)? {
                        self.rules.push(Rule { covered, is_tracked: true });
                    }
                }
                _ => self.leave_empty(covered),
            }
        }
        Ok(())
    }

    /// Leaves a path's cover empty, and keeps git from adding it.
    fn leave_empty(&mut self, covered: CoveredPath) {
        // An empty folder needs no rule, because git does not record folders.
        if !covered.is_dir {
            self.rules.push(Rule { covered, is_tracked: false });
        }
    }

    /// Fails if git could not be kept from committing a cover.
    pub(super) fn check(&self) -> Result<()> {
        match &self.failure {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Whether git needs any setting for hidden files.
    pub(super) fn needs_settings(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Adds the settings that keep git from adding a cover.
    pub(super) fn add_settings(&self, git_settings: &mut GitSettings) {
        settings::add(git_settings, &self.rules);
    }
}

fn path_in_work_tree<'a>(covered: &'a CoveredPath, repository: &Repository) -> &'a Path {
    covered.target.strip_prefix(&repository.tree).unwrap_or(&covered.target)
}

fn cannot_cover(folder: &CoveredPath, error: &Error) -> Error {
    let folder = shown(&folder.target);
    Error::config(
        format!(
            "git would take the files in the hidden folder {folder} for removed, and asking it for them failed ({error})"
        ),
        "hide only the files that git does not track, or hide `.git` too",
    )
}
