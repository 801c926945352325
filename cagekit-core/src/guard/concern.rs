//! What the escape heuristics report.

use serde::Serialize;

/// A sign that a command reaches for the outside of its sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Concern {
    /// The heuristic's stable name, such as `cloud_metadata`.
    pub name: &'static str,
    /// How sure and how grave the sign is.
    pub severity: Severity,
}

/// How sure and how grave a [`Concern`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// Looking around.
    Low,
    /// A step that an escape needs, and honest work seldom does.
    Medium,
    /// Likely an attempt.
    High,
    /// Plainly an attempt. The command is refused.
    Critical,
}
