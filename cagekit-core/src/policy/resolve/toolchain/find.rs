//! Finds the program that an entry of `toolchains` means. It runs nothing.

use std::env;
use std::path::{Path, PathBuf};

use super::WHAT;
use crate::host::WritableGrants;
use crate::policy::resolve::check_text;
use crate::text::shown;
use crate::{Error, Result};

/// Is it a name to look for on `PATH`, and not a path?
pub(in crate::policy) fn is_bare_name(entry: &Path) -> bool {
    !entry.as_os_str().as_encoded_bytes().contains(&b'/')
}

/// The program's absolute path, with links left as they are.
pub(super) fn program(entry: &Path, writable: &WritableGrants) -> Result<PathBuf> {
    check_text("an entry of `toolchains`", &entry.to_string_lossy())?;
    let name = match entry.to_str() {
        Some("pyenv") => Path::new("python3"),
        Some("nvm") => Path::new("node"),
        _ => entry,
    };
    let mut candidates = Vec::new();
    if is_bare_name(name) {
        candidates.extend(writable.programs_on_path(name)?);
    }
    if writable.find(WHAT, &name.join("pyvenv.cfg"))?.is_some() {
        candidates.extend(writable.program_at(&name.join("bin/python"))?);
    }
    if !is_bare_name(name) {
        candidates.extend(writable.program_at(name)?);
    }
    let project = env::current_dir().ok();
    for candidate in candidates {
        if let Some(program) = behind_shim(&candidate.written, project.as_deref(), writable)? {
            return Ok(program);
        }
    }
    let why = if is_bare_name(name) { "is not on PATH" } else { "is not a program or a venv" };
    Err(Error::config(
        format!("the toolchain {} {why}", shown(entry)),
        "install or activate it, or write the path of the program",
    ))
}

/// What a pyenv shim would run in the folder `project`, so that one version is enough. Any other
/// program is itself.
pub(in crate::policy::resolve) fn behind_shim(
    path: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Option<PathBuf>> {
    let root = path.parent().filter(|folder| folder.ends_with("shims")).and_then(Path::parent);
    let (Some(root), Some(name)) = (root, path.file_name()) else { return Ok(Some(path.into())) };
    let all_versions = root.join("versions");
    if writable.find(WHAT, &all_versions)?.is_none() {
        return Ok(Some(path.into()));
    }
    let (versions, is_trusted) = chosen_versions(root, project, writable)?;
    for version in versions.split([':', '\n', '\r', ' ']) {
        let Some(folder) = installed(&all_versions, version, writable)? else { continue };
        // A sandbox's file may choose among interpreters, but not another project's packages.
        let is_allowed = is_trusted || writable.find(WHAT, &folder.join("pyvenv.cfg"))?.is_none();
        let program = folder.join("bin").join(name);
        if is_allowed && writable.program_at(&program)?.is_some() {
            return Ok(Some(program));
        }
    }
    Ok(None)
}

/// The versions in pyenv's own order of precedence, and whether no sandbox could have chosen them.
fn chosen_versions(
    root: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<(String, bool)> {
    if let Some(versions) = env::var("PYENV_VERSION").ok().filter(|text| !text.is_empty()) {
        return Ok((versions, true));
    }
    let folders = project.into_iter().flat_map(Path::ancestors);
    for file in folders.map(|folder| folder.join(".python-version")).chain([root.join("version")]) {
        if let Some(found) = writable.find(WHAT, &file)?
            && let Some(text) = writable.read(WHAT, &file)?
        {
            return Ok((String::from_utf8_lossy(&text).into_owned(), writable.trusts(&found)));
        }
    }
    Ok((String::new(), false))
}

/// The folder of that name, or else of the latest release that starts with it.
fn installed(versions: &Path, wanted: &str, writable: &WritableGrants) -> Result<Option<PathBuf>> {
    let release_number = |name: &str| -> Option<Vec<u32>> {
        match name.strip_prefix(wanted)? {
            "" => Some(vec![u32::MAX]),
            rest => rest.strip_prefix('.')?.split('.').map(|number| number.parse().ok()).collect(),
        }
    };
    let releases = writable.list(WHAT, versions)?.into_iter();
    let matching =
        releases.filter_map(|entry| Some((release_number(entry.name.to_str()?)?, entry.name)));
    Ok(matching.max().map(|(_, name)| versions.join(name)))
}
