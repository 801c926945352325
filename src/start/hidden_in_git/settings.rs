//! The git settings that keep git inside the sandbox from adding a cover.
//!
//! Git passes a file through its "clean" filter before it stores it, and each covered path gets one
//! of the two [`FILTERS`].
//!
//! The settings also apply to a repository that is made later, in any folder above the hidden file,
//! but there the project's `.gitattributes` can override them. In a repository that exists at the
//! start, the filters are also named in `info/attributes`, which nothing overrides.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cagekit_core::policy::{CoveredPath, Repository};

use crate::start::git_files::GitSettings;

/// `hidden-by-cagekit` is for an untracked file. It fails, which makes git stop.
///
/// `kept-by-cagekit` is for a tracked file. It prints what the index has now, which may be newer
/// than the cover, because the user may commit on the host while the sandbox runs.
const FILTERS: &str = r#"[filter "hidden-by-cagekit"]
	required = true
	clean = "echo 'cagekit: this file is hidden, and would be committed as empty; add it on the host' >&2; exit 1"
	smudge = cat
[filter "kept-by-cagekit"]
	required = true
	clean = git cat-file blob :0:%f
	smudge = cat
"#;

/// A covered path, and whether its cover shows what git tracks.
pub(super) struct Rule {
    pub(super) covered: CoveredPath,
    pub(super) is_tracked: bool,
}

impl Rule {
    /// The rule's line for the attributes file of the repository whose work tree is `tree`.
    fn attributes_line(&self, tree: &Path) -> String {
        let suffix = if self.covered.is_dir { "/**" } else { "" };
        let filter = if self.is_tracked { "kept-by-cagekit" } else { "hidden-by-cagekit" };
        format!("\n/{}{suffix} filter={filter}", self.pattern(tree))
    }

    fn pattern(&self, tree: &Path) -> String {
        pattern(self.covered.target.strip_prefix(tree).unwrap_or(&self.covered.target))
    }
}

/// The lines to add to the `info/attributes` of each repository that exists.
pub(super) fn attributes_by_repository(rules: &[Rule]) -> BTreeMap<&Repository, String> {
    let mut lines = BTreeMap::<&Repository, String>::new();
    for rule in rules {
        if let Some(repository) = &rule.covered.repository {
            *lines.entry(repository).or_default() += &rule.attributes_line(&repository.tree);
        }
    }
    lines
}

/// Adds a config file for each repository, with its ignore file and its attributes file.
pub(super) fn add(settings: &mut GitSettings, rules: &[Rule]) {
    for (number, ((git_dir, tree), rules)) in by_git_dir(rules).into_iter().enumerate() {
        let mut ignore = String::new();
        let mut attributes = String::new();
        for rule in rules {
            if !rule.covered.is_dir {
                ignore += &format!("\n/{}", rule.pattern(tree));
            }
            attributes += &rule.attributes_line(tree);
        }
        let name = format!("git-{number}");
        let config = settings.add_path_lists(&name, &ignore, &attributes) + FILTERS;
        settings.add_file(format!("{name}.config"), config);
        let condition = pattern(&git_dir);
        settings.append(format!("[includeIf \"gitdir:{condition}\"]\n\tpath = {name}.config\n"));
    }
}

/// Groups the rules by git folder and work tree. A rule counts for its own repository, and for one
/// that may be made later in any folder between the file and the top of its grant.
fn by_git_dir(rules: &[Rule]) -> BTreeMap<(PathBuf, &Path), Vec<&Rule>> {
    let mut by_git_dir = BTreeMap::<_, Vec<&Rule>>::new();
    for rule in rules {
        let CoveredPath { target, grant, repository, .. } = &rule.covered;
        for tree in target.ancestors().skip(1).take_while(|tree| tree.starts_with(grant)) {
            let git_dir = match repository {
                Some(repository) if repository.tree == tree => repository.git_dir.clone(),
                // This cover has real content, so another repository may add it like any file.
                _ if rule.is_tracked => continue,
                _ => tree.join(".git"),
            };
            by_git_dir.entry((git_dir, tree)).or_default().push(rule);
        }
    }
    by_git_dir
}

/// Returns a glob that matches a path. Config, ignore and attributes files each escape special
/// characters differently, so these become `?`, which matches any byte in all three.
fn pattern(path: &Path) -> String {
    let is_special =
        |character: char| character.is_ascii_control() || r#" "*?[\"#.contains(character);
    path.to_string_lossy().replace(is_special, "?")
}
