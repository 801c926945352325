//! The settings with which git inside the sandbox ignores an empty cover, and refuses to add it.
//!
//! They lie in the sandbox's own folder and take the place of the system's config, which they include.
//! So nothing changes on the host, and every other setting wins over them. They also hold for a
//! repository that is made later, in any folder above the hidden file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cagekit_core::policy::{Covered, ResolvedPolicy};
use cagekit_core::{Error, Files, OWN_FOLDER, Result, Sandbox};
use cagekit_link::layout;

const VARIABLE: &str = "GIT_CONFIG_SYSTEM";

/// A filter that is required and fails makes git stop, where it would read the file.
const FILTER: &str = r#"[filter "hidden-by-cagekit"]
	required = true
	clean = "echo 'cagekit: this file is hidden, and would be committed as empty; add it on the host' >&2; exit 1"
	smudge = cat
"#;

/// Writes the files, and returns the variable that names them.
pub(super) async fn write(
    sandbox: &dyn Sandbox,
    policy: &ResolvedPolicy,
    hidden: &[Covered],
) -> Result<(String, String)> {
    let files = Files::new(sandbox);
    let system_config = policy.env.get(VARIABLE).map_or("/etc/gitconfig", String::as_str);
    let mut config = format!("[include]\n\tpath = {}\n{FILTER}", quoted(system_config));
    // The settings below replace these two files, so each begins with their content.
    let usual_ignore = read_usual_file(sandbox, policy, "ignore").await?;
    let usual_attributes = read_usual_file(sandbox, policy, "attributes").await?;

    for (number, (git_dir, paths)) in by_git_dir(hidden).into_iter().enumerate() {
        let mut ignore = usual_ignore.clone();
        let mut attributes = usual_attributes.clone();
        for path in paths {
            ignore.extend(format!("\n/{}", pattern(path)).bytes());
            attributes.extend(format!("\n/{} filter=hidden-by-cagekit", pattern(path)).bytes());
        }
        let name = format!("{OWN_FOLDER}/git-{number}");
        let own_config = format!(
            "[core]\n\texcludesFile = {name}.ignore\n\tattributesFile = {name}.attributes\n"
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

/// For each git folder that exists or may be made, the hidden files' paths in its work tree.
fn by_git_dir(hidden: &[Covered]) -> BTreeMap<PathBuf, Vec<&Path>> {
    let mut paths = BTreeMap::<PathBuf, Vec<&Path>>::new();
    for file in hidden {
        for tree in file.target.ancestors().skip(1).take_while(|tree| tree.starts_with(&file.grant))
        {
            let git_dir = match &file.repository {
                Some(repository) if repository.tree == tree => repository.git_dir.clone(),
                _ => tree.join(".git"),
            };
            paths.entry(git_dir).or_default().extend(file.target.strip_prefix(tree));
        }
    }
    paths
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
