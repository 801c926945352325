//! The caller's files and programs, as far as no sandbox could have written them.

use std::env;
use std::path::{Path, PathBuf};

use cagekit_core::host::{WritableGrants, path_in_variable};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result};

use super::{AskingBackends, Client};

const SETTINGS_FILE: &str = "its settings file";

/// The host, as one client's preset may use it.
pub(super) struct Host<'a> {
    pub(super) client: Client,
    pub(super) policy: &'a ResolvedPolicy,
    pub(super) backends: &'a AskingBackends,
    writable: WritableGrants,
    /// The real path of each settings file that was read.
    pub(super) files_read: Vec<PathBuf>,
}

impl<'a> Host<'a> {
    pub(super) fn new(
        client: Client,
        policy: &'a ResolvedPolicy,
        backends: &'a AskingBackends,
    ) -> Self {
        let writable = policy.writable_grants().and_earlier();
        Self { client, policy, backends, writable, files_read: Vec::new() }
    }

    /// A settings file, unless there is none. One that a sandbox could have written is an error:
    /// going on without it would send the sandbox to another index than the caller's own.
    pub(super) fn read(&mut self, path: &Path) -> Result<Option<String>> {
        let bytes = self.writable.read_trusted(SETTINGS_FILE, path).map_err(|it| self.blame(it))?;
        let Some(bytes) = bytes else { return Ok(None) };
        self.files_read.push(self.real_path(path)?);
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Fails if a sandbox could have written a file, and its text `matters`.
    pub(super) fn refuse_if_planted(&self, path: &Path, matters: fn(&str) -> bool) -> Result<()> {
        let bytes = self.writable.read(SETTINGS_FILE, path)?.unwrap_or_default();
        if matters(&String::from_utf8_lossy(&bytes)) {
            self.writable.follow_trusted(SETTINGS_FILE, path).map_err(|it| self.blame(it))?;
        }
        Ok(())
    }

    /// The first program of this name on the caller's `PATH` that no sandbox could have written.
    pub(super) fn program(&self, name: &str) -> Result<Option<PathBuf>> {
        Ok(self.policy.trusted_programs(name)?.into_iter().next())
    }

    pub(super) fn real_path(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.writable.follow(SETTINGS_FILE, path)?.real)
    }

    pub(super) fn cannot_follow(&self, why: &str) -> Error {
        self.client.cannot_follow(why)
    }

    fn blame(&self, error: Error) -> Error {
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

/// The path that a variable gives, or else this one in the home folder.
pub(super) fn path_from(variable: &str, in_home: &str) -> Option<PathBuf> {
    path_in_variable(variable).or_else(|| in_home_folder(in_home))
}

pub(super) fn in_home_folder(path: &str) -> Option<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute()).map(|home| home.join(path))
}

/// The folder above the `bin` that holds a program.
pub(super) fn prefix_of(program: &Path) -> Option<&Path> {
    program.parent()?.parent()
}
