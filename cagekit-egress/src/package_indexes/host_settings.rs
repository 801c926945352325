//! Finds the caller's settings files and programs, refusing any that a sandbox could have written.

use std::env;
use std::path::{Path, PathBuf};

use cagekit_core::host::{WritableGrants, path_in_variable};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result};

use super::{ClientQueryBackends, PackageClient};

/// How error messages refer to a client's settings file.
const SETTINGS_FILE: &str = "its settings file";

/// Access to the host's files and programs, on behalf of one client's preset.
pub(super) struct HostSettings<'a> {
    pub(super) client: PackageClient,
    pub(super) policy: &'a ResolvedPolicy,
    pub(super) backends: &'a ClientQueryBackends,
    writable: WritableGrants,
    /// The real path of each settings file that was read.
    pub(super) files_read: Vec<PathBuf>,
}

impl<'a> HostSettings<'a> {
    pub(super) fn new(
        client: PackageClient,
        policy: &'a ResolvedPolicy,
        backends: &'a ClientQueryBackends,
    ) -> Self {
        let writable = policy.writable_grants().and_earlier();
        Self { client, policy, backends, writable, files_read: Vec::new() }
    }

    /// Reads a settings file, or returns `None` if it does not exist.
    ///
    /// A file that a sandbox could have written is an error. Skipping it would send the sandbox to
    /// a different index from the caller's own.
    pub(super) fn read(&mut self, path: &Path) -> Result<Option<String>> {
        let bytes = self
            .writable
            .read_trusted(SETTINGS_FILE, path)
            .map_err(|error| self.with_preset_context(error))?;
        let Some(bytes) = bytes else { return Ok(None) };
        self.files_read.push(self.real_path(path)?);
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Fails if `is_relevant` returns true for the file's text and a sandbox could have written it.
    pub(super) fn refuse_if_untrusted(
        &self,
        path: &Path,
        is_relevant: fn(&str) -> bool,
    ) -> Result<()> {
        let bytes = self.writable.read(SETTINGS_FILE, path)?.unwrap_or_default();
        if is_relevant(&String::from_utf8_lossy(&bytes)) {
            self.writable
                .follow_trusted(SETTINGS_FILE, path)
                .map_err(|error| self.with_preset_context(error))?;
        }
        Ok(())
    }

    /// The first program of this name on the caller's `PATH` that no sandbox could have written.
    pub(super) fn program(&self, name: &str) -> Result<Option<PathBuf>> {
        Ok(self.policy.trusted_programs(name)?.into_iter().next())
    }

    pub(super) fn real_path(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.writable.follow_unless_planted(SETTINGS_FILE, path)?.real)
    }

    pub(super) fn preset_error(&self, reason: &str) -> Error {
        self.client.preset_error(reason)
    }

    /// Rewords a configuration error so that it names this client's preset.
    fn with_preset_context(&self, error: Error) -> Error {
        match error {
            Error::Config { cause, cure, .. } => Error::config(
                format!(
                    "the preset `{}` follows the host's own client, but {cause}",
                    self.client.preset()
                ),
                format!("{cure}, or list the hosts by name in `network` instead"),
            ),
            other => other,
        }
    }
}

/// The value of an environment variable, unless it is empty.
pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Replaces each `${NAME}` with what `lookup` returns for the name, or else with nothing.
pub(super) fn expand_references(mut text: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded.extend([before, &lookup(name).unwrap_or_default()]);
        text = after;
    }
    expanded + text
}

/// The path in an environment variable, or else the path `in_home` below the home folder.
pub(super) fn path_from(variable: &str, in_home: &str) -> Option<PathBuf> {
    path_in_variable(variable).or_else(|| in_home_folder(in_home))
}

pub(super) fn in_home_folder(path: &str) -> Option<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(path))
}

/// A program's installation prefix: the folder above the `bin` that holds it.
pub(super) fn prefix_of(program: &Path) -> Option<&Path> {
    program.parent()?.parent()
}
