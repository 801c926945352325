//! Finds the program that an entry of `toolchains` refers to, without running anything.

use std::env;
use std::path::{Path, PathBuf};

use super::PATH_LABEL;
use crate::host::WritableGrants;
use crate::policy::resolve::checks::check_text;
use crate::text::shown;
use crate::{Error, Result};

/// Whether an entry is a name to look up on `PATH`, as opposed to a path.
pub(in crate::policy) fn is_bare_name(entry: &Path) -> bool {
    !entry.as_os_str().as_encoded_bytes().contains(&b'/')
}

/// Returns the absolute path of an entry's program, with symlinks not resolved. For a venv, that is
/// its Python.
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
    if writable.find_via_any_symlinks(PATH_LABEL, &name.join("pyvenv.cfg"))?.is_some() {
        candidates.extend(writable.program_at(&name.join("bin/python"))?);
    }
    if !is_bare_name(name) {
        candidates.extend(writable.program_at(name)?);
    }

    let project = env::current_dir().ok();
    for candidate in candidates {
        if let Some(program) = resolve_shim(&candidate.written, project.as_deref(), writable)? {
            return Ok(program);
        }
    }

    let why = if is_bare_name(name) { "is not on PATH" } else { "is not a program or a venv" };
    Err(Error::config(
        format!("the toolchain {} {why}", shown(entry)),
        "install or activate it, or write the path of the program",
    ))
}

/// If `path` is a pyenv shim, returns the program that it would run in the folder `project`, so
/// that only that one version has to be mounted. Returns `None` if no chosen version has the
/// program. Any other path is returned unchanged.
pub(in crate::policy::resolve) fn resolve_shim(
    path: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<Option<PathBuf>> {
    let root = path.parent().filter(|folder| folder.ends_with("shims")).and_then(Path::parent);
    let Some(root) = root else { return Ok(Some(path.into())) };
    let Some(name) = path.file_name() else { return Ok(Some(path.into())) };
    let versions_folder = root.join("versions");
    if writable.find_via_any_symlinks(PATH_LABEL, &versions_folder)?.is_none() {
        return Ok(Some(path.into()));
    }

    let (versions, is_trusted) = chosen_versions(root, project, writable)?;
    for version in versions.split([':', '\n', '\r', ' ']) {
        let Some(folder) = find_installed(&versions_folder, version, writable)? else { continue };
        // A version file that a sandbox could have written may choose an interpreter. It may not
        // choose a venv, which would expose another project's packages.
        let is_allowed = is_trusted
            || writable.find_via_any_symlinks(PATH_LABEL, &folder.join("pyvenv.cfg"))?.is_none();
        let program = folder.join("bin").join(name);
        if is_allowed && writable.program_at(&program)?.is_some() {
            return Ok(Some(program));
        }
    }
    Ok(None)
}

/// Returns the Python versions that pyenv would choose, from the first of its sources that exists.
/// The flag is true if no sandbox could have influenced the choice.
fn chosen_versions(
    root: &Path,
    project: Option<&Path>,
    writable: &WritableGrants,
) -> Result<(String, bool)> {
    if let Some(versions) = env::var("PYENV_VERSION").ok().filter(|text| !text.is_empty()) {
        return Ok((versions, true));
    }
    let folders = project.into_iter().flat_map(Path::ancestors);
    let project_files = folders.map(|folder| folder.join(".python-version"));
    for file in project_files.chain([root.join("version")]) {
        if let Some(found) = writable.find_via_any_symlinks(PATH_LABEL, &file)?
            && let Some(text) = writable.read(PATH_LABEL, &file)?
        {
            return Ok((String::from_utf8_lossy(&text).into_owned(), writable.trusts(&found)));
        }
    }
    Ok((String::new(), false))
}

/// Returns the folder of the version called `wanted`, or else of the latest release that starts
/// with it: `3.12` finds `3.12.4`.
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
