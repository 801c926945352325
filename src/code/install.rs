//! The commands that install packages.

use std::fmt;
use std::str::FromStr;

use cagekit_core::text::quoted;
use cagekit_core::{Error, Program, Result};
use serde::{Deserialize, Serialize};

const MOST_PACKAGES: usize = 256;

/// A package manager that [`install`](crate::SandboxHandle::install) runs.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[non_exhaustive]
pub enum Manager {
    /// It installs into the home folder, or into a writable virtual environment that is in use.
    #[default]
    Pip,
    /// It installs into the workspace's `node_modules`.
    Npm,
}

impl Manager {
    /// No shell sees the names, and none can pass for an option.
    pub(crate) fn program(self, packages: &[String]) -> Result<Program> {
        let is_odd = |name: &&String| {
            name.trim().is_empty()
                || name.trim_start().starts_with('-')
                || name.contains(char::is_control)
        };
        if let Some(name) = packages.iter().find(is_odd) {
            let cure = "give each package by itself, with its version if you like, and no options";
            return Err(Error::invalid_argument(
                format!("{} is not a package", quoted(name)),
                cure,
            ));
        }
        if !(1..=MOST_PACKAGES).contains(&packages.len()) {
            let cause = format!("there are {} packages", packages.len());
            return Err(Error::invalid_argument(cause, format!("name 1 to {MOST_PACKAGES}")));
        }
        let command: &[&str] = match self {
            Self::Pip => &["python3", "-c", include_str!("pip.py")],
            Self::Npm => &[
                "npm",
                "install",
                "--no-audit",
                "--no-fund",
                "--no-update-notifier",
                "--prefix=.",
                "--",
            ],
        };
        Ok(Program::Argv(
            command.iter().map(|&word| word.to_owned()).chain(packages.iter().cloned()).collect(),
        ))
    }
}

impl FromStr for Manager {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        super::by_name(text, "package manager", ["pip", "npm"])
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
