//! How a command ended, and what it printed.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::Denial;
use crate::text::quoted;

/// A resource limit that a command reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// A process was killed because memory ran out.
    Memory,
    /// A new process or thread was refused.
    Processes,
    /// The sandbox's private folders are full.
    Disk,
}

impl Limit {
    /// The policy key that sets this limit.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Processes => "processes",
            Self::Disk => "disk",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exit {
    /// The exit status, or 128 + n after signal n.
    pub exit_code: i32,
    /// The signal that ended the process, if any did.
    pub signal: Option<i32>,
    /// The resource limit that the process reached, if any.
    pub limit: Option<Limit>,
    /// Whether the process was killed for running past its [timeout](crate::Command::timeout).
    #[serde(skip)]
    pub timed_out: bool,
}

impl Exit {
    /// The exit of a process that ended by itself.
    pub fn with_code(exit_code: u8) -> Self {
        Self { exit_code: exit_code.into(), signal: None, limit: None, timed_out: false }
    }

    /// The exit of a process that a signal ended.
    pub fn by_signal(signal: u8) -> Self {
        let signal = i32::from(signal);
        Self { exit_code: 128 + signal, signal: Some(signal), limit: None, timed_out: false }
    }
}

/// The part of a stream that was left out to stay within `max_output`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// The offset in the kept bytes at which the head ends and the tail begins.
    pub at: usize,
    /// How many bytes are missing there.
    pub bytes: u64,
}

impl Cut {
    #[doc(hidden)]
    pub fn new(at: usize, bytes: u64) -> Self {
        Self { at, bytes }
    }
}

/// The result of a command that was run to its end.
///
/// # Example
///
/// ```
/// # use cagekit_core::Output;
/// fn describe(output: &Output) -> String {
///     if output.success() {
///         output.stdout_text().into_owned()
///     } else if output.timed_out {
///         format!("timed out after {:?}", output.duration)
///     } else if let Some(limit) = output.limit {
///         format!("reached the {limit} limit")
///     } else {
///         format!("exit code {}: {}", output.exit_code, output.stderr_text())
///     }
/// }
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The exit status, or 128 + n after signal n.
    pub exit_code: i32,
    /// The signal that ended the command, if any did.
    pub signal: Option<i32>,
    /// Standard output, or its head and tail if it was cut.
    pub stdout: Vec<u8>,
    /// Standard error, or its head and tail if it was cut.
    pub stderr: Vec<u8>,
    /// Whether either stream was cut.
    pub truncated: bool,
    /// What is missing from `stdout`.
    pub stdout_cut: Option<Cut>,
    /// What is missing from `stderr`.
    pub stderr_cut: Option<Cut>,
    /// Whether the command was killed for running past its timeout.
    pub timed_out: bool,
    /// The resource limit that the command reached, if any.
    pub limit: Option<Limit>,
    /// The requests that the network policy refused while the command ran, up to 32. They may have
    /// come from another process in the sandbox.
    pub denials: Vec<Denial>,
    /// How long the command took.
    pub duration: Duration,
}

impl Output {
    /// Makes a result with no denials. Each stream is what was kept of it, and what was cut.
    #[doc(hidden)]
    pub fn new(
        exit: Exit,
        (stdout, stdout_cut): (Vec<u8>, Option<Cut>),
        (stderr, stderr_cut): (Vec<u8>, Option<Cut>),
        duration: Duration,
    ) -> Self {
        Self {
            exit_code: exit.exit_code,
            signal: exit.signal,
            stdout,
            stderr,
            truncated: stdout_cut.is_some() || stderr_cut.is_some(),
            stdout_cut,
            stderr_cut,
            timed_out: exit.timed_out,
            limit: exit.limit,
            denials: Vec::new(),
            duration,
        }
    }

    /// How the command ended.
    #[doc(hidden)]
    pub fn exit(&self) -> Exit {
        let Self { exit_code, signal, limit, timed_out, .. } = *self;
        Exit { exit_code, signal, limit, timed_out }
    }

    /// Whether the command exited with 0, in time and within the limits.
    pub fn success(&self) -> bool {
        self.exit_code == 0 && !self.timed_out && self.limit.is_none()
    }

    /// Standard output as text. Bytes that are not UTF-8 are replaced, and a cut is marked.
    pub fn stdout_text(&self) -> Cow<'_, str> {
        text_with_cut_marked(&self.stdout, self.stdout_cut)
    }

    /// Standard error as text. Bytes that are not UTF-8 are replaced, and a cut is marked.
    pub fn stderr_text(&self) -> Cow<'_, str> {
        text_with_cut_marked(&self.stderr, self.stderr_cut)
    }

    /// Summarises the result for a log: how the command ended, and the size of each stream without
    /// its content.
    pub fn summary(&self) -> serde_json::Value {
        let size = |kept: &[u8], cut: Option<Cut>| kept.len() as u64 + cut.map_or(0, |c| c.bytes);
        serde_json::json!({
            "exit_code": self.exit_code,
            "signal": self.signal,
            "timed_out": self.timed_out,
            "limit": self.limit,
            "stdout_bytes": size(&self.stdout, self.stdout_cut),
            "stderr_bytes": size(&self.stderr, self.stderr_cut),
        })
    }

    /// Says what went wrong, as the rest of a sentence that starts with "the command".
    pub(crate) fn describe_failure(&self) -> String {
        let mut message = if let Some(limit) = self.limit {
            format!("met the `{limit}` limit")
        } else if self.timed_out {
            "timed out".to_owned()
        } else {
            format!("exited with {}", self.exit_code)
        };
        if let Some(denial) = self.denials.first() {
            message += &format!(" ({denial})");
        }
        if let Some(last_line) = self.stderr_text().lines().rfind(|line| !line.trim().is_empty()) {
            message += &format!(": {}", quoted(last_line));
        }
        message
    }
}

/// Decodes `bytes` lossily, and puts a line at the cut that says how many bytes are missing.
pub(super) fn text_with_cut_marked(bytes: &[u8], cut: Option<Cut>) -> Cow<'_, str> {
    if let Some(cut) = cut
        && let Some((head, tail)) = bytes.split_at_checked(cut.at)
    {
        let head = String::from_utf8_lossy(head);
        let tail = String::from_utf8_lossy(tail);
        return format!("{head}\n[... {} bytes cut ...]\n{tail}", cut.bytes).into();
    }
    String::from_utf8_lossy(bytes)
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN_BYTES: usize = 2000;
        let shortened =
            |bytes: &[u8]| crate::text::shorten(&String::from_utf8_lossy(bytes), MAX_SHOWN_BYTES);
        f.debug_struct("Output")
            .field("exit_code", &self.exit_code)
            .field("stdout", &shortened(&self.stdout))
            .field("stderr", &shortened(&self.stderr))
            .field("truncated", &self.truncated)
            .field("timed_out", &self.timed_out)
            .field("limit", &self.limit)
            .field("denials", &self.denials)
            .finish_non_exhaustive()
    }
}
