//! Sees through the shims of version managers: pyenv, mise, asdf and Volta.
//!
//! A shim asks its manager which version to run. The manager's settings may hold secrets, and it
//! needs to write its own folders, so it stays outside. This module makes the same choice by
//! reading the version files, and returns the folders of the chosen versions.
//!
//! A sandbox may have written a project's version file. Such a file chooses only among the plain
//! releases of a tool, so that it cannot bring another project's environment.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use super::{PATH_LABEL, exists};
use crate::Result;
use crate::host::{EntryKind, WritableGrants, path_in_variable, xdg_folder};
use crate::policy::parse::document::{Node, Value, json, toml};

/// The files in a project's folder that choose versions for mise, the strongest first.
const MISE_FILES: &[&str] = &[
    "mise.local.toml",
    ".mise.local.toml",
    "mise.toml",
    ".mise.toml",
    "mise/config.toml",
    ".mise/config.toml",
    ".config/mise.toml",
    ".config/mise/config.toml",
];
/// The tools of mise and asdf that any version file may choose, by their [`mise_name`].
const USUAL_MANAGED_TOOLS: &[&str] = &[
    "bun", "deno", "elixir", "erlang", "go", "gradle", "java", "kotlin", "maven", "node", "npm",
    "php", "pnpm", "python", "ruby", "rust", "uv", "yarn", "zig",
];
/// The most versions of one tool that are looked for. A sandbox may have written the list.
const MAX_VERSIONS: usize = 16;

/// The versions of one tool that a file or a variable asks for.
#[derive(Clone, Default)]
struct Choice {
    versions: String,
    /// Whether no sandbox could have influenced the choice.
    is_trusted: bool,
}

/// If `path` is a shim, returns the program that it would run in the folder `project`, so that only
/// that one version has to be mounted. Returns `None` if no chosen version has the program. Any
/// other path is returned unchanged.
pub(in crate::policy::resolve) fn resolve_shim(
    path: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Option<PathBuf>> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Ok(Some(path.into()));
    };
    let Some(folders) = folders_behind(folder, project, writable)? else {
        return Ok(Some(path.into()));
    };
    for folder in folders {
        if writable.program_at(&folder.join(name))?.is_some() {
            return Ok(Some(folder.join(name)));
        }
    }
    Ok(None)
}

/// If `folder` holds a version manager's shims, returns the folders of the programs that they would
/// run in the folder `project`, in the order in which the manager searches them.
pub(super) fn folders_behind(
    folder: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Option<Vec<PathBuf>>> {
    let Some(root) = folder.parent() else { return Ok(None) };
    let is_shims = folder.ends_with("shims");
    if is_shims && exists(&root.join("versions"), writable)? {
        pyenv_folders(root, project, writable).map(Some)
    } else if is_shims && exists(&root.join("installs"), writable)? {
        mise_folders(root, project, writable).map(Some)
    } else if exists(&folder.join("volta-shim"), writable)? {
        volta_folders(root, project, writable).map(Some)
    } else {
        Ok(None)
    }
}

fn pyenv_folders(
    root: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Vec<PathBuf>> {
    let choice = pyenv_choice(root, project, writable)?;
    let versions =
        choice.versions.split([':', '\n', '\r', ' ']).filter(|version| !version.is_empty());
    let releases = root.join("versions");

    let mut folders = Vec::new();
    for version in versions.take(MAX_VERSIONS) {
        let Some(folder) = find_installed(&releases, version, writable)? else { continue };
        let programs = folder.join("bin");
        if choice.is_trusted || is_plain_release(&programs, &releases, writable)? {
            folders.push(programs);
        }
    }
    Ok(folders)
}

/// Returns the Python versions that pyenv would choose, from the first of its sources that exists.
fn pyenv_choice(root: &Path, project: Option<&Path>, writable: &WritableGrants) -> Result<Choice> {
    if let Some(versions) = env::var("PYENV_VERSION").ok().filter(|text| !text.is_empty()) {
        return Ok(Choice { versions, is_trusted: true });
    }
    let project_files = ancestors(project).map(|folder| folder.join(".python-version"));
    for file in project_files.chain([root.join("version")]) {
        if let Some(versions) = read_text(&file, writable)? {
            return Ok(Choice { versions, is_trusted: is_trusted_file(&file, writable)? });
        }
    }
    Ok(Choice::default())
}

/// Returns the folders for mise, or for asdf, which keeps its tools in the same way.
fn mise_folders(
    root: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Vec<PathBuf>> {
    let choices = mise_choices(project, writable)?;
    let installs = root.join("installs");
    let mut tools = writable.list(PATH_LABEL, &installs)?;
    tools.sort_by(|a, b| a.name.cmp(&b.name));

    let mut folders = Vec::new();
    for tool in tools.iter().filter_map(|entry| entry.name.to_str()) {
        let upper_case = tool.to_uppercase().replace('-', "_");
        let from_variable = env::var(format!("MISE_{upper_case}_VERSION"))
            .or_else(|_| env::var(format!("ASDF_{upper_case}_VERSION")));
        let choice = match from_variable {
            Ok(versions) => Choice { versions, is_trusted: true },
            Err(_) => choices.get(&mise_name(tool)).cloned().unwrap_or_default(),
        };
        let releases = installs.join(tool);
        for version in choice.versions.split_whitespace().take(MAX_VERSIONS) {
            let version = version.strip_prefix("prefix:").unwrap_or(version);
            let Some(folder) = find_installed(&releases, version, writable)? else { continue };
            let programs = programs_folder(folder, writable)?;
            if choice.is_trusted || is_plain_release(&programs, &releases, writable)? {
                folders.push(programs);
            }
        }
    }
    Ok(folders)
}

/// Returns the versions that the nearest file asks for, separated by spaces, for each tool. An
/// unusual tool is left out unless a trusted file names it, because its folder is mounted whole.
fn mise_choices(
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<BTreeMap<String, Choice>> {
    let mut files = Vec::new();
    for folder in ancestors(project) {
        files.extend(MISE_FILES.iter().map(|name| folder.join(name)));
        files.push(folder.join(".tool-versions"));
    }
    files.extend(path_in_variable("MISE_GLOBAL_CONFIG_FILE"));
    let config_folder = path_in_variable("MISE_CONFIG_DIR")
        .or_else(|| Some(xdg_folder("XDG_CONFIG_HOME", ".config")?.join("mise")));
    files.extend(config_folder.map(|folder| folder.join("config.toml")));
    files.extend(env::home_dir().map(|home| home.join(".tool-versions")));

    let mut choices = BTreeMap::new();
    let mut trusted_tools = BTreeSet::new();
    for file in files {
        let Some(text) = read_text(&file, writable)? else { continue };
        let mut requests = Vec::new();
        if file.ends_with(".tool-versions") {
            for line in text.lines() {
                let line = line.split('#').next().unwrap_or_default().trim();
                if let Some((tool, versions)) = line.split_once(char::is_whitespace) {
                    requests.push((mise_name(tool), versions.to_owned()));
                }
            }
        } else if let Ok(document) = toml::parse(&text)
            && let Some(Node { value: Value::Table(tools), .. }) = field(&document, "tools")
        {
            for (tool, request) in tools {
                requests.push((mise_name(tool), versions_in(request)));
            }
        }

        let is_trusted = is_trusted_file(&file, writable)?;
        for (tool, versions) in requests {
            if is_trusted {
                trusted_tools.insert(tool.clone());
            }
            choices.entry(tool).or_insert(Choice { versions, is_trusted });
        }
    }
    choices.retain(|tool, _| {
        USUAL_MANAGED_TOOLS.contains(&tool.as_str()) || trusted_tools.contains(tool)
    });
    Ok(choices)
}

/// Returns one name for all the ways to write a tool, which is also the name of mise's folder for
/// it: `npm:@scope/name` becomes `npm-scope-name`.
fn mise_name(tool: &str) -> String {
    match tool {
        "nodejs" => "node".to_owned(),
        "golang" => "go".to_owned(),
        _ => tool.replace('@', "").replace([':', '/'], "-"),
    }
}

/// Reads a value in mise's `[tools]`: a version, a table with a `version`, or a list of those.
fn versions_in(request: &Node) -> String {
    match &request.value {
        Value::Text(version) => version.clone(),
        Value::List(items) => items.iter().map(versions_in).collect::<Vec<_>>().join(" "),
        _ => field(request, "version").map(versions_in).unwrap_or_default(),
    }
}

/// Returns the folder that holds an installed tool's programs. An archive that was unpacked as it
/// came may have its files one folder down.
fn programs_folder(mut folder: PathBuf, writable: &WritableGrants) -> Result<PathBuf> {
    let mut entries = writable.list(PATH_LABEL, &folder)?;
    entries.retain(|entry| !entry.name.as_encoded_bytes().starts_with(b"."));
    if let [only] = entries.as_slice()
        && only.kind == EntryKind::Folder
        && only.name != "bin"
    {
        folder.push(&only.name);
    }
    if exists(&folder.join("bin"), writable)? {
        folder.push("bin");
    }
    Ok(folder)
}

fn volta_folders(
    root: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Vec<PathBuf>> {
    let mut pinned = None;
    for folder in ancestors(project) {
        let package = read_json(&folder.join("package.json"), writable)?;
        pinned = package.and_then(|package| field(&package, "volta").cloned());
        if pinned.is_some() {
            break;
        }
    }
    let defaults = read_json(&root.join("tools/user/platform.json"), writable)?;

    // Node is last, because the other tools replace the copies that come with it.
    let tools: [(&str, &[&str]); 4] = [
        ("npm", &["node", "npm"]),
        ("pnpm", &["pnpm"]),
        ("yarn", &["yarn"]),
        ("node", &["node", "runtime"]),
    ];
    let mut folders = Vec::new();
    for (tool, default_keys) in tools {
        let mut default = defaults.as_ref();
        for key in default_keys {
            default = default.and_then(|node| field(node, key));
        }
        let pin = pinned.as_ref().and_then(|pinned| field(pinned, tool));
        let releases = root.join("tools/image").join(tool);
        if let Some(Node { value: Value::Text(version), .. }) = pin.or(default)
            && let Some(folder) = find_installed(&releases, version, writable)?
            && (pin.is_none() || is_plain_release(&folder.join("bin"), &releases, writable)?)
        {
            folders.push(folder.join("bin"));
        }
    }
    Ok(folders)
}

/// Returns the folder of the version called `wanted`, or else of the latest release that starts
/// with it: `3.12` finds `3.12.4`. `wanted` is only compared with names, so it cannot name a path.
fn find_installed(
    versions_folder: &Path,
    wanted: &str,
    writable: &WritableGrants,
) -> Result<Option<PathBuf>> {
    // Gives the numbers that follow `wanted` in a name. An exact match ranks highest.
    let rank = |name: &str| -> Option<Vec<u32>> {
        match name.strip_prefix(wanted)? {
            "" => Some(vec![u32::MAX]),
            rest => rest.strip_prefix('.')?.split('.').map(|number| number.parse().ok()).collect(),
        }
    };
    let releases = writable.list(PATH_LABEL, versions_folder)?.into_iter();
    let ranked = releases.filter_map(|entry| Some((rank(entry.name.to_str()?)?, entry.name)));
    Ok(ranked.max().map(|(_, name)| versions_folder.join(name)))
}

/// Whether the folder `programs` really lies in `releases`, and in no venv or conda environment.
fn is_plain_release(programs: &Path, releases: &Path, writable: &WritableGrants) -> Result<bool> {
    let programs = writable.find_via_any_symlinks(PATH_LABEL, programs)?;
    let releases = writable.find_via_any_symlinks(PATH_LABEL, releases)?;
    let (Some(programs), Some(releases)) = (programs, releases) else { return Ok(false) };

    for folder in programs.real.ancestors() {
        if folder == releases.real {
            return Ok(true);
        }
        if exists(&folder.join("pyvenv.cfg"), writable)?
            || exists(&folder.join("conda-meta"), writable)?
        {
            break;
        }
    }
    Ok(false)
}

fn is_trusted_file(file: &Path, writable: &WritableGrants) -> Result<bool> {
    let found = writable.find_via_any_symlinks(PATH_LABEL, file)?;
    Ok(found.is_some_and(|found| writable.trusts(&found)))
}

fn ancestors(project: Option<&Path>) -> impl Iterator<Item = &Path> {
    project.into_iter().flat_map(Path::ancestors)
}

fn read_text(file: &Path, writable: &WritableGrants) -> Result<Option<String>> {
    let bytes = writable.read(PATH_LABEL, file)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

fn read_json(file: &Path, writable: &WritableGrants) -> Result<Option<Node>> {
    Ok(read_text(file, writable)?.and_then(|text| json::parse(&text).ok()))
}

fn field<'a>(table: &'a Node, name: &str) -> Option<&'a Node> {
    let Value::Table(entries) = &table.value else { return None };
    entries.iter().find(|(key, _)| key == name).map(|(_, node)| node)
}
