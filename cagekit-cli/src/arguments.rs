//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use cagekit::policy::Span;
use clap::{Args, Parser, Subcommand};

use crate::options::Options;
use crate::{audit, doctor, mcp, prune, validate};

const EXAMPLES: &str = "\
Examples:
  cagekit run -- make test                    this folder, no network, nothing else of yours
  cagekit run -n pypi -- python3 setup.py     with your package index
  cagekit run --profile claude-code           a whole agent, which never sees its API key
  cagekit init && cagekit shell               write cagekit.toml, and look around inside
  cagekit mcp                                 serve the tools to an MCP client
  cagekit serve --port 8700                   serve sandboxes over HTTP

A flag wins over its CAGEKIT_* variable, that over the policy file, and that over its profile.
The exit code is the command's own, or 125 if cagekit failed.";

/// Runs programs and AI agents in a sandbox.
#[derive(Parser)]
#[command(name = "cagekit", version, after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a command, with the current folder as its workspace
    #[command(after_help = EXAMPLES)]
    Run {
        #[command(flatten)]
        session: Session,
        /// The program and its arguments [default: the policy's `command` and `args`]
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Open a shell, with the current folder as its workspace
    Shell {
        #[command(flatten)]
        session: Session,
    },
    /// Write ./cagekit.toml, and trust it
    Init {
        /// Start from a built-in profile, such as coding-agent, claude-code or codex
        #[arg(long)]
        profile: Option<String>,
    },
    /// Check a policy file, and list every error in it
    Validate(validate::Validate),
    /// Let `run` and `shell` use ./cagekit.toml as it is now
    Trust {
        /// Take that back
        #[arg(long)]
        forget: bool,
    },
    /// Start each backend, and say what it enforces or how to make it work
    Doctor(doctor::Doctor),
    /// Read and verify an audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Remove what killed processes left, and cached images that are not in use
    Prune(prune::Prune),
    /// Serve the policy's tools over MCP
    Mcp(mcp::Mcp),
    /// Serve sandboxes over HTTP: a REST API, and E2B's
    #[cfg(feature = "server")]
    Serve(crate::serve::Serve),
    /// Print the policy file's JSON Schema, for an editor
    Schema,
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
}

/// What `run` and `shell` share.
#[derive(Args)]
pub(crate) struct Session {
    /// Leave ./cagekit.toml aside
    #[arg(long)]
    pub(crate) no_config: bool,
    /// Give the command a terminal [default: if all three streams are one]
    #[arg(short, long, overrides_with = "no_tty")]
    pub(crate) tty: bool,
    /// Give it pipes
    #[arg(long)]
    pub(crate) no_tty: bool,
    /// Make a port inside reachable on the host's loopback
    #[arg(short = 'p', long, value_name = "PORT")]
    pub(crate) forward: Vec<u16>,
    /// Print the resolved policy, what is enforced, and the audit trail
    #[arg(long, env = "CAGEKIT_DEBUG", value_parser = clap::builder::FalseyValueParser::new())]
    pub(crate) debug: bool,
    #[command(flatten)]
    pub(crate) options: Options,
}

/// The policy file in the current folder.
pub(crate) fn local_file() -> PathBuf {
    "cagekit.toml".into()
}

/// Reads the value of a flag that takes a duration.
pub(crate) fn time(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    let time = text.parse::<Span>().map_err(|error| error.to_string())?.duration();
    let is_fit = !time.is_zero() && time <= YEAR;
    is_fit.then_some(time).ok_or_else(|| "write a duration above zero and at most 365d".into())
}
