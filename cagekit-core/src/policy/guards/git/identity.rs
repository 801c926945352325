//! Picks the caller's git settings that a sandbox gets: their name and address, and the preferences
//! that change what git does.
//!
//! The settings are chosen by an allowlist, so no credential, helper, signing key, URL rewrite or
//! program is among them.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::conditions::{Applies, Project};
use super::config::{self, Setting};
use super::{MAX_INCLUDED_FILES, caller, is_include};
use crate::host::WritableGrants;
use crate::text::shown;
use crate::{Error, Result};

/// What error messages call the paths that are looked at here.
const PATH_LABEL: &str = "your git settings";
/// Git refuses includes that are nested more deeply.
const MAX_INCLUDE_DEPTH: usize = 10;

const COPIED_SETTINGS: &[&str] = &[
    "apply.whitespace",
    "author.email",
    "author.name",
    "branch.autosetupmerge",
    "branch.autosetuprebase",
    "branch.sort",
    "checkout.defaultremote",
    "clone.defaultremotename",
    "commit.cleanup",
    "commit.verbose",
    "committer.email",
    "committer.name",
    "core.abbrev",
    "core.autocrlf",
    "core.commentchar",
    "core.eol",
    "core.quotepath",
    "core.safecrlf",
    "core.whitespace",
    "diff.algorithm",
    "diff.mnemonicprefix",
    "diff.noprefix",
    "diff.renames",
    "fetch.prune",
    "fetch.prunetags",
    "format.signoff",
    "init.defaultbranch",
    "init.defaultobjectformat",
    "log.date",
    "merge.autostash",
    "merge.conflictstyle",
    "merge.ff",
    "merge.log",
    "merge.renames",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "push.default",
    "push.followtags",
    "rebase.autosquash",
    "rebase.autostash",
    "rebase.updaterefs",
    "rerere.autoupdate",
    "rerere.enabled",
    "status.showuntrackedfiles",
    "submodule.recurse",
    "tag.sort",
    "user.email",
    "user.name",
    "user.useconfigonly",
];

/// The variables that override `user.name` and `user.email`, each with the setting that does the
/// same.
const OVERRIDING_VARIABLES: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "author.name"),
    ("GIT_AUTHOR_EMAIL", "author.email"),
    ("GIT_COMMITTER_NAME", "committer.name"),
    ("GIT_COMMITTER_EMAIL", "committer.email"),
];

/// The caller's git settings that a sandbox gets.
#[derive(Debug, Clone, Default)]
#[doc(hidden)]
pub struct GitIdentity {
    /// The settings, as the text of a config file.
    pub config: Vec<u8>,
    /// The files that `config` includes, by name. They must lie in the same folder as it.
    pub included: BTreeMap<String, Vec<u8>>,
    /// The content of the caller's global ignore file.
    pub ignore: Vec<u8>,
    /// The content of the caller's global attributes file.
    pub attributes: Vec<u8>,
}

impl GitIdentity {
    /// Reads the settings that the caller's git would use in the host's `workspace`, which lies at
    /// `workdir` in the sandbox.
    pub(in crate::policy) fn read(
        workspace: Option<&Path>,
        workdir: &str,
        writable: &WritableGrants,
    ) -> Result<Self> {
        let writable = &writable.and_earlier().for_one_search();
        let mut reader = Reader {
            writable,
            project: workspace.map(|source| Project::new(source, Path::new(workdir), writable)),
            included: BTreeMap::new(),
            file_count: 0,
            ignore_file: caller::xdg_file("ignore"),
            attributes_file: caller::xdg_file("attributes"),
        };

        let mut settings = Vec::new();
        settings.extend(setting_in_variable("EMAIL", "user.email"));
        let top = Origin { depth: 0, may_name_files: true };
        for file in caller::files_in_effect() {
            settings.extend(reader.read_file(&file, top)?);
        }
        settings.extend(reader.select(caller::settings_in_variables(), Path::new("/"), top)?);
        for (variable, name) in OVERRIDING_VARIABLES {
            settings.extend(setting_in_variable(variable, name));
        }

        Ok(Self {
            config: config::write(&settings),
            ignore: read_if_trusted(reader.ignore_file.as_deref(), writable)?,
            attributes: read_if_trusted(reader.attributes_file.as_deref(), writable)?,
            included: reader.included,
        })
    }
}

/// How a setting was reached.
#[derive(Clone, Copy)]
struct Origin {
    /// How many includes led to it.
    depth: usize,
    /// Whether it may choose the ignore file and the attributes file, whose whole content the sandbox
    /// gets. It may not if a sandbox could have written it, or if it applies only sometimes.
    may_name_files: bool,
}

/// Reads the caller's config files, and follows their includes.
struct Reader<'a> {
    writable: &'a WritableGrants,
    project: Option<Project<'a>>,
    included: BTreeMap<String, Vec<u8>>,
    file_count: usize,
    ignore_file: Option<PathBuf>,
    attributes_file: Option<PathBuf>,
}

impl Reader<'_> {
    /// Returns the settings to copy from a file and from those that it includes.
    fn read_file(&mut self, file: &Path, mut origin: Origin) -> Result<Vec<Setting>> {
        let Some(found) = self.writable.find_via_any_symlinks(PATH_LABEL, file)? else {
            return Ok(Vec::new());
        };
        self.file_count += 1;
        if origin.depth > MAX_INCLUDE_DEPTH || self.file_count > MAX_INCLUDED_FILES {
            let cause = format!(
                "your git config includes more than {MAX_INCLUDED_FILES} files, or nests them \
                 more than {MAX_INCLUDE_DEPTH} deep, at {}",
                shown(file)
            );
            return Err(Error::config(cause, "include fewer, or set `git_identity` to false"));
        }
        origin.may_name_files &= self.writable.trusts(&found);
        let text = self.writable.read(PATH_LABEL, file)?.unwrap_or_default();
        self.select(config::parse(&text), file, origin)
    }

    /// Keeps those settings of `file` that are to be copied, and puts included ones in their place.
    fn select(&mut self, all: Vec<Setting>, file: &Path, origin: Origin) -> Result<Vec<Setting>> {
        let mut selected = Vec::new();
        for setting in all {
            if is_include(&setting) {
                selected.extend(self.include(&setting, file, origin)?);
            } else if is_copied(&setting) {
                selected.push(setting);
            } else if setting.name == "core.excludesfile" && origin.may_name_files {
                self.ignore_file = Some(caller::expand(setting.value_as_path(), self.writable)?);
            } else if setting.name == "core.attributesfile" && origin.may_name_files {
                self.attributes_file =
                    Some(caller::expand(setting.value_as_path(), self.writable)?);
            }
        }
        Ok(selected)
    }

    /// Returns the settings that stand for one include of `file`.
    fn include(&mut self, include: &Setting, file: &Path, origin: Origin) -> Result<Vec<Setting>> {
        let applies = match (&include.subsection, &self.project) {
            (None, _) if include.name == "include.path" => Applies::Yes,
            (Some(condition), Some(project)) if include.name == "includeif.path" => {
                project.evaluate(&String::from_utf8_lossy(condition), file)?
            }
            _ => Applies::No,
        };
        let named = caller::expand(include.value_as_path(), self.writable)?;
        let path = file.parent().unwrap_or(file).join(named);
        let origin = Origin { depth: origin.depth + 1, ..origin };

        match applies {
            Applies::No => Ok(Vec::new()),
            Applies::Yes => self.read_file(&path, origin),
            Applies::If(conditions) => {
                let settings = self.read_file(&path, Origin { may_name_files: false, ..origin })?;
                if settings.is_empty() {
                    return Ok(Vec::new());
                }
                let name = format!("git-caller-{}.config", self.included.len());
                let mut includes = Vec::new();
                for condition in conditions {
                    let condition = Some(condition.as_bytes());
                    includes.push(Setting::new("includeif.path", condition, name.as_str()));
                }
                self.included.insert(name, config::write(&settings));
                Ok(includes)
            }
        }
    }
}

fn is_copied(setting: &Setting) -> bool {
    if setting.subsection.is_some() {
        return false;
    }
    if setting.section() == "alias" {
        // An alias that starts with `!` is a program, and one that starts with `-c` can set
        // anything. A URL in one may hold a token.
        let starts_with_command = setting.value.first().is_some_and(u8::is_ascii_alphabetic);
        let value = String::from_utf8_lossy(&setting.value);
        return starts_with_command && !value.contains("://") && !value.contains(" -c");
    }
    COPIED_SETTINGS.contains(&setting.name.as_str())
}

fn setting_in_variable(variable: &str, name: &str) -> Option<Setting> {
    let value = env::var_os(variable).filter(|value| !value.is_empty())?;
    Some(Setting::new(name, None, value.into_vec()))
}

/// Reads a file whose content the sandbox gets. One that a sandbox could have redirected counts as
/// empty, because it might now be a symlink to a private key.
fn read_if_trusted(file: Option<&Path>, writable: &WritableGrants) -> Result<Vec<u8>> {
    if let Some(file) = file.filter(|file| file.is_absolute())
        && let Some(found) = writable.find_via_any_symlinks(PATH_LABEL, file)?
        && writable.trusts(&found)
    {
        return Ok(writable.read(PATH_LABEL, &found.real)?.unwrap_or_default());
    }
    Ok(Vec::new())
}
