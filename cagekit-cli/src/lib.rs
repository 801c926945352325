//! The `cagekit` command, as a function, so that the Python and Node packages can carry it too.

#![forbid(unsafe_code)]

mod arguments;
mod audit;
mod doctor;
mod init;
mod mcp;
mod options;
mod output;
mod progress;
mod prune;
mod run;
#[cfg(feature = "server")]
mod serve;
mod token;
mod trust;
mod validate;

use std::ffi::OsString;

use cagekit::{Error, Policy, Result};
use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};

use arguments::{Arguments, Command};

/// cagekit itself failed. As with `env` and `docker run`, few commands exit with this.
const FAILED: i32 = 125;

/// A check ran, and found a fault.
const FOUND_A_FAULT: i32 = 1;

/// Runs the command with these arguments, which leave out its name, and ends the process.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ! {
    let code = match Arguments::try_parse_from(["cagekit".into()].into_iter().chain(arguments)) {
        Ok(arguments) => dispatch(arguments.command).unwrap_or_else(|error| {
            output::error(&error);
            FAILED
        }),
        // It quotes the argument, which may be a file's name that a sandbox chose.
        Err(error) if error.use_stderr() => {
            output::note(error.render().to_string().trim_end());
            FAILED
        }
        Err(help) => help.print().map_or(FAILED, |()| 0),
    };
    std::process::exit(code)
}

fn dispatch(command: Command) -> Result<i32> {
    match command {
        Command::Run { session, command } => block_on(run::run(session, Some(command)))?,
        Command::Shell { session } => block_on(run::run(session, None))?,
        Command::Init { profile } => init::init(profile),
        Command::Validate(validate) => validate::validate(validate),
        Command::Trust { forget } => trust::command(forget),
        Command::Doctor(doctor) => block_on(doctor::doctor(doctor))?,
        Command::Audit(command) => audit::audit(command),
        Command::Prune(prune) => block_on(prune::prune(prune))?,
        Command::Mcp(mcp) => block_on(mcp::serve(mcp))?,
        #[cfg(feature = "server")]
        Command::Serve(flags) => serve::serve(flags),
        Command::Schema => output::print(format!("{:#}", Policy::json_schema())).map(|()| 0),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "cagekit", &mut script);
            output::print(String::from_utf8_lossy(&script)).map(|()| 0)
        }
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(failed("starting"))?;
    let result = runtime.block_on(work);
    // A read of standard input may never return.
    runtime.shutdown_background();
    Ok(result)
}

/// Ends at the first SIGINT or SIGTERM from now on.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(failed("listening for signals"));
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn current_folder() -> Result<std::path::PathBuf> {
    std::env::current_dir().map_err(failed("finding the current folder"))
}

/// For an error of the host's own.
fn failed<E: std::fmt::Display>(doing: &str) -> impl Fn(E) -> Error {
    move |error| {
        let cause = format!("{doing} failed: {error}");
        cagekit_core::host::blame_shortage(Error::config(cause, "remove that cause, and try again"))
    }
}
