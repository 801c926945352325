//! Finds the program that an entry of `toolchains` means. It runs nothing.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::policy::resolve::check_text;
use crate::policy::resolve::grants::Grants;
use crate::policy::resolve::host_path::{children, read_text};
use crate::text::shown;
use crate::{Error, Result};

/// Is it a name to look for on `PATH`, and not a path?
pub(in crate::policy) fn is_bare_name(entry: &Path) -> bool {
    !entry.as_os_str().as_encoded_bytes().contains(&b'/')
}

/// The program's absolute path, with links left as they are.
pub(super) fn program(entry: &Path, grants: &Grants) -> Result<PathBuf> {
    check_text("an entry of `toolchains`", &entry.to_string_lossy())?;
    let name = match entry.to_str() {
        Some("pyenv") => Path::new("python3"),
        Some("nvm") => Path::new("node"),
        _ => entry,
    };
    let mut candidates = Vec::new();
    if is_bare_name(name) {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
        candidates.extend(folders.map(|folder| folder.join(name)));
    }
    if let Ok(path) = std::path::absolute(name) {
        candidates.extend(path.join("pyvenv.cfg").is_file().then(|| path.join("bin/python")));
        candidates.extend((!is_bare_name(name)).then_some(path));
    }
    let mut programs = candidates.into_iter().filter(|path| is_program(path));
    programs.find_map(|path| behind_shim(path, grants)).ok_or_else(|| {
        let why = if is_bare_name(name) { "is not on PATH" } else { "is not a program or a venv" };
        Error::config(
            format!("the toolchain {} {why}", shown(entry)),
            "install or activate it, or write the path of the program",
        )
    })
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// What a pyenv shim would run, so that one version is enough. Any other program is itself.
fn behind_shim(path: PathBuf, grants: &Grants) -> Option<PathBuf> {
    let root = path.parent().filter(|folder| folder.ends_with("shims")).and_then(Path::parent);
    let Some(root) = root.filter(|root| root.join("versions").is_dir()) else { return Some(path) };
    let (versions, is_trusted) = chosen_versions(root, grants);
    versions.split([':', '\n', '\r', ' ']).find_map(|version| {
        let folder = installed(&root.join("versions"), version)?;
        // A sandbox's file may choose among interpreters, but not another project's packages.
        let is_allowed = is_trusted || !folder.join("pyvenv.cfg").exists();
        Some(folder.join("bin").join(path.file_name()?)).filter(|one| is_allowed && is_program(one))
    })
}

/// The versions in pyenv's own order of precedence, and whether no sandbox could have chosen them.
fn chosen_versions(root: &Path, grants: &Grants) -> (String, bool) {
    if let Some(versions) = env::var("PYENV_VERSION").ok().filter(|text| !text.is_empty()) {
        return (versions, true);
    }
    let here = env::current_dir().unwrap_or_default();
    let local = here.ancestors().map(|folder| folder.join(".python-version"));
    let read = |file: PathBuf| Some((read_text(&file).ok()??, !grants.is_exposed(&file)));
    local.chain([root.join("version")]).find_map(read).unwrap_or_default()
}

/// The folder of that name, or else of the latest release that starts with it.
fn installed(versions: &Path, wanted: &str) -> Option<PathBuf> {
    let release = |folder: PathBuf| {
        let rest = folder.file_name()?.to_str()?.strip_prefix(wanted)?;
        let numbers: Vec<u32> = match rest {
            "" => vec![u32::MAX],
            _ => {
                rest.strip_prefix('.')?.split('.').map(|n| n.parse().ok()).collect::<Option<_>>()?
            }
        };
        Some((numbers, folder))
    };
    children(versions).ok()?.filter_map(release).max().map(|(_, folder)| folder)
}
