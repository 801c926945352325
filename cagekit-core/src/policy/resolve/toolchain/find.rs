//! Finds the program that an entry of `toolchains` refers to, without running anything.

use std::env;
use std::path::{Path, PathBuf};

use super::PATH_LABEL;
use super::shims::resolve_shim;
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
