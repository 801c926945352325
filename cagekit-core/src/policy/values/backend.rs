//! The `backend` key.

use std::fmt;
use std::str::FromStr;

use crate::policy::parse::document::{Node, Problem};
use crate::policy::parse::from_node::{self, FromNode};
use crate::{Error, Result};

/// What isolates a sandbox.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BackendKind {
    /// Landlock on Linux, and Docker elsewhere. It never falls back to another.
    #[default]
    Auto,
    /// The host's own kernel, with Landlock and seccomp.
    Landlock,
    /// A Docker container.
    Docker,
    /// gVisor's kernel in user space.
    Gvisor,
}

impl BackendKind {
    const ALL: &[Self] = &[Self::Auto, Self::Landlock, Self::Docker, Self::Gvisor];

    /// The name used in policies.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Landlock => "landlock",
            Self::Docker => "docker",
            Self::Gvisor => "gvisor",
        }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        from_node::by_name(text, "backend", Self::ALL, Self::name)
    }
}

impl FromNode for BackendKind {
    fn from_node(node: Node, key: &str) -> Result<Self, Problem> {
        from_node::parsed(&node, key, "the name of a backend", str::parse)
    }
}
