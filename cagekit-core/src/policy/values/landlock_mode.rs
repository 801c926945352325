//! The `landlock_mode` key.

use std::str::FromStr;

use crate::policy::parse::document::{Node, Problem};
use crate::policy::parse::from_node::{self, FromNode};
use crate::{Error, Result};

/// How the Landlock backend builds its boundary.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LandlockMode {
    /// With namespaces, and bare if the host refuses them.
    #[default]
    Auto,
    /// With namespaces, or not at all.
    Namespaced,
    /// With no namespaces, and a broker for what Landlock does not cover.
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
        from_node::by_name(text, "Landlock mode", &[Self::Auto, Self::Namespaced, Self::Bare], name)
    }
}

impl FromNode for LandlockMode {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        from_node::parsed(&node, key, "`auto`, `namespaced` or `bare`", str::parse)
    }
}
