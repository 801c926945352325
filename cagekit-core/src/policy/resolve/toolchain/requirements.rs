//! Collects the mounts and variables that the programs in `toolchains` need.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::prefix::{CREDENTIAL_FILES, Prefix, PrefixKind};
use super::{AGENT_HOME, DEFAULT_PATH, PATH_LABEL, find, rustup};
use crate::host::{HostPath, WritableGrants};
use crate::text::shown;
use crate::{Error, Result};

/// The system folders that hold programs. The sandbox has its own, so nothing in them is mounted.
const SYSTEM_FOLDERS: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc/alternatives"];

/// What the toolchains that were added so far need in the sandbox.
pub(super) struct Requirements<'a> {
    pub(super) writable: &'a WritableGrants,
    /// The real source of each mount, by its target.
    pub(super) mounts: BTreeMap<PathBuf, PathBuf>,
    pub(super) variables: BTreeMap<String, String>,
    /// The folders to put at the start of `PATH`.
    pub(super) path_folders: Vec<String>,
    /// The real paths of files in the mounts that may hold credentials.
    pub(super) credential_files: Vec<PathBuf>,
    /// Programs that were reached through a symlink or a file that a sandbox could have planted.
    /// Such a symlink and its own installation are mounted, but the later steps of its chain are
    /// not. That is safe because `check_untrusted_programs` refuses a program whose real file is
    /// not visible for another reason.
    untrusted_programs: Vec<HostPath>,
}

impl<'a> Requirements<'a> {
    pub(super) fn new(writable: &'a WritableGrants) -> Self {
        Self {
            writable,
            mounts: BTreeMap::new(),
            variables: BTreeMap::new(),
            path_folders: Vec::new(),
            credential_files: Vec::new(),
            untrusted_programs: Vec::new(),
        }
    }

    /// Adds everything that one entry of `toolchains` needs.
    pub(super) fn add_entry(&mut self, entry: &Path) -> Result<()> {
        let found = find::program(entry, self.writable)?;
        let folder =
            self.writable.follow_unless_planted(PATH_LABEL, found.parent().unwrap_or(&found))?;
        let program = folder.real.join(found.file_name().unwrap_or_default());

        rustup::add(self, &program)?;
        match self.add_program(&program)? {
            Some(prefix) if prefix.kind != PrefixKind::Venv => {
                self.add_to_path(&prefix.path.join("bin"))?
            }
            // Activate a venv only if the entry lies in it. A tool that is merely a symlink into
            // its own venv does not make that venv the sandbox's Python.
            Some(venv) if folder.real.starts_with(&venv.path) => {
                self.set_variable("VIRTUAL_ENV", venv.path.to_string_lossy());
                if let Some(name) = venv.python_name() {
                    self.set_variable(
                        "PYTHONPATH",
                        format!("{AGENT_HOME}/.local/lib/{name}/site-packages"),
                    );
                }
            }
            _ => {}
        }
        self.add_to_path(&folder.real)
    }

    /// Adds a program and its installation, and for a venv the base interpreter too. Returns the
    /// installation.
    pub(super) fn add_program(&mut self, program: &Path) -> Result<Option<Prefix>> {
        let prefix = self.add_symlink_chain(program)?;
        if let Some(venv) = prefix.as_ref().filter(|prefix| prefix.kind == PrefixKind::Venv)
            && let Some(base) = venv.base_interpreter(self.writable)?
        {
            if self.writable.could_write(&venv.path.join("pyvenv.cfg")) {
                self.untrusted_programs
                    .extend(self.writable.follow_any_symlinks("the venv's interpreter", &base)?);
            } else {
                self.add_symlink_chain(&base)?;
            }
        }
        Ok(prefix)
    }

    /// Adds each step of the chain of symlinks from `program` to its real file. Returns the first
    /// installation on the way.
    fn add_symlink_chain(&mut self, program: &Path) -> Result<Option<Prefix>> {
        let Some(path) =
            self.writable.find_via_any_symlinks(PATH_LABEL, program)?.filter(HostPath::is_file)
        else {
            let cause = format!("{PATH_LABEL} {} leads to no program", shown(program));
            return Err(Error::config(cause, "install it again"));
        };
        let may_be_planted = self.writable.refuse_planted_links(&path).is_err();

        // `links` lists each symlink when its chain ends, so reversing gives the order of the
        // chain.
        let file_links = path.links.iter().rev().filter(|link| link.leads_to == path.real);
        let mut first_prefix = None;
        for step in file_links.map(|link| &link.at).chain([&path.real]) {
            if may_be_planted && step != program {
                break;
            }
            if is_in_system(step) {
                continue;
            }
            if let Some(prefix) = Prefix::of(step, self.writable)? {
                self.add_installation(&prefix)?;
                first_prefix = first_prefix.or(Some(prefix));
            }
            if !self.is_mounted(step) {
                self.mounts.insert(step.clone(), path.real.clone());
            }
        }

        if may_be_planted {
            self.untrusted_programs.push(path);
        } else {
            self.mirror_folder_symlinks(&path);
        }
        Ok(first_prefix)
    }

    /// Makes the symlinks to folders on the way to `path` work in the sandbox. A mount cannot be a
    /// symlink, so whatever is mounted below a symlink's destination is mounted below the symlink's
    /// own path as well.
    fn mirror_folder_symlinks(&mut self, path: &HostPath) {
        for link in path.links.iter().filter(|link| link.leads_to != path.real) {
            if is_in_system(&link.at) || self.is_mounted(&link.at) {
                continue;
            }
            let mut mirrored = Vec::new();
            for (target, source) in &self.mounts {
                if let Ok(relative) = target.strip_prefix(&link.leads_to) {
                    let mirrored_target: PathBuf = link.at.join(relative).components().collect();
                    mirrored.push((mirrored_target, source.clone()));
                }
            }
            self.mounts.extend(mirrored);
        }
    }

    /// Adds the parts of an installation, and notes the files in them that may hold credentials.
    fn add_installation(&mut self, prefix: &Prefix) -> Result<()> {
        for part in prefix.parts(self.writable)? {
            self.add_part(&prefix.path, &part)?;
        }
        for name in CREDENTIAL_FILES {
            let found = self.writable.find_via_any_symlinks(PATH_LABEL, &prefix.path.join(name))?;
            if let Some(file) = found.filter(HostPath::is_file) {
                self.credential_files.push(file.real);
            }
        }
        Ok(())
    }

    /// Adds a part of an installation, if it exists.
    ///
    /// A part that is a symlink is skipped, with two exceptions: one that leads into `lib`, as
    /// `lib64` does, and rustup's `toolchains`, which people move to a larger disk.
    pub(super) fn add_part(&mut self, prefix: &Path, part: &Path) -> Result<()> {
        let Some(found) = self.writable.find_via_any_symlinks(PATH_LABEL, part)? else {
            return Ok(());
        };
        let is_allowed = found.real == part
            || found.real.starts_with(prefix.join("lib"))
            || (!self.writable.could_write(part) && part.ends_with("toolchains"));
        if is_allowed && !is_in_system(part) && (found.is_dir() || found.is_file()) {
            self.mounts.insert(part.to_owned(), found.real);
        }
        Ok(())
    }

    /// Whether `path` is the target of a mount, or lies inside one.
    fn is_mounted(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.mounts.contains_key(ancestor))
    }

    /// Fails unless each untrusted program is in the system folders, or is mounted at its own path
    /// anyway.
    pub(super) fn check_untrusted_programs(&self) -> Result<()> {
        for program in &self.untrusted_programs {
            let real = &program.real;
            let is_visible = is_in_system(real)
                || self
                    .mounts
                    .iter()
                    .any(|(target, source)| target == source && real.starts_with(target));
            if !is_visible {
                let why = format!(
                    "leads to {} through a writable folder, where a sandbox may have planted the way",
                    shown(real)
                );
                let cure = "if you trust that program, add its path to `toolchains` too";
                return Err(program.refusal(&why, cure));
            }
        }
        Ok(())
    }

    /// Sets a variable unless it is set already. The first toolchain wins, as it does on `PATH`.
    pub(super) fn set_variable(&mut self, name: &str, value: impl Into<String>) {
        self.variables.entry(name.to_owned()).or_insert_with(|| value.into());
    }

    /// Adds a folder to the start of `PATH`, after those added earlier, unless it is on `PATH`
    /// already.
    fn add_to_path(&mut self, folder: &Path) -> Result<()> {
        let Some(text) = folder.to_str().filter(|text| !text.contains(':')) else {
            let cause =
                format!("{} cannot be on PATH: it has a colon or is not UTF-8", shown(folder));
            return Err(Error::config(cause, "rename the folder"));
        };
        let mut on_path =
            self.path_folders.iter().map(String::as_str).chain(DEFAULT_PATH.split(':'));
        if !on_path.any(|existing| existing == text) {
            self.path_folders.push(text.to_owned());
        }
        Ok(())
    }
}

fn is_in_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
