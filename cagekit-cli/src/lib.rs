//! The `cagekit` command, as a library, so that the Python and Node packages can ship it too.
//!
//! The whole interface is [`main`], which parses a command line, runs it and exits:
//!
//! ```no_run
//! cagekit_cli::main(["run", "--", "make", "test"].map(Into::into))
//! ```
//!
//! The command only translates: flags become a [`Policy`], and the [`cagekit`] library does the
//! sandboxing.
//!
//! # Layout
//!
//! `arguments` defines the command line, and each subcommand has a module of its name. They share
//! `policy_flags`, which turns flags into a policy, and `output`, which escapes whatever cagekit
//! prints. `trust` decides whether `./cagekit.toml` may be used. The subcommands that work on a
//! server's sandboxes are together in `remote`.
//!
//! # Features
//!
//! All features are on by default. `server` adds `cagekit serve`, and `postgres` lets that server
//! keep its audit log in PostgreSQL. `remote` adds `ls`, `exec`, `attach` and `kill`, and
//! `kubernetes` adds that backend.

#![forbid(unsafe_code)]

mod apparmor;
mod arguments;
mod audit;
mod doctor;
mod exit_code;
mod host;
mod init;
mod mcp;
mod output;
mod policy_flags;
mod progress;
mod prune;
#[cfg(feature = "remote")]
mod remote;
mod run;
#[cfg(feature = "server")]
mod serve;
mod token;
mod trust;
mod validate;

use std::ffi::OsString;

use cagekit::{Policy, Result};
use clap::{CommandFactory, Parser};

use arguments::{Arguments, Command};
use host::host_error;

/// Runs the command, and exits the process. `arguments` must not include the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ! {
    let command_line = std::iter::once("cagekit".into()).chain(arguments);
    let code = match Arguments::try_parse_from(command_line) {
        Ok(arguments) => dispatch(arguments.command).unwrap_or_else(|error| {
            output::error(&error);
            exit_code::CAGEKIT_FAILED
        }),
        // Print a usage error through `output`, which escapes it. The error quotes the wrong
        // argument, which may be a file name that a sandbox chose.
        Err(usage_error) if usage_error.use_stderr() => {
            output::note(usage_error.render().to_string().trim_end());
            exit_code::CAGEKIT_FAILED
        }
        // clap also returns `--help` and `--version` as errors.
        Err(help) => match help.print() {
            Ok(()) => exit_code::SUCCESS,
            Err(_) => exit_code::CAGEKIT_FAILED,
        },
    };
    std::process::exit(code)
}

/// Runs a subcommand, and returns its exit code.
fn dispatch(command: Command) -> Result<i32> {
    match command {
        Command::Run { flags, command } => block_on(run::run(flags, Some(command))),
        Command::Shell { flags } => block_on(run::run(flags, None)),
        Command::Init { profile } => init::init(profile),
        Command::Validate(flags) => validate::validate(flags),
        Command::Trust { forget: false } => trust::trust(),
        Command::Trust { forget: true } => trust::forget(),
        Command::Doctor(flags) => block_on(doctor::doctor(flags)),
        Command::Audit(command) => audit::audit(command),
        Command::Prune(flags) => block_on(prune::prune(flags)),
        Command::Mcp(flags) => block_on(mcp::serve(flags)),
        #[cfg(feature = "server")]
        Command::Serve(flags) => serve::serve(*flags),
        #[cfg(feature = "remote")]
        Command::Remote(command) => block_on(remote::run(command)),
        Command::Schema => {
            output::print(format!("{:#}", Policy::json_schema()))?;
            Ok(exit_code::SUCCESS)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cagekit", &mut script);
            output::print(String::from_utf8_lossy(&script))?;
            Ok(exit_code::SUCCESS)
        }
    }
}

/// Runs an async subcommand on a single-threaded runtime.
fn block_on(subcommand: impl Future<Output = Result<i32>>) -> Result<i32> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(host_error("starting"))?;
    let result = runtime.block_on(subcommand);
    // Do not wait for blocking tasks, because a read of standard input may never return.
    runtime.shutdown_background();
    result
}
