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

use crate::output;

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

    fn npm_package(self) -> &'static str {
        match self {
            Self::ClaudeCode => "@anthropic-ai/claude-code",
            Self::Codex => "@openai/codex",
            Self::GeminiCli => "@google/gemini-cli",
            Self::Opencode => "opencode-ai",
        }
    }
}

/// Says how to install the program `name`, if it is an agent that the host does not have.
pub(super) fn suggest_installing(name: &str) {
    if let Some(agent) = Agent::from_program(name)
        && !words::is_program_on_host(name)
    {
        output::note(format!(
            "`{name}` is not on your PATH; install it on the host, as with `npm install -g {}`",
            agent.npm_package()
        ));
    }
}
