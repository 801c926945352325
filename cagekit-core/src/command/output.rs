//! How a command ended, and what it printed.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::Denial;
use crate::text::quoted;

/// A limit that a command met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// A process was killed for want of memory.
    Memory,
    /// A new process or thread was refused.
    Processes,
    /// The private folders are full.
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
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// The limit that it met.
    pub limit: Option<Limit>,
    /// Whether it was killed for running past its [timeout](crate::Command::timeout).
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
    /// Where the kept head ends and the kept tail begins.
    pub at: usize,
    /// How many bytes are missing there.
    pub bytes: u64,
}

/// The result of a command that was run to its end.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The exit status, or 128 + n after signal n.
    pub exit_code: i32,
    /// The signal that ended it.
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
    /// Whether it was killed for running past its timeout.
    pub timed_out: bool,
    /// The limit that it met.
    pub limit: Option<Limit>,
    /// What the network policy refused while it ran, to it or to another process. At most 32.
    pub denials: Vec<Denial>,
    /// How long it took.
    pub duration: Duration,
}

impl Output {
    /// Whether it exited with 0, in time and within the limits.
    pub fn success(&self) -> bool {
        self.exit_code == 0 && !self.timed_out && self.limit.is_none()
    }

    /// Standard output as text. Bytes that are not UTF-8 are replaced, and a cut is marked.
    pub fn stdout_text(&self) -> Cow<'_, str> {
        as_text(&self.stdout, self.stdout_cut)
    }

    /// Standard error as text. Bytes that are not UTF-8 are replaced, and a cut is marked.
    pub fn stderr_text(&self) -> Cow<'_, str> {
        as_text(&self.stderr, self.stderr_cut)
    }

    /// The figures of the result without the output itself, for a log.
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

    /// What went wrong, to follow "the command".
    pub(crate) fn failure(&self) -> String {
        let what = match (self.timed_out, self.limit) {
            (_, Some(limit)) => format!("met the `{limit}` limit"),
            (true, None) => "timed out".to_owned(),
            (false, None) => format!("exited with {}", self.exit_code),
        };
        let what =
            self.denials.iter().take(1).fold(what, |what, denial| format!("{what} ({denial})"));
        match self.stderr_text().lines().rfind(|line| !line.trim().is_empty()) {
            Some(last_words) => format!("{what}: {}", quoted(last_words)),
            None => what,
        }
    }
}

pub(crate) fn as_text(bytes: &[u8], cut: Option<Cut>) -> Cow<'_, str> {
    match cut.and_then(|cut| Some((bytes.split_at_checked(cut.at)?, cut.bytes))) {
        None => String::from_utf8_lossy(bytes),
        Some(((head, tail), missing)) => {
            let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
            format!("{head}\n[... {missing} bytes cut ...]\n{tail}").into()
        }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 2000;
        let shown = |bytes: &[u8]| crate::text::shorten(&String::from_utf8_lossy(bytes), SHOWN);
        f.debug_struct("Output")
            .field("exit_code", &self.exit_code)
            .field("stdout", &shown(&self.stdout))
            .field("stderr", &shown(&self.stderr))
            .field("truncated", &self.truncated)
            .field("timed_out", &self.timed_out)
            .field("limit", &self.limit)
            .field("denials", &self.denials)
            .finish_non_exhaustive()
    }
}
