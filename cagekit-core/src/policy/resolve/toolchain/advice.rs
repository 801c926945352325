//! Tells the user which flag would bring a program that is missing in the sandbox.

use std::path::{Path, PathBuf};

use super::prefix::{Prefix, PrefixKind};
use super::requirements::{Requirements, is_in_system};
use super::{AUTO, PATH_LABEL, find, folder_of, host_path_of, is_bare_name, python};
use crate::Result;
use crate::host::WritableGrants;
use crate::policy::ResolvedPolicy;
use crate::policy::resolve::grants::Grants;

#[doc(hidden)]
impl ResolvedPolicy {
    /// Returns the flag that would bring a program that the sandbox could not find, such as
    /// `--toolchain cargo`. `program` is a name, or a path as a command in the workspace wrote it.
    ///
    /// Returns `None` if the host lacks the program too, or if no flag would help. `program` may
    /// come from the sandbox: nothing is run, and the result is safe to print and to paste into a
    /// shell.
    pub fn flag_for_program(&self, program: &str) -> Option<String> {
        if !self.shows_host_system() || program == AUTO {
            return None;
        }
        let grants = Grants::of_resolved(self);
        let entry = missing_entry(Path::new(program), self, &grants).ok()??;
        flag_for(&entry)
    }

    /// Returns each venv that is read-only because its interpreter could not be brought, with the
    /// flag that would bring that.
    pub fn venvs_without_interpreter(&self) -> &[(PathBuf, String)] {
        &self.toolchain_extras.venvs_without_interpreter
    }
}

/// Returns the entry of `toolchains` that would add what `program` lacks.
fn missing_entry(
    program: &Path,
    policy: &ResolvedPolicy,
    grants: &Grants,
) -> Result<Option<PathBuf>> {
    let writable = grants.writable.and_earlier();
    let entry =
        if is_bare_name(program) { program.to_owned() } else { host_path_of(program, grants) };
    let found = find::program(&entry, &writable)?;

    let folder = writable.follow_unless_planted(PATH_LABEL, folder_of(&found))?.real;
    if writable.could_write(&folder) {
        let venv = Prefix::of(&folder, &writable)?.filter(|prefix| prefix.kind == PrefixKind::Venv);
        if let Some(venv) = venv
            && let Some(interpreter) = missing_interpreter(&venv, grants, &writable)?
        {
            return Ok(Some(interpreter));
        }
    }

    let mut requirements = Requirements::new(&writable, grants);
    requirements.add_entry(&entry)?;
    requirements.check_untrusted_programs()?;
    let adds_mount =
        requirements.mounts.iter().any(|(target, source)| !grants.shows(source, target));
    let path = policy.env.get("PATH").map_or("", String::as_str);
    let is_on_path = |folder: &String| path.split(':').any(|existing| existing == folder);
    let adds_folder = is_bare_name(program) && !requirements.path_folders.iter().all(is_on_path);
    Ok((adds_mount || adds_folder).then_some(entry))
}

/// Returns the real path of a venv's interpreter, if the host has that and the sandbox does not.
pub(super) fn missing_interpreter(
    venv: &Prefix,
    grants: &Grants,
    writable: &WritableGrants,
) -> Result<Option<PathBuf>> {
    let Some(base) = venv.base_interpreter(writable)? else { return Ok(None) };
    let Some(real) = writable.program_at(&base)?.map(|found| found.real) else { return Ok(None) };
    if is_in_system(&real) || grants.shows(&real, &real) {
        return Ok(None);
    }
    // A sandbox chose this path. It must not get the user to mount anything but a Python.
    Ok(python::installation_of(&real, writable)?.map(|_| real))
}

/// Writes the flag for an entry, unless the entry cannot be typed as one.
pub(super) fn flag_for(entry: &Path) -> Option<String> {
    let text = entry.to_str()?;
    let is_plain = |c: char| c.is_alphanumeric() || "._+@/-".contains(c);
    if text.starts_with('-') || !text.chars().all(|c| is_plain(c) || c == ' ') {
        None
    } else if text.contains(' ') {
        Some(format!("--toolchain '{text}'"))
    } else {
        Some(format!("--toolchain {text}"))
    }
}
