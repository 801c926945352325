//! The `landlock_mode` key.

use std::str::FromStr;

use crate::policy::parse::document::{Node, ParseError};
use crate::policy::parse::from_node::{self, FromNode};
use crate::{Error, Result};

/// Whether the Landlock backend uses namespaces.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LandlockMode {
    /// Uses namespaces if the host allows them, and bare mode otherwise.
    #[default]
    Auto,
    /// Uses namespaces, and fails to start if the host refuses them.
    Namespaced,
    /// Uses no namespaces. A broker process checks the system calls that Landlock does not cover.
    Bare,
}

impl FromStr for LandlockMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = |mode| match mode {
            Self::Auto => "auto",
            Self::Namespaced => "namespaced",
            Self::Bare => "bare",
        };
        from_node::find_by_name(
            text,
            "Landlock mode",
            &[Self::Auto, Self::Namespaced, Self::Bare],
            name,
        )
    }
}

impl FromNode for LandlockMode {
    fn from_node(node: Node, key: &str) -> Result<Self, ParseError> {
        from_node::parse_scalar(&node, key, "`auto`, `namespaced` or `bare`", str::parse)
    }
}
