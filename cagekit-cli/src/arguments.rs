//! The command line. The doc comments on clap's types, here and in other modules, are the `--help`.

use std::path::PathBuf;
use std::time::Duration;

use cagekit::policy::Span;
use clap::{Args, Parser, Subcommand};

use crate::policy_flags::PolicyFlags;
use crate::{audit, doctor, mcp, prune, validate};

const EXAMPLES: &str = "\
Examples:
  cagekit run -- make test                    run with only this folder, and no network
  cagekit run -n pypi -- python3 setup.py     also allow your Python package index
  cagekit run --profile claude-code           run a whole agent, which never sees its API key
  cagekit init && cagekit shell               write cagekit.toml, and open a shell in the sandbox
  cagekit mcp                                 serve the tools to an MCP client
  cagekit serve --port 8700                   serve sandboxes over gRPC and HTTP

Precedence, highest first: a flag, its CAGEKIT_* variable, the policy file, the profile.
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
    /// Run a command in a sandbox, with the current folder as its workspace
    #[command(after_help = EXAMPLES)]
    Run {
        #[command(flatten)]
        flags: RunFlags,
        /// The program and its arguments, or words for an agent [default: the policy's `command` and `args`]
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Open a shell in a sandbox, with the current folder as its workspace
    Shell {
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Write ./cagekit.toml, and trust it
    Init {
        /// Start from a built-in profile, such as claude-code, codex, gemini-cli or opencode
        #[arg(long)]
        profile: Option<String>,
    },
    /// Check a policy file, and list every error in it
    Validate(validate::ValidateFlags),
    /// Allow `run` and `shell` to use ./cagekit.toml, until the file changes
    Trust {
        /// Stop trusting the file
        #[arg(long)]
        forget: bool,
    },
    /// Try each backend, and report what it enforces or how to make it work
    Doctor(doctor::DoctorFlags),
    /// Read and verify an audit log
    #[command(subcommand)]
    Audit(audit::AuditCommand),
    /// Remove what killed cagekit processes left behind, and the images and unpacked snapshots in the
    /// cache that are not in use
    Prune(prune::PruneFlags),
    /// Serve the policy's tools over MCP
    Mcp(mcp::McpFlags),
    /// Serve sandboxes over gRPC, a REST API and an E2B-compatible API
    #[cfg(feature = "server")]
    Serve(Box<crate::serve::ServeFlags>),
    #[cfg(feature = "remote")]
    #[command(flatten)]
    Remote(crate::remote::RemoteCommand),
    /// Print the policy file's JSON Schema, for use in an editor
    Schema,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

/// The flags that `run` and `shell` share.
#[derive(Args)]
pub(crate) struct RunFlags {
    /// Ignore ./cagekit.toml
    #[arg(long)]
    pub(crate) no_config: bool,
    /// Give the command a terminal [default: only if stdin, stdout and stderr are all terminals]
    #[arg(short, long, overrides_with = "no_tty")]
    pub(crate) tty: bool,
    /// Give the command pipes, not a terminal
    #[arg(long)]
    pub(crate) no_tty: bool,
    /// Make a port in the sandbox reachable on the host's loopback address
    #[arg(short = 'p', long, value_name = "PORT", value_parser = parse_port)]
    pub(crate) forward: Vec<u16>,
    /// Print the resolved policy, what is enforced, and the audit log
    #[arg(long, env = "CAGEKIT_DEBUG", value_parser = clap::builder::FalseyValueParser::new())]
    pub(crate) debug: bool,
    #[command(flatten)]
    pub(crate) policy: PolicyFlags,
}

/// Returns the relative path of the policy file in the current folder.
pub(crate) fn local_policy_path() -> PathBuf {
    "cagekit.toml".into()
}

/// Parses the value of `-p`, which is easily mistaken for the agents' flag for a prompt.
fn parse_port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| {
        "cagekit's `-p` takes a port number, up to 65535; flags for the agent or the program go \
         after `--`, as in `-- -p \"fix it\"`"
    })
}

/// Parses the value of a flag that takes a duration.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

    let duration = text.parse::<Span>().map_err(|error| error.to_string())?.duration();
    if duration.is_zero() || duration > MAX_DURATION {
        return Err("write a duration above zero and at most 365d".into());
    }
    Ok(duration)
}
