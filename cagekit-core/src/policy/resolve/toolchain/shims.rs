//! Sees through the shims of version managers: pyenv, mise, asdf and Volta.
//!
//! A shim asks its manager which version to run. The manager's settings may hold secrets, and it
//! needs to write its own folders, so it stays outside. This module makes the same choice by
//! reading the version files, and returns the folders of the chosen versions.

use std::collections::BTreeMap;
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
/// The most versions of one tool that are looked for. A sandbox may have written the list.
const MAX_VERSIONS: usize = 16;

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
    let (text, is_trusted) = pyenv_versions(root, project, writable)?;
    let versions = text.split([':', '\n', '\r', ' ']).filter(|version| !version.is_empty());

    let mut folders = Vec::new();
    for version in versions.take(MAX_VERSIONS) {
        let Some(folder) = find_installed(&root.join("versions"), version, writable)? else {
            continue;
        };
        // A version file that a sandbox could have written may choose an interpreter. It may not
        // choose a venv, which would expose another project's packages.
        if is_trusted || !exists(&folder.join("pyvenv.cfg"), writable)? {
            folders.push(folder.join("bin"));
        }
    }
    Ok(folders)
}

/// Returns the Python versions that pyenv would choose, from the first of its sources that exists.
/// The flag is true if no sandbox could have influenced the choice.
fn pyenv_versions(
    root: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<(String, bool)> {
    if let Some(versions) = env::var("PYENV_VERSION").ok().filter(|text| !text.is_empty()) {
        return Ok((versions, true));
    }
    let project_files = ancestors(project).map(|folder| folder.join(".python-version"));
    for file in project_files.chain([root.join("version")]) {
        if let Some(found) = writable.find_via_any_symlinks(PATH_LABEL, &file)?
            && let Some(text) = read_text(&file, writable)?
        {
            return Ok((text, writable.trusts(&found)));
        }
    }
    Ok((String::new(), false))
}

/// Returns the folders for mise, or for asdf, which keeps its tools in the same way.
fn mise_folders(
    root: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Vec<PathBuf>> {
    let chosen = mise_versions(project, writable)?;
    let installs = root.join("installs");
    let mut tools = writable.list(PATH_LABEL, &installs)?;
    tools.sort_by(|a, b| a.name.cmp(&b.name));

    let mut folders = Vec::new();
    for tool in tools.iter().filter_map(|entry| entry.name.to_str()) {
        let upper_case = tool.to_uppercase().replace('-', "_");
        let from_variable = env::var(format!("MISE_{upper_case}_VERSION"))
            .or_else(|_| env::var(format!("ASDF_{upper_case}_VERSION")));
        let versions = match &from_variable {
            Ok(versions) => versions,
            Err(_) => chosen.get(&mise_name(tool)).map_or("", String::as_str),
        };
        for version in versions.split_whitespace().take(MAX_VERSIONS) {
            let version = version.strip_prefix("prefix:").unwrap_or(version);
            if let Some(folder) = find_installed(&installs.join(tool), version, writable)? {
                folders.push(programs_folder(folder, writable)?);
            }
        }
    }
    Ok(folders)
}

/// Returns the versions that the nearest file asks for, separated by spaces, for each tool.
fn mise_versions(
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<BTreeMap<String, String>> {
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

    let mut chosen = BTreeMap::new();
    for file in files {
        let Some(text) = read_text(&file, writable)? else { continue };
        if file.ends_with(".tool-versions") {
            for line in text.lines() {
                let line = line.split('#').next().unwrap_or_default().trim();
                if let Some((tool, versions)) = line.split_once(char::is_whitespace) {
                    chosen.entry(mise_name(tool)).or_insert_with(|| versions.to_owned());
                }
            }
        } else if let Ok(document) = toml::parse(&text)
            && let Some(Node { value: Value::Table(tools), .. }) = field(&document, "tools")
        {
            for (tool, request) in tools {
                chosen.entry(mise_name(tool)).or_insert_with(|| versions_in(request));
            }
        }
    }
    Ok(chosen)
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
        let version = pinned.as_ref().and_then(|pinned| field(pinned, tool)).or(default);
        if let Some(Node { value: Value::Text(version), .. }) = version
            && let Some(folder) =
                find_installed(&root.join("tools/image").join(tool), version, writable)?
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
