//! Finds the project's venvs, and decides which interpreters they may bring.
//!
//! A venv in a writable folder is hostile: a sandbox can point it at any file. So it only chooses
//! among the Pythons that the caller has on `PATH` or that a version manager installed.

use std::env;
use std::path::{Path, PathBuf};

use super::prefix::{Prefix, PrefixKind};
use super::{PATH_LABEL, folder_of, script};
use crate::Result;
use crate::host::{EntryKind, HostPath, WritableGrants, path_in_variable, system, xdg_folder};

const VENV_NAMES: [&str; 2] = [".venv", "venv"];
/// The most folders at the top of the workspace that are searched for a venv.
const MAX_SUBFOLDERS: usize = 256;

/// Returns the venvs in the workspace, in the folders at its top, and in the writable folders above
/// it.
pub(super) fn project_venvs(workspace: &Path, writable: &WritableGrants) -> Result<Vec<Prefix>> {
    let above = workspace.ancestors().take_while(|folder| writable.could_write(folder));
    let mut projects: Vec<PathBuf> = above.map(Path::to_owned).collect();
    // A workspace that cannot be listed can still have a venv of its own.
    let entries = super::optional(writable.list(PATH_LABEL, workspace))?.unwrap_or_default();
    let subfolders = entries.iter().filter(|entry| entry.kind == EntryKind::Folder);
    projects.extend(subfolders.take(MAX_SUBFOLDERS).map(|entry| workspace.join(&entry.name)));

    let mut venvs = Vec::new();
    for project in projects {
        for name in VENV_NAMES {
            venvs.extend(super::optional(venv_at(&project.join(name), writable))?.flatten());
        }
    }
    Ok(venvs)
}

fn venv_at(path: &Path, writable: &WritableGrants) -> Result<Option<Prefix>> {
    // This first look is only for speed, since most folders have no venv.
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let folder = writable.follow_unless_planted(PATH_LABEL, &path.join("bin"))?;
    let prefix = Prefix::of(&folder.real, writable)?;
    Ok(prefix.filter(|prefix| prefix.kind == PrefixKind::Venv))
}

/// Returns the installation that holds the real path `program`, if that is one of Python.
pub(super) fn installation_of(program: &Path, writable: &WritableGrants) -> Result<Option<Prefix>> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    if !(name.starts_with("python") || name.starts_with("pypy")) || writable.could_write(program) {
        return Ok(None);
    }
    let kinds = [PrefixKind::Python, PrefixKind::Conda, PrefixKind::Homebrew];
    Ok(Prefix::of(folder_of(program), writable)?.filter(|prefix| kinds.contains(&prefix.kind)))
}

/// Returns the installation of `program`, if a path that a sandbox could have planted may bring it.
pub(super) fn known_installation(
    program: &HostPath,
    writable: &WritableGrants,
) -> Result<Option<Prefix>> {
    if system::contains(&program.real) {
        return Ok(None);
    }
    let Some(prefix) = installation_of(&program.real, writable)? else { return Ok(None) };

    // A conda environment holds some project's packages, so it counts only if it is on `PATH`.
    if prefix.kind == PrefixKind::Python {
        for folder in manager_folders() {
            if let Some(folder) = writable.find_via_any_symlinks(PATH_LABEL, &folder)?
                && writable.trusts(&folder)
                && prefix.path.parent() == Some(&folder.real)
            {
                return Ok(Some(prefix));
            }
        }
    }
    let own_name = program.real.file_name().unwrap_or_default().to_string_lossy();
    for name in [&own_name, "python3", "python"] {
        let on_path = writable.trusted_programs_on_path(name)?;
        if on_path.iter().any(|found| found.real == program.real) {
            return Ok(Some(prefix));
        }
    }
    Ok(None)
}

/// If `program` is a script that `pip install --user` made, returns the real path of the folder
/// that pip installs to, which is usually `~/.local`.
pub(super) fn user_base_of(program: &Path, writable: &WritableGrants) -> Result<Option<PathBuf>> {
    let base = path_in_variable("PYTHONUSERBASE").or_else(|| Some(env::home_dir()?.join(".local")));
    let (Some(base), Some(program)) = (base, writable.program_at(program)?) else {
        return Ok(None);
    };
    let base = writable.follow_trusted(PATH_LABEL, &base)?.real;
    if !writable.trusts(&program) || folder_of(&program.real) != base.join("bin") {
        return Ok(None);
    }
    let interpreter = script::interpreter(&program, writable)?.unwrap_or_default();
    let name = interpreter.file_name().unwrap_or_default().to_string_lossy();
    Ok(name.starts_with("python").then_some(base))
}

/// The folders in which uv, pyenv, mise and asdf install each version of Python.
fn manager_folders() -> Vec<PathBuf> {
    let in_home = |name| Some(env::home_dir()?.join(name));
    let pyenv = path_in_variable("PYENV_ROOT").or_else(|| in_home(".pyenv"));
    let asdf = path_in_variable("ASDF_DATA_DIR").or_else(|| in_home(".asdf"));
    let mise = path_in_variable("MISE_DATA_DIR").or_else(|| in_data_folder("mise"));

    let mut folders = Vec::from_iter(uv_folder());
    folders.extend(pyenv.map(|root| root.join("versions")));
    folders.extend(mise.into_iter().chain(asdf).map(|root| root.join("installs/python")));
    folders
}

fn uv_folder() -> Option<PathBuf> {
    path_in_variable("UV_PYTHON_INSTALL_DIR").or_else(|| in_data_folder("uv/python"))
}

/// Returns the real path of the folder in which uv installs Pythons, if it holds some and nothing
/// else. A variable chooses the folder, and may name one that is shared with other things.
pub(super) fn uv_pythons(writable: &WritableGrants) -> Result<Option<PathBuf>> {
    const PYTHON_PREFIXES: [&str; 4] = ["cpython-", "graalpy-", "pyodide-", "pypy-"];
    const OWN_FILES: [&str; 4] = [".cache", ".gitignore", ".lock", ".temp"];
    let Some(folder) = uv_folder() else { return Ok(None) };
    let folder = writable.follow_trusted(PATH_LABEL, &folder)?.real;

    let mut has_python = false;
    for entry in writable.list(PATH_LABEL, &folder)? {
        let name = entry.name.to_string_lossy();
        if PYTHON_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            has_python = true;
        } else if !OWN_FILES.contains(&name.as_ref()) {
            return Ok(None);
        }
    }
    Ok(has_python.then_some(folder))
}

fn in_data_folder(name: &str) -> Option<PathBuf> {
    Some(xdg_folder("XDG_DATA_HOME", ".local/share")?.join(name))
}
