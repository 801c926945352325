//! Chooses the workspace of a run that names none.

use std::env;
use std::path::{Path, PathBuf};

use cagekit::{Error, Result};
use cagekit_core::host::WritableGrants;
use cagekit_core::text::shown;

use crate::host::current_folder;
use crate::trust;

/// How the workspace of a run was chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkspaceOrigin {
    /// A flag or the policy names it.
    Named,
    /// Nothing names it, so it is the current folder.
    Default,
}

/// Returns the current folder, as the workspace for a run that names none.
///
/// Refuses the root folder, and any folder from which a sandbox could write to the user's home or
/// to the trust records. The user must pass such a folder with `-w`.
pub(super) fn default_workspace() -> Result<PathBuf> {
    let current = current_folder()?;
    let Some(exposed) = what_it_would_expose(&current)? else { return Ok(current) };
    let cause = format!("the workspace would be {}, with {exposed}", shown(&current));
    Err(Error::config(cause, "go to a project's folder, or name this one with `-w`"))
}

/// Describes what is in `folder` that a sandbox must never get by default, if anything is.
pub(super) fn what_it_would_expose(folder: &Path) -> Result<Option<&'static str>> {
    let writable = WritableGrants::new([folder.to_owned()]);
    let would_expose = |path: Option<PathBuf>| -> Result<bool> {
        let Some(path) = path.filter(|path| path.is_absolute()) else { return Ok(false) };
        let traced = writable.follow_any_symlinks("the folder", &path)?;
        Ok(traced.is_some_and(|traced| !writable.trusts(&traced)))
    };

    if folder == Path::new("/") || would_expose(env::home_dir())? {
        Ok(Some("all of your own files"))
    } else if would_expose(trust::records_folder().ok())? {
        Ok(Some("the records of what you trust"))
    } else {
        Ok(None)
    }
}
