//! What the escape heuristics report.

use serde::Serialize;

/// A sign that a command is trying to reach outside its sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Concern {
    /// The heuristic's stable name, such as `cloud_metadata`.
    pub name: &'static str,
    /// How certain and how serious the sign is.
    pub severity: Severity,
}

/// How certain and how serious a [`Concern`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The command only gathers information.
    Low,
    /// The command takes a step that an escape needs, and that ordinary work seldom does.
    Medium,
    /// The command is likely an attempt to escape.
    High,
    /// The command is plainly an attempt to escape, and is refused.
    Critical,
}
