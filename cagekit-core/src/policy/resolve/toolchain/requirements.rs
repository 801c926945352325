//! Collects the mounts and variables that the programs in `toolchains` need.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::prefix::{Prefix, PrefixKind};
use super::{AGENT_HOME, DEFAULT_PATH, PATH_LABEL, find, folder_of, python, rustup};
use crate::host::{HostPath, WritableGrants};
use crate::policy::resolve::grants::Grants;
use crate::text::shown;
use crate::{Error, Result};

/// The system folders that hold programs. The sandbox has its own, so nothing in them is mounted.
const SYSTEM_FOLDERS: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc/alternatives"];

/// The most mounts that mirroring symlinks may lead to. Each symlink can double their number.
const MAX_MOUNTS: usize = 1024;

/// What the toolchains that were added so far need in the sandbox.
#[derive(Clone)]
pub(super) struct Requirements<'a> {
    pub(super) writable: &'a WritableGrants,
    /// What the sandbox has already.
    grants: &'a Grants,
    /// The real source of each mount, by its target.
    pub(super) mounts: BTreeMap<PathBuf, PathBuf>,
    /// The real file that each symlink leads to, by the symlink's path. A program in an
    /// installation finds the rest from its own real path, so its file cannot be mounted there.
    pub(super) links: BTreeMap<PathBuf, PathBuf>,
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
    pub(super) fn new(writable: &'a WritableGrants, grants: &'a Grants) -> Self {
        Self {
            writable,
            grants,
            mounts: BTreeMap::new(),
            links: BTreeMap::new(),
            variables: BTreeMap::new(),
            path_folders: Vec::new(),
            credential_files: Vec::new(),
            untrusted_programs: Vec::new(),
        }
    }

    /// Adds everything that one entry of `toolchains` needs, and returns its program.
    pub(super) fn add_entry(&mut self, entry: &Path) -> Result<PathBuf> {
        let found = find::program(entry, self.writable)?;
        let folder = self.writable.follow_unless_planted(PATH_LABEL, folder_of(&found))?;
        let program = folder.real.join(found.file_name().unwrap_or_default());

        rustup::add(self, &program)?;
        match self.add_program(&program)? {
            // Activate a venv only if the entry lies in it. A tool that is merely a symlink into
            // its own venv does not make that venv the sandbox's Python.
            Some(venv) if venv.kind == PrefixKind::Venv && !folder.real.starts_with(&venv.path) => {
            }
            Some(venv) if venv.kind == PrefixKind::Venv => {
                self.set_variable("VIRTUAL_ENV", venv.path.to_string_lossy());
                let is_writable = self.writable.could_write(&venv.path)
                    && self.grants.shows(&venv.path, &venv.path);
                if !is_writable && let Some(python_path) = python_path_of(&venv) {
                    self.set_variable("PYTHONPATH", python_path);
                }
            }
            Some(prefix)
                if self.mounts.keys().any(|part| part.starts_with(prefix.path.join("bin"))) =>
            {
                self.add_to_path(&prefix.path.join("bin"))?;
            }
            _ => {}
        }
        self.add_to_path(&folder.real)?;
        if let Some(written) = self.writable.program_at(&found)? {
            self.mirror_folder_symlinks(&written)?;
        }
        Ok(program)
    }

    /// Adds a program and its installation, and for a venv the base interpreter too. Returns the
    /// installation.
    pub(super) fn add_program(&mut self, program: &Path) -> Result<Option<Prefix>> {
        let prefix = self.add_symlink_chain(program)?;
        if let Some(venv) = prefix.as_ref().filter(|prefix| prefix.kind == PrefixKind::Venv) {
            self.add_interpreter_of(venv)?;
        }
        Ok(prefix)
    }

    /// Adds the interpreter that a venv was made from, or fails.
    pub(super) fn add_base_interpreter(&mut self, venv: &Prefix) -> Result<()> {
        self.add_interpreter_of(venv)?;
        self.check_untrusted_programs()
    }

    fn add_interpreter_of(&mut self, venv: &Prefix) -> Result<()> {
        let Some(base) = venv.base_interpreter(self.writable)? else { return Ok(()) };
        if self.writable.could_write(&venv.path.join("pyvenv.cfg")) {
            self.add_untrusted_interpreter(&base)
        } else {
            self.add_symlink_chain(&base).map(drop)
        }
    }

    /// Adds an interpreter whose path a sandbox could have chosen, if it is a known Python. Any
    /// other is left for `check_untrusted_programs`.
    pub(super) fn add_untrusted_interpreter(&mut self, path: &Path) -> Result<()> {
        let Some(found) = self.writable.follow_any_symlinks("the venv's interpreter", path)? else {
            return Ok(());
        };
        if found.is_file()
            && let Some(prefix) = python::known_installation(&found, self.writable)?
        {
            self.add_installation(&prefix)?;
            if !self.is_mounted(&found.real) {
                self.mounts.insert(found.real.clone(), found.real.clone());
            }
        }
        if self.is_at_own_path(&found.real) {
            // Of the host's symlinks on the way, only the links themselves are added. One may lie
            // in another project's venv.
            for link in found.links.iter().filter(|link| link.leads_to == found.real) {
                if !is_in_system(&link.at) && !self.writable.could_write(&link.at) {
                    self.links.insert(link.at.clone(), found.real.clone());
                }
            }
            self.mirror_folder_symlinks(&found)?;
        }
        self.untrusted_programs.push(found);
        Ok(())
    }

    /// Adds each step of the chain of symlinks from `program` to its real file. Returns the first
    /// installation on the way.
    fn add_symlink_chain(&mut self, program: &Path) -> Result<Option<Prefix>> {
        let Some(path) = self.writable.program_at(program)? else {
            let cause = format!("{PATH_LABEL} {} leads to no program", shown(program));
            return Err(Error::config(cause, "install it again"));
        };
        let may_be_planted = self.writable.refuse_planted_links(&path).is_err();

        // `links` lists each symlink when its chain ends, so reversing gives the order of the
        // chain.
        let file_links = path.links.iter().rev().filter(|link| link.leads_to == path.real);
        let mut steps: Vec<_> = file_links.map(|link| &link.at).chain([&path.real]).collect();
        if may_be_planted {
            steps.retain(|step| *step == program);
        }
        steps.retain(|step| !is_in_system(step));

        let mut first_prefix = None;
        for step in &steps {
            // A file that a sandbox could have written brings nothing from around its grant.
            if let Some(prefix) = Prefix::of(folder_of(step), self.writable)?
                && (!self.writable.could_write(step) || self.writable.could_write(&prefix.path))
            {
                self.add_installation(&prefix)?;
                first_prefix = first_prefix.or(Some(prefix));
            }
        }
        let needs_its_real_path = self.is_at_own_path(&path.real) && !may_be_planted;
        for step in steps {
            if self.is_mounted(step) {
                continue;
            }
            if needs_its_real_path && *step != path.real {
                self.links.insert(step.clone(), path.real.clone());
            } else {
                self.mounts.insert(step.clone(), path.real.clone());
            }
        }

        if may_be_planted {
            self.untrusted_programs.push(path);
        } else {
            self.mirror_folder_symlinks(&path)?;
        }
        Ok(first_prefix)
    }

    /// Makes the host's symlinks to folders on the way to `path` work in the sandbox. Whatever is
    /// added below a symlink's destination is added below the symlink's own path as well.
    pub(super) fn mirror_folder_symlinks(&mut self, path: &HostPath) -> Result<()> {
        // The last link goes first, so that an earlier one mirrors its result too.
        for link in path.links.iter().rev().filter(|link| link.leads_to != path.real) {
            if is_in_system(&link.at)
                || self.is_mounted(&link.at)
                || self.writable.could_write(&link.at)
            {
                continue;
            }
            for paths in [&mut self.mounts, &mut self.links] {
                let mut mirrored = Vec::new();
                for (target, source) in paths.iter() {
                    if let Ok(relative) = target.strip_prefix(&link.leads_to)
                        && !target.starts_with(&link.at)
                    {
                        let target: PathBuf = link.at.join(relative).components().collect();
                        mirrored.push((target, source.clone()));
                    }
                }
                paths.extend(mirrored);
            }
            // The link may lead into the system folders, or into a larger mount.
            if !self.mounts.keys().any(|target| target.starts_with(&link.at))
                && self.is_at_own_path(&link.leads_to)
            {
                self.links.insert(link.at.clone(), link.leads_to.clone());
            }
            if self.mounts.len() + self.links.len() > MAX_MOUNTS {
                let reason = format!("would need more than {MAX_MOUNTS} mounts");
                return Err(path.refusal(&reason, "write its real path"));
            }
        }
        Ok(())
    }

    /// Adds the parts of an installation, and notes the files in them that may hold credentials.
    pub(super) fn add_installation(&mut self, prefix: &Prefix) -> Result<()> {
        for part in prefix.parts(self.writable)? {
            self.add_part(&prefix.path, &part)?;
        }
        for path in prefix.credential_files(self.writable)? {
            let found = self.writable.find_via_any_symlinks(PATH_LABEL, &path)?;
            // With a symlink of its own, a sandbox could have any read-only file covered.
            if let Some(file) = found.filter(HostPath::is_file)
                && !file.links.iter().any(|link| self.writable.could_write(&link.at))
                && !self.credential_files.contains(&file.real)
            {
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
    pub(super) fn is_mounted(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.mounts.contains_key(ancestor))
    }

    /// Whether the sandbox will see a real path at that same path.
    fn is_at_own_path(&self, real: &Path) -> bool {
        is_in_system(real)
            || real
                .ancestors()
                .any(|path| self.mounts.get(path).is_some_and(|source| source == path))
            || self.grants.shows(real, real)
    }

    /// Whether a program and each symlink on the way to it are in the system folders, or have been
    /// added.
    pub(super) fn shows(&self, program: &HostPath) -> bool {
        let mut steps = program.links.iter().map(|link| &link.at).chain([&program.real]);
        steps.all(|step| is_in_system(step) || self.is_mounted(step))
    }

    /// Fails unless each untrusted program is in the system folders, or is mounted at its own path
    /// anyway.
    pub(super) fn check_untrusted_programs(&self) -> Result<()> {
        for program in &self.untrusted_programs {
            let real = &program.real;
            if !self.is_at_own_path(real) {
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

/// Returns the `PYTHONPATH` with which a read-only venv finds the packages that `install` puts in
/// the home folder.
pub(super) fn python_path_of(venv: &Prefix) -> Option<String> {
    let name = venv.python_name().filter(|_| venv.kind == PrefixKind::Venv)?;
    Some(format!("{AGENT_HOME}/.local/lib/{name}/site-packages"))
}

pub(super) fn is_in_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
