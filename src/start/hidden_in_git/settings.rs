//! The git settings that keep git inside the sandbox from adding a cover.
//!
//! Git passes a file through its "clean" filter before it stores it, and each covered path gets one
//! of the two [`FILTERS`]. The settings are written to cagekit's own folder in the sandbox. They take
//! the place of git's system config, and include it.
//!
//! The settings also apply to a repository that is made later, in any folder above the hidden file,
//! but there the project's `.gitattributes` can override them. In a repository that exists at the
//! start, the filters are also named in `info/attributes`, which nothing overrides.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cagekit_core::policy::{CoveredPath, Repository, ResolvedPolicy};
use cagekit_core::{Error, Files, INTERNAL_FOLDER, Result, Sandbox};
use cagekit_link::layout;

const CONFIG_VARIABLE: &str = "GIT_CONFIG_SYSTEM";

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

/// Writes the files, and returns the variable that names them.
pub(super) async fn write(
    sandbox: &dyn Sandbox,
    policy: &ResolvedPolicy,
    rules: &[Rule],
) -> Result<(String, String)> {
    let files = Files::new(sandbox);
    let system_config = policy.env.get(CONFIG_VARIABLE).map_or("/etc/gitconfig", String::as_str);
    let mut config = format!("[include]\n\tpath = {}\n", quoted(system_config));
    // Setting `excludesFile` and `attributesFile` turns off the user's default files, so the new
    // files begin with their content.
    let user_ignore = read_user_file(sandbox, policy, "ignore").await?;
    let user_attributes = read_user_file(sandbox, policy, "attributes").await?;

    for (number, ((git_dir, tree), rules)) in by_git_dir(rules).into_iter().enumerate() {
        let mut ignore = user_ignore.clone();
        let mut attributes = user_attributes.clone();
        for rule in rules {
            if !rule.covered.is_dir {
                ignore.extend(format!("\n/{}", rule.pattern(tree)).bytes());
            }
            attributes.extend(rule.attributes_line(tree).bytes());
        }
        let name = format!("{INTERNAL_FOLDER}/git-{number}");
        let repository_config = format!(
            "[core]\n\texcludesFile = {name}.ignore\n\tattributesFile = {name}.attributes\n{FILTERS}"
        );
        files.write(&format!("{name}.ignore"), ignore).await?;
        files.write(&format!("{name}.attributes"), attributes).await?;
        files.write(&format!("{name}.config"), repository_config).await?;
        config +=
            &format!("[includeIf \"gitdir:{}\"]\n\tpath = {name}.config\n", pattern(&git_dir));
    }
    let path = format!("{INTERNAL_FOLDER}/gitconfig");
    files.write(&path, config).await?;
    Ok((CONFIG_VARIABLE.to_owned(), path))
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

/// Reads `~/.config/git/NAME` inside the sandbox. A file that cannot be read counts as empty.
async fn read_user_file(
    sandbox: &dyn Sandbox,
    policy: &ResolvedPolicy,
    name: &str,
) -> Result<Vec<u8>> {
    let home = policy.env.get("HOME").map_or(layout::HOME, String::as_str);
    let folder =
        policy.env.get("XDG_CONFIG_HOME").cloned().unwrap_or_else(|| format!("{home}/.config"));
    match Files::new(sandbox).read(&format!("{folder}/git/{name}")).await {
        Err(Error::File(_)) => Ok(Vec::new()),
        read => read,
    }
}

/// Returns a glob that matches a path. Config, ignore and attributes files each escape special
/// characters differently, so these become `?`, which matches any byte in all three.
fn pattern(path: &Path) -> String {
    let is_special =
        |character: char| character.is_ascii_control() || r#" "*?[\"#.contains(character);
    path.to_string_lossy().replace(is_special, "?")
}

/// Quotes a value for a git config file.
fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
