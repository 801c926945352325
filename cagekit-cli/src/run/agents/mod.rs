//! What `run` and `shell` know about the coding agents that have a built-in profile.
//!
//! The profile holds the agent's policy. This module adds the two things that a policy cannot say.
//! `words` decides whether the words after `--` are for the agent or name another program.
//! `onboarding` answers the questions that the agent would ask at its first start, in the files
//! that `agent_home` reads and writes.

mod agent_home;
mod onboarding;
mod words;

use std::path::Path;

pub(super) use onboarding::skip_onboarding;
pub(super) use words::{agent_argv, prefer_program_in_sandbox};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Agent {
    ClaudeCode,
    Codex,
    GeminiCli,
    Opencode,
}

impl Agent {
    /// Recognises an agent by the name of its program, which may be given as a path.
    fn from_program(program: &str) -> Option<Self> {
        match Path::new(program).file_name()?.to_str()? {
            "claude" => Some(Self::ClaudeCode),
            "codex" => Some(Self::Codex),
            "gemini" => Some(Self::GeminiCli),
            "opencode" => Some(Self::Opencode),
            _ => None,
        }
    }
}
