//! News of a slow start.

use std::sync::Arc;

/// Receives [`Progress`]. It must not block.
pub type ProgressListener = Arc<dyn Fn(&Progress) + Send + Sync>;

/// One step in getting an image ready. The text comes from a daemon or a script.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub phase: Phase,
    /// A layer's state, or a line of the script's output.
    pub message: String,
    /// The layer that this is about, in a pull.
    pub layer: Option<String>,
    /// How many of the layer's bytes are done, and how many there are.
    pub bytes: Option<(u64, u64)>,
}

/// What a slow start is busy with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Downloading an image.
    Pull,
    /// Running `build_script`.
    Build,
    /// Unpacking an image to a folder.
    Unpack,
}

impl Progress {
    /// A step with no layer and no size.
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, message: message.into(), layer: None, bytes: None }
    }
}
