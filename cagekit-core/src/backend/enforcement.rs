//! The report of which protections were really applied to a sandbox.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One thing that a sandbox confines or limits.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Protection {
    /// Host files outside the grants cannot be read or changed.
    Filesystem,
    /// No connection leaves the sandbox unless the policy allows it.
    Network,
    /// Only the system calls on the allowlist reach the kernel.
    Syscalls,
    /// Other processes cannot be seen, signalled or traced.
    ProcessIsolation,
    /// The `memory` limit.
    Memory,
    /// The `cpus` limit.
    Cpus,
    /// The `processes` limit.
    Processes,
    /// The `disk` limit.
    Disk,
}

impl Protection {
    /// Every protection, in the order of a report.
    pub const ALL: &[Self] = &[
        Self::Filesystem,
        Self::Network,
        Self::Syscalls,
        Self::ProcessIsolation,
        Self::Memory,
        Self::Cpus,
        Self::Processes,
        Self::Disk,
    ];

    /// The name used in policies and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Filesystem => "filesystem",
            Self::Network => "network",
            Self::Syscalls => "syscalls",
            Self::ProcessIsolation => "process_isolation",
            Self::Memory => "memory",
            Self::Cpus => "cpus",
            Self::Processes => "processes",
            Self::Disk => "disk",
        }
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How well a protection holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// The protection holds against hostile code.
    Enforced,
    /// The protection holds against accidents. Hostile code may get past it.
    Approximate,
    /// The protection was not applied.
    Absent,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Enforced => "enforced",
            Self::Approximate => "approximate",
            Self::Absent => "absent",
        })
    }
}

/// The state of one protection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// How well the protection holds.
    pub level: Level,
    /// The mechanism that provides the protection, or the reason that there is none.
    pub detail: String,
}

impl Status {
    /// A protection that holds against hostile code.
    pub fn enforced(detail: impl Into<String>) -> Self {
        Self { level: Level::Enforced, detail: detail.into() }
    }

    /// A protection that holds against accidents.
    pub fn approximate(detail: impl Into<String>) -> Self {
        Self { level: Level::Approximate, detail: detail.into() }
    }

    /// A protection that was not applied.
    pub fn absent(detail: impl Into<String>) -> Self {
        Self { level: Level::Absent, detail: detail.into() }
    }
}

/// The state of every protection of one sandbox. It prints as a table.
///
/// A new report claims nothing: each protection is absent until the backend says otherwise.
///
/// # Example
///
/// ```
/// # use cagekit_core::{Enforcement, Level, Protection, Status};
/// let report = Enforcement::default().with(Protection::Memory, Status::enforced("cgroup v2"));
///
/// assert_eq!(report.get(Protection::Memory).level, Level::Enforced);
/// assert_eq!(report.get(Protection::Network).level, Level::Absent);
/// println!("{report}");
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Enforcement(BTreeMap<Protection, Status>);

/// The status of a protection that is missing from a deserialised report.
static UNREPORTED: Status = Status { level: Level::Absent, detail: String::new() };

impl Default for Enforcement {
    fn default() -> Self {
        let absent = |&protection| (protection, Status::absent("this backend does not apply it"));
        Self(Protection::ALL.iter().map(absent).collect())
    }
}

impl Enforcement {
    /// Records the state of one protection.
    #[must_use]
    pub fn with(mut self, protection: Protection, status: Status) -> Self {
        self.0.insert(protection, status);
        self
    }

    /// The state of one protection.
    pub fn get(&self, protection: Protection) -> &Status {
        self.0.get(&protection).unwrap_or(&UNREPORTED)
    }

    /// Every protection with its state.
    pub fn iter(&self) -> impl Iterator<Item = (Protection, &Status)> {
        self.0.iter().map(|(protection, status)| (*protection, status))
    }
}

impl fmt::Display for Enforcement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (protection, status) in self.iter() {
            writeln!(f, "{protection:<17}  {:<11}  {}", status.level, status.detail)?;
        }
        Ok(())
    }
}
