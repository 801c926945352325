//! The settings that keep git inside the sandbox from adding a cover.
//!
//! Each covered path gets one of two filters, through which git passes a file before it stores it. The
//! settings lie in the sandbox's own folder and take the place of the system's config, which they
//! include. They also hold for a repository that is made later, in any folder above the hidden file.
//! There the project's own attributes win over them. In a repository that exists, they are also added
//! to the one file that wins over the project's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cagekit_core::policy::{Covered, Repository, ResolvedPolicy};
use cagekit_core::{Error, Files, OWN_FOLDER, Result, Sandbox};
use cagekit_link::layout;

const VARIABLE: &str = "GIT_CONFIG_SYSTEM";

/// The first fails, which makes git stop. The second gives what the index has now, which may be newer
/// than the cover: the user may commit on the host meanwhile.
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
    pub(super) covered: Covered,
    pub(super) is_tracked: bool,
}

impl Rule {
    /// Its line among the attributes of the repository whose work tree is `tree`.
    fn attributes(&self, tree: &Path) -> String {
        let below = if self.covered.is_dir { "/**" } else { "" };
        let filter = if self.is_tracked { "kept-by-cagekit" } else { "hidden-by-cagekit" };
        format!("\n/{}{below} filter={filter}", self.pattern(tree))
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
            *lines.entry(repository).or_default() += &rule.attributes(&repository.tree);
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
    let system_config = policy.env.get(VARIABLE).map_or("/etc/gitconfig", String::as_str);
    let mut config = format!("[include]\n\tpath = {}\n", quoted(system_config));
    // The settings below replace these two files, so each begins with their content.
    let usual_ignore = read_usual_file(sandbox, policy, "ignore").await?;
    let usual_attributes = read_usual_file(sandbox, policy, "attributes").await?;

    for (number, ((git_dir, tree), rules)) in by_git_dir(rules).into_iter().enumerate() {
        let mut ignore = usual_ignore.clone();
        let mut attributes = usual_attributes.clone();
        for rule in rules {
            if !rule.covered.is_dir {
                ignore.extend(format!("\n/{}", rule.pattern(tree)).bytes());
            }
            attributes.extend(rule.attributes(tree).bytes());
        }
        let name = format!("{OWN_FOLDER}/git-{number}");
        let own_config = format!(
            "[core]\n\texcludesFile = {name}.ignore\n\tattributesFile = {name}.attributes\n{FILTERS}"
        );
        files.write(&format!("{name}.ignore"), ignore).await?;
        files.write(&format!("{name}.attributes"), attributes).await?;
        files.write(&format!("{name}.config"), own_config).await?;
        config +=
            &format!("[includeIf \"gitdir:{}\"]\n\tpath = {name}.config\n", pattern(&git_dir));
    }
    let path = format!("{OWN_FOLDER}/gitconfig");
    files.write(&path, config).await?;
    Ok((VARIABLE.to_owned(), path))
}

/// The rules for each git folder that exists or may be made, and its work tree.
fn by_git_dir(rules: &[Rule]) -> BTreeMap<(PathBuf, &Path), Vec<&Rule>> {
    let mut by_git_dir = BTreeMap::<_, Vec<&Rule>>::new();
    for rule in rules {
        let Covered { target, grant, repository, .. } = &rule.covered;
        for tree in target.ancestors().skip(1).take_while(|tree| tree.starts_with(grant)) {
            let git_dir = match repository {
                Some(repository) if repository.tree == tree => repository.git_dir.clone(),
                // To any other repository, git's own version of a file is a file like any other.
                _ if rule.is_tracked => continue,
                _ => tree.join(".git"),
            };
            by_git_dir.entry((git_dir, tree)).or_default().push(rule);
        }
    }
    by_git_dir
}

/// One of the files that git reads from the user's own folder of settings, or nothing.
async fn read_usual_file(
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

/// A glob for a path. Git's three kinds of file escape differently, and all take `?` for any byte.
fn pattern(path: &Path) -> String {
    let is_special =
        |character: char| character.is_ascii_control() || r#" "*?[\"#.contains(character);
    path.to_string_lossy().replace(is_special, "?")
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
