//! Brings what nobody listed in `toolchains`: the usual tools for `auto`, the program that `cagekit
//! run` starts, the interpreters of the project's venvs, and what those and the listed programs
//! call.
//!
//! Nothing here stops a start. A tool that cannot be brought is left out as a whole.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use super::prefix::{Prefix, PrefixKind};
use super::requirements::{Requirements, is_in_system, python_path_of};
use super::{
    DEFAULT_PATH, PATH_LABEL, folder_of, is_bare_name, optional, python, rustup, script, shims,
};
use crate::Result;
use crate::host::{EntryKind, HostPath, WritableGrants, path_in_variable, xdg_folder};
use crate::policy::resolve::grants::Grants;

/// The programs that `auto` brings from any folder, besides names such as `python3.12`.
const USUAL_TOOLS: &[&str] = &[
    "bun", "bunx", "cargo", "corepack", "go", "gofmt", "gradle", "java", "javac", "mvn", "node",
    "npm", "npx", "pnpm", "pnpx", "python", "python3", "rustc", "uv", "uvx", "yarn", "yarnpkg",
];

/// The system folders in which people put links to what they installed in `/opt`.
const LINK_FOLDERS: [&str; 2] = ["/usr/local/bin", "/usr/local/sbin"];

/// The caller's variables that name an installation. Each is passed on if that is brought.
const PREFIX_VARIABLES: [&str; 2] = ["CONDA_PREFIX", "VIRTUAL_ENV"];

/// The most folders of the caller's `PATH` that are searched.
const MAX_PATH_FOLDERS: usize = 128;

/// Collects tools from the caller's `PATH`.
pub(super) struct Finder<'a> {
    writable: &'a WritableGrants,
    grants: &'a Grants,
    pub(super) requirements: Requirements<'a>,
    /// The real folders of the caller's `PATH`, in order, with those behind shims in their place.
    caller_folders: Vec<PathBuf>,
    /// Those of `caller_folders` that belong on the sandbox's `PATH`.
    wanted_folders: BTreeSet<PathBuf>,
    /// The programs that have been handled, so that scripts which name each other come to an end.
    seen: BTreeSet<PathBuf>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(writable: &'a WritableGrants, grants: &'a Grants) -> Result<Self> {
        let project = grants.workspace.clone().or_else(|| env::current_dir().ok());
        Ok(Self {
            writable,
            grants,
            requirements: Requirements::new(writable, grants),
            caller_folders: caller_folders(project.as_deref(), writable)?,
            wanted_folders: BTreeSet::new(),
            seen: BTreeSet::new(),
        })
    }

    /// Runs one step, and undoes it if it fails. Returns whether it succeeded.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        let before = (self.requirements.clone(), self.wanted_folders.clone(), self.seen.clone());
        let succeeded = optional(step(self))?.is_some();
        if !succeeded {
            (self.requirements, self.wanted_folders, self.seen) = before;
        }
        Ok(succeeded)
    }

    /// Brings the usual tools in each folder of the caller's `PATH`.
    pub(super) fn add_usual_tools(&mut self) -> Result<()> {
        for folder in self.caller_folders.clone() {
            self.attempt(|finder| finder.add_folder(&folder))?;
        }
        self.attempt(Self::add_java_home)?;
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        if is_in_system(folder) {
            self.wanted_folders.insert(folder.to_owned());
        } else if self.grants.views().any(|view| folder.starts_with(view.source)) {
            self.requirements.mounts.insert(folder.to_owned(), folder.to_owned());
            self.wanted_folders.insert(folder.to_owned());
        }
        // A sandbox could have put any program in a writable folder, so none of those is followed.
        let is_writable = self.writable.could_write(folder);

        let prefix = if is_in_system(folder) { None } else { Prefix::of(folder, self.writable)? };
        let mut is_all_wanted = false;
        if let Some(prefix) = prefix {
            if prefix.kind == PrefixKind::Venv {
                self.attempt(|finder| finder.requirements.add_base_interpreter(&prefix))?;
            }
            // Being in `/opt` or in some project does not make a folder a development tool.
            let is_tool = !matches!(prefix.kind, PrefixKind::Opt | PrefixKind::NodePackages);
            if is_tool && !is_writable && !prefix.is_shared(self.writable)? {
                self.requirements.add_installation(&prefix)?;
                self.wanted_folders.insert(folder.to_owned());
                is_all_wanted = matches!(prefix.kind, PrefixKind::Managed | PrefixKind::PnpmHome);
            }
        }
        if is_writable {
            return Ok(());
        }

        for program in self.programs_in(folder, is_all_wanted)? {
            if self.attempt(|finder| finder.add_tool(&program))? {
                self.wanted_folders.insert(folder.to_owned());
            }
        }
        Ok(())
    }

    /// Returns the usual tools in a folder, or all of its programs.
    fn programs_in(&self, folder: &Path, is_all_wanted: bool) -> Result<Vec<PathBuf>> {
        let has_links = LINK_FOLDERS.iter().any(|links| folder == Path::new(links));
        let mut programs = Vec::new();
        // The other system folders are large, so they are not listed.
        if is_in_system(folder) && !has_links {
            for name in USUAL_TOOLS {
                programs
                    .extend(self.usable_program(&folder.join(name))?.map(|found| found.written));
            }
            return Ok(programs);
        }

        for entry in self.writable.list(PATH_LABEL, folder)? {
            let is_usual = is_all_wanted || entry.name.to_str().is_some_and(is_usual_tool);
            if (is_usual || (has_links && entry.kind == EntryKind::Link))
                && let Some(found) = self.usable_program(&folder.join(&entry.name))?
                && (is_usual || found.real.starts_with("/opt"))
            {
                programs.push(found.written);
            }
        }
        Ok(programs)
    }

    /// Resolves a path, if it is a program that can run in a sandbox. A snap cannot.
    fn usable_program(&self, path: &Path) -> Result<Option<HostPath>> {
        let found = optional(self.writable.program_at(path))?.flatten();
        Ok(found.filter(|found| !found.real.ends_with("snap")))
    }

    /// Brings the program that `cagekit run` is to start, as the user wrote it.
    pub(super) fn add_command(&mut self, command: &Path) -> Result<()> {
        self.attempt(|finder| {
            if is_bare_name(command) {
                finder.add_by_name(command)
            } else {
                finder.add_tool(&super::host_path_of(command, finder.grants))
            }
        })?;
        for program in self.seen.clone() {
            self.attempt(|finder| finder.add_user_packages(&program))?;
        }
        Ok(())
    }

    /// Brings the packages that `pip install --user` installed, if `program` is one of their
    /// scripts. Python looks for them in the home folder, and the sandbox has another.
    fn add_user_packages(&mut self, program: &Path) -> Result<()> {
        let Some(base) = python::user_base_of(program, self.writable)? else { return Ok(()) };
        for entry in self.writable.list(PATH_LABEL, &base.join("lib"))? {
            if entry.name.as_encoded_bytes().starts_with(b"python") {
                self.requirements.add_part(&base, &base.join("lib").join(entry.name))?;
                self.requirements.set_variable("PYTHONUSERBASE", base.to_string_lossy());
            }
        }
        Ok(())
    }

    /// Brings the program that the caller's shell would run for this name.
    fn add_by_name(&mut self, name: &Path) -> Result<()> {
        for folder in self.caller_folders.clone() {
            if let Some(program) = self.usable_program(&folder.join(name))? {
                if !is_on_default_path(&folder) {
                    self.wanted_folders.insert(folder);
                }
                return self.add_tool(&program.written);
            }
        }
        Ok(())
    }

    /// Brings a program and what it calls.
    fn add_tool(&mut self, path: &Path) -> Result<()> {
        if !self.seen.insert(path.to_owned()) {
            return Ok(());
        }
        let Some(found) = self.usable_program(path)? else { return Ok(()) };
        let folder = self.writable.follow_unless_planted(PATH_LABEL, folder_of(path))?;
        let program = folder.real.join(path.file_name().unwrap_or_default());

        if !self.requirements.shows(&found) {
            self.requirements.add_program(&program)?;
        }
        self.requirements.check_untrusted_programs()?;
        rustup::add(&mut self.requirements, &program)?;
        self.add_helpers(&found, true)?;
        self.requirements.mirror_folder_symlinks(&found)
    }

    /// Brings what a program in `toolchains` calls. The sandbox's own interpreter is kept if it has
    /// one, because the user listed no other.
    pub(super) fn add_helpers_of_listed(&mut self, program: &Path) -> Result<()> {
        if let Some(found) = self.usable_program(program)? {
            self.attempt(|finder| finder.add_helpers(&found, false))?;
        }
        Ok(())
    }

    /// Brings a script's interpreter, and the files that some tools keep apart from themselves.
    fn add_helpers(&mut self, program: &HostPath, may_replace_system: bool) -> Result<()> {
        let mut called = Vec::new();
        called.extend(script::interpreter(program, self.writable)?);
        match program.written.file_name().and_then(|name| name.to_str()) {
            Some("uv" | "uvx") => {
                self.attempt(Self::add_uv_pythons)?;
            }
            Some("mvn" | "gradle") => {
                self.attempt(Self::add_java_home)?;
                called.push("java".into());
            }
            // These may be shell scripts that call Node.
            Some("pnpm" | "yarn") => called.push("node".into()),
            _ if folder_of(&program.real).ends_with("share/pnpm") => called.push("node".into()),
            _ => {}
        }
        if folder_of(&program.real).ends_with("corepack/dist") {
            self.attempt(Self::add_corepack_cache)?;
        }

        let is_trusted = self.writable.trusts(program);
        for helper in called {
            self.attempt(|finder| finder.add_helper(&helper, is_trusted, may_replace_system))?;
        }
        Ok(())
    }

    /// Brings a program that another one calls. If a sandbox could have written the caller, the
    /// program must be a usual tool on `PATH`, or a Python that a venv could bring too.
    fn add_helper(
        &mut self,
        helper: &Path,
        is_trusted: bool,
        may_replace_system: bool,
    ) -> Result<()> {
        if is_bare_name(helper) {
            let is_allowed = is_trusted || helper.to_str().is_some_and(is_usual_tool);
            let mut in_system = env::split_paths(DEFAULT_PATH).map(|folder| folder.join(helper));
            if is_allowed && (may_replace_system || !in_system.any(|path| path.is_file())) {
                self.add_by_name(helper)?;
            }
            return Ok(());
        }

        let folder = self.writable.follow_any_symlinks(PATH_LABEL, folder_of(helper))?;
        if is_trusted || folder.is_some_and(|folder| self.writable.could_write(&folder.real)) {
            self.add_tool(helper)
        } else {
            self.requirements.add_untrusted_interpreter(helper)?;
            self.requirements.check_untrusted_programs()
        }
    }

    /// Brings the Pythons that uv installed. uv then makes venvs from those, which work outside the
    /// sandbox too, and not from a download that only the sandbox has.
    fn add_uv_pythons(&mut self) -> Result<()> {
        if let Some(folder) = python::uv_pythons(self.writable)? {
            self.requirements.add_part(&folder, &folder)?;
            self.requirements.set_variable("UV_PYTHON_INSTALL_DIR", folder.to_string_lossy());
        }
        Ok(())
    }

    /// Brings the Java that `JAVA_HOME` names, which Maven and Gradle prefer to the one on `PATH`.
    fn add_java_home(&mut self) -> Result<()> {
        let Some(home) = path_in_variable("JAVA_HOME") else { return Ok(()) };
        let home = self.writable.follow_trusted(PATH_LABEL, &home)?.real;
        self.requirements.add_program(&home.join("bin/java"))?;
        self.requirements.set_variable("JAVA_HOME", home.to_string_lossy());
        Ok(())
    }

    /// Brings the versions of pnpm and yarn that Corepack has downloaded.
    fn add_corepack_cache(&mut self) -> Result<()> {
        let home = path_in_variable("COREPACK_HOME")
            .or_else(|| Some(xdg_folder("XDG_CACHE_HOME", ".cache")?.join("node/corepack")));
        let Some(home) = home else { return Ok(()) };
        let home = self.writable.follow_trusted(PATH_LABEL, &home)?.real;
        if self.writable.list(PATH_LABEL, &home.join("v1"))?.is_empty() {
            return Ok(());
        }
        for part in ["lastKnownGood.json", "v1"] {
            self.requirements.add_part(&home, &home.join(part))?;
        }
        self.requirements.set_variable("COREPACK_HOME", home.to_string_lossy());
        Ok(())
    }

    /// Brings the interpreters that the project's venvs were made from.
    pub(super) fn add_interpreters_of(&mut self, venvs: &[Prefix]) -> Result<()> {
        for venv in venvs {
            self.attempt(|finder| finder.requirements.add_base_interpreter(venv))?;
        }
        Ok(())
    }

    /// Sets the folders for `PATH` in the caller's order, and the variables that go with them.
    /// `installs_packages` is true if the host program may call `install`.
    pub(super) fn finish(mut self, installs_packages: bool) -> Result<Requirements<'a>> {
        let mut folders = self.caller_folders.clone();
        folders.retain(|folder| self.wanted_folders.contains(folder));

        for name in PREFIX_VARIABLES {
            let Some(prefix) = path_in_variable(name) else { continue };
            let found = optional(self.writable.find_via_any_symlinks(PATH_LABEL, &prefix))?;
            if let Some(prefix) = found.flatten()
                && folders.contains(&prefix.real.join("bin"))
            {
                self.requirements.set_variable(name, prefix.real.to_string_lossy());
            }
        }
        if self.requirements.variables.contains_key("CONDA_PREFIX")
            && let Ok(name) = env::var("CONDA_DEFAULT_ENV")
        {
            self.requirements.set_variable("CONDA_DEFAULT_ENV", name);
        }

        // `install` cannot write to a read-only venv, so it installs into the home folder.
        if installs_packages
            && let Some(folder) = folders.iter().find(|folder| folder.join("python3").is_file())
            && !is_in_system(folder)
            && !self.writable.could_write(folder)
            && let Some(prefix) = optional(Prefix::of(folder, self.writable))?.flatten()
            && let Some(python_path) = python_path_of(&prefix)
        {
            self.requirements.set_variable("PYTHONPATH", python_path);
        }

        let texts = folders.iter().filter_map(|folder| folder.to_str());
        self.requirements.path_folders = texts.map(str::to_owned).collect();
        Ok(self.requirements)
    }
}

/// Returns the real folders that the caller's `PATH` stands for in the folder `project`. It leaves
/// out those that a sandbox could have redirected.
fn caller_folders(project: Option<&Path>, writable: &WritableGrants) -> Result<Vec<PathBuf>> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let written = env::split_paths(&search_path).filter(|folder| folder.is_absolute());

    let mut folders = Vec::new();
    for folder in written.take(MAX_PATH_FOLDERS) {
        let Some(behind) = optional(shims::folders_behind(&folder, project, writable))? else {
            continue;
        };
        for folder in behind.unwrap_or_else(|| vec![folder]) {
            let found = optional(writable.follow_unless_planted(PATH_LABEL, &folder))?;
            let Some(real) = found.filter(HostPath::is_dir).map(|found| found.real) else {
                continue;
            };
            if real.to_str().is_some_and(|text| !text.contains(':')) && !folders.contains(&real) {
                folders.push(real);
            }
        }
    }
    Ok(folders)
}

fn is_usual_tool(name: &str) -> bool {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    USUAL_TOOLS.contains(&name) || name.strip_prefix("python3.").is_some_and(is_number)
}

fn is_on_default_path(folder: &Path) -> bool {
    env::split_paths(DEFAULT_PATH).any(|default| default == folder)
}
