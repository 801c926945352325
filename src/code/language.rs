//! The languages that a cell may be in.

use std::fmt;
use std::str::FromStr;

use cagekit_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::variant::parse_variant;

/// A language that [`run_code`](crate::SandboxHandle::run_code) runs.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
#[non_exhaustive]
pub enum Language {
    /// With `python3`.
    #[default]
    Python,
    /// JavaScript, with `node`.
    #[serde(alias = "javascript", alias = "js")]
    Node,
    /// With `bash`.
    Bash,
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_variant(text, "language", &["python", "node", "bash"])
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
