//! The commands that install packages.

use std::fmt;
use std::str::FromStr;

use cagekit_core::text::quoted;
use cagekit_core::{Error, Program, Result};
use serde::{Deserialize, Serialize};

use super::variant::parse_variant;

const MAX_PACKAGES: usize = 256;

/// Runs pip on its arguments.
pub(super) const PIP_SCRIPT: &str = include_str!("python/cagekit_pip.py");

/// A package manager that [`install`](crate::SandboxHandle::install) runs.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[non_exhaustive]
pub enum Manager {
    /// It installs into the home folder, or into a writable virtual environment that is in use. For
    /// root it installs into the system.
    #[default]
    Pip,
    /// It installs into the workspace's `node_modules`.
    Npm,
}

impl Manager {
    /// Returns the command that installs the packages. It is an argument vector, so no shell sees
    /// the names, and a name that could pass for an option is refused.
    pub(crate) fn install_command(self, packages: &[String]) -> Result<Program> {
        if let Some(name) = packages.iter().find(|name| !is_package_name(name)) {
            let cause = format!("{} is not a package", quoted(name));
            let cure = "give each package by itself, with its version if you like, and no options";
            return Err(Error::invalid_argument(cause, cure));
        }
        if !(1..=MAX_PACKAGES).contains(&packages.len()) {
            let cause = format!("there are {} packages", packages.len());
            return Err(Error::invalid_argument(cause, format!("name 1 to {MAX_PACKAGES}")));
        }

        let command: &[&str] = match self {
            Self::Pip => &["python3", "-c", PIP_SCRIPT, "install", "--"],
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
        let mut argv: Vec<String> = command.iter().map(ToString::to_string).collect();
        argv.extend_from_slice(packages);
        Ok(Program::Argv(argv))
    }
}

fn is_package_name(name: &str) -> bool {
    let trimmed = name.trim();
    !trimmed.is_empty() && !trimmed.starts_with('-') && !name.contains(char::is_control)
}

impl FromStr for Manager {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_variant(text, "package manager", &["pip", "npm"])
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
