//! The events that a record can describe. The names of the variants and fields here are part of the
//! stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Something that happened to a sandbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The sandbox was created.
    #[non_exhaustive]
    Created {
        /// The backend's name.
        backend: String,
        /// The resolved policy.
        policy: Value,
        /// How far each protection is enforced.
        enforcement: Value,
    },

    /// A call was requested. This is recorded before the call runs.
    #[non_exhaustive]
    Call {
        /// The tool's name.
        tool: String,
        /// The call's arguments.
        arguments: Value,
        /// Whether the call may run.
        #[serde(flatten)]
        decision: Decision,
        /// The `seq` of the tool call that made this call, if a tool made it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<u64>,
    },

    /// A call ended.
    #[non_exhaustive]
    Outcome {
        /// The `seq` of the call's own record.
        call: u64,
        /// The tool's name.
        tool: String,
        /// How long the call took, stored in whole microseconds.
        #[serde(rename = "duration_us", with = "microseconds")]
        duration: Duration,
        /// A summary of the call's result.
        result: Value,
    },

    /// The sandbox was closed.
    #[non_exhaustive]
    Closed {
        /// Why the sandbox was closed.
        reason: String,
    },

    /// An event that a later release added. [`Record::as_json`](super::Record::as_json) still has
    /// all its fields.
    #[serde(other)]
    #[non_exhaustive]
    Unknown,
}

/// Whether a call may run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// The call may run.
    Allowed,

    /// The call may not run, and nothing ran.
    Denied {
        /// The rule, or the approver's reason.
        reason: String,
    },

    /// A decision that a later release added.
    #[serde(other)]
    #[non_exhaustive]
    Unknown,
}

impl Event {
    /// Makes an [`Event::Created`].
    pub fn created(backend: String, policy: Value, enforcement: Value) -> Self {
        Self::Created { backend, policy, enforcement }
    }

    /// Makes an [`Event::Call`].
    pub fn call(tool: String, arguments: Value, decision: Decision, parent: Option<u64>) -> Self {
        Self::Call { tool, arguments, decision, parent }
    }

    /// Makes an [`Event::Outcome`].
    pub fn outcome(call: u64, tool: String, duration: Duration, result: Value) -> Self {
        Self::Outcome { call, tool, duration, result }
    }

    /// Makes an [`Event::Closed`].
    pub fn closed(reason: String) -> Self {
        Self::Closed { reason }
    }

    /// The value of the stored member `event`.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Created { .. } => "created",
            Self::Call { .. } => "call",
            Self::Outcome { .. } => "outcome",
            Self::Closed { .. } => "closed",
            Self::Unknown => "unknown",
        }
    }

    /// Whether any JSON value in the event is nested more than `levels` deep.
    pub(super) fn nests_deeper_than(&self, levels: usize) -> bool {
        match self {
            Self::Created { policy, enforcement, .. } => {
                deeper_than(policy, levels) || deeper_than(enforcement, levels)
            }
            Self::Call { arguments, .. } => deeper_than(arguments, levels),
            Self::Outcome { result, .. } => deeper_than(result, levels),
            Self::Closed { .. } | Self::Unknown => false,
        }
    }
}

/// Whether `value` is nested more than `levels` deep. The recursion stops at that depth, so a deep
/// value cannot overflow the stack.
fn deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => {
            levels == 0 || items.iter().any(|item| deeper_than(item, levels - 1))
        }
        Value::Object(map) => levels == 0 || map.values().any(|item| deeper_than(item, levels - 1)),
        _ => false,
    }
}

/// Stores a `Duration` as a whole number of microseconds.
mod microseconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(
        duration: &Duration,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_micros)
    }
}
