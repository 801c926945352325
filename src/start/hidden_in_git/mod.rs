//! Keeps a hidden file from reaching git's history as emptied or removed.
//!
//! `hide` covers a file with an empty one, and git inside the sandbox would commit that. So at a start:
//!
//! - A path that git tracks shows what git has of it, which the sandbox can read from the history anyway.
//!   `index` tells cheaply which paths may be tracked, and `ask` has git check them out.
//! - Git never reads a cover to add it. `settings` has it keep what its index has of a tracked path, and
//!   ignore and refuse any other.

mod ask;
mod index;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;

use cagekit_core::host::blame_shortage;
use cagekit_core::policy::{Covered, Repository, ResolvedPolicy, Tracked};
use cagekit_core::text::shown;
use cagekit_core::{Backend, Error, Result, Sandbox};

use self::settings::Rule;

/// The exit code in a sandbox that has no git.
const COMMAND_NOT_FOUND: i32 = 127;

/// What is left to do once the sandbox runs.
#[derive(Default)]
pub(crate) struct HiddenInGit {
    rules: Vec<Rule>,
    /// Why the start must be refused. A backend that cannot start at all gives a better reason first.
    failure: Option<Error>,
    budget: ask::Budget,
}

impl HiddenInGit {
    /// Changes the policy's covers of the paths that git tracks.
    pub(crate) async fn prepare(
        policy: &mut ResolvedPolicy,
        backend: &dyn Backend,
    ) -> Result<Self> {
        let mut this = Self::default();
        let mut by_repository = BTreeMap::<Repository, Vec<Covered>>::new();
        for covered in policy.covered_paths()? {
            match covered.repository.clone() {
                Some(repository) => by_repository.entry(repository).or_default().push(covered),
                None => this.leave_empty(covered),
            }
        }
        for (repository, paths) in by_repository {
            this.prepare_repository(policy, backend, &repository, paths).await?;
        }
        for (repository, lines) in settings::attributes_by_repository(&this.rules) {
            policy.add_git_attributes(repository, &lines)?;
        }
        Ok(this)
    }

    async fn prepare_repository(
        &mut self,
        policy: &mut ResolvedPolicy,
        backend: &dyn Backend,
        repository: &Repository,
        paths: Vec<Covered>,
    ) -> Result<()> {
        let index = index::Index::read(&repository.real_git_dir)?;
        let mut may_be_tracked = Vec::new();
        for covered in paths {
            if index.may_have(in_tree(&covered, repository)) {
                may_be_tracked.push(covered);
            } else {
                self.leave_empty(covered);
            }
        }
        if may_be_tracked.is_empty() {
            return Ok(());
        }
        let names =
            Vec::from_iter(may_be_tracked.iter().map(|covered| in_tree(covered, repository)));
        let answer = ask::check_out(policy, backend, repository, &names, &mut self.budget).await;
        let checked_out = match answer.map_err(blame_shortage) {
            Ok(checked_out) => checked_out,
            Err(error @ Error::Exhausted { .. }) => return Err(error),
            Err(Error::CommandFailed(output)) if output.exit_code == COMMAND_NOT_FOUND => {
                ask::CheckedOut::default()
            }
            Err(error) => {
                // Git can be kept from adding a file, but not from noting that a folder's files are gone.
                if let Some(folder) = may_be_tracked.iter().find(|covered| covered.is_dir) {
                    self.failure = Some(cannot_cover(folder, &error));
                }
                ask::CheckedOut::default()
            }
        };
        for covered in may_be_tracked {
            let tracked = checked_out.at(in_tree(&covered, repository));
            match (tracked.0.get(Path::new("")), covered.is_dir) {
                (Some(Tracked::Folder), true) | (Some(Tracked::File { .. }), false) => {
                    if policy.show_tracked(&covered, &tracked)? {
                        self.rules.push(Rule { covered, is_tracked: true });
                    }
                }
                _ => self.leave_empty(covered),
            }
        }
        Ok(())
    }

    fn leave_empty(&mut self, covered: Covered) {
        // Git takes no notice of an empty folder.
        if !covered.is_dir {
            self.rules.push(Rule { covered, is_tracked: false });
        }
    }

    /// Writes git's settings in the sandbox. Returns the variable that leads git to them, if any.
    pub(crate) async fn install(
        self,
        sandbox: &dyn Sandbox,
        policy: &ResolvedPolicy,
    ) -> Result<Option<(String, String)>> {
        if let Some(error) = self.failure {
            return Err(error);
        }
        if self.rules.is_empty() {
            return Ok(None);
        }
        settings::write(sandbox, policy, &self.rules).await.map(Some)
    }
}

fn in_tree<'a>(covered: &'a Covered, repository: &Repository) -> &'a Path {
    covered.target.strip_prefix(&repository.tree).unwrap_or(&covered.target)
}

fn cannot_cover(folder: &Covered, error: &Error) -> Error {
    let folder = shown(&folder.target);
    Error::config(
        format!(
            "git would take the files in the hidden folder {folder} for removed, and asking it for them failed ({error})"
        ),
        "hide only the files that git does not track, or hide `.git` too",
    )
}
