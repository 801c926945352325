//! `cagekit run` and `cagekit shell`: run one command in a sandbox, as if it ran directly.
//!
//! - **Before the start,** `plan` decides on the policy and the command line, and `workspace` and
//!   `repository` choose the host folders. `outer_policies` keeps the guards of the folders above.
//!   `agents` has what is particular to coding agents, and `gaps` says what this host cannot apply.
//! - **While the command runs,** `relay` connects it to this process's streams, with `streams`,
//!   `signals` and `terminal`. `terminfo` describes the terminal to it, `job` and `keys` handle Ctrl-Z,
//!   and `scan` reads the output as it passes. `cagekit exec` and `attach` use these modules too.
//! - **Afterwards,** `guards`, `denials` and `missing` tell the user what the sandbox refused or
//!   lacked, and which guarded files have changed.

mod agents;
mod denials;
mod gaps;
mod guards;
mod job;
mod keys;
mod missing;
mod outer_policies;
mod plan;
pub(crate) mod relay;
mod repository;
mod scan;
pub(crate) mod signals;
pub(crate) mod streams;
pub(crate) mod terminal;
pub(crate) mod terminfo;
mod workspace;

use std::io::{self, IsTerminal};

use cagekit::policy::GuardWatch;
use cagekit::{Error, Result, SandboxHandle, json};

use crate::arguments::RunFlags;
use crate::output;
use plan::Plan;
use relay::Outcome;
use scan::Findings;
use signals::Signals;
use terminal::RawTerminal;

/// Runs `command`, or a shell if that is `None`, and returns its exit code.
pub(crate) async fn run(flags: RunFlags, command: Option<Vec<String>>) -> Result<i32> {
    tokio::task::spawn_blocking(cagekit::warm_up);
    let words = command.clone().unwrap_or_default();
    let Plan { policy, workspace_origin, argv } = plan::plan(&flags, command)?;
    let sandbox = repository::start_sandbox(policy, workspace_origin).await?;
    let policy = sandbox.policy();
    if flags.debug {
        output::note(format!("the policy is {:#}\n{}", json!(policy), sandbox.enforcement()));
    }

    let argv = agents::prefer_program_in_sandbox(&sandbox, words, argv).await;

    gaps::report(&sandbox);

    let denial_watch = sandbox.watch_denials();
    let mut guard_watch = GuardWatch::begin(policy);
    let findings = Findings::new(policy);

    agents::skip_onboarding(&sandbox).await;

    // Both results are checked only after the reports, which matter also when the run has failed.
    let run_result = run_command(&sandbox, &flags, argv, &findings).await;
    let close_result = sandbox.close().await;

    findings.report();
    guards::report_write_backs(&sandbox, &mut guard_watch);
    guards::report_changes(&guard_watch, policy.workspace.as_deref());
    denials::report(&denial_watch.take(), policy.network.as_deref().unwrap_or_default());
    if flags.debug {
        for record in sandbox.audit_log().await? {
            output::note(record);
        }
    }

    if let Err(Error::SandboxClosed) = run_result
        && let Some(lifetime) = policy.lifetime
    {
        return Err(Error::config(format!("its `lifetime` of {lifetime} ran out"), "raise that"));
    }
    let outcome = run_result?;
    if let Some(limit) = outcome.exit.limit {
        output::note(format!("the command met the `{0}` limit; raise it with --{0}", limit.name()));
    }
    close_result?;
    Ok(outcome.finish())
}

/// Forwards the ports, starts the command, and relays its streams until it ends.
async fn run_command(
    sandbox: &SandboxHandle,
    flags: &RunFlags,
    argv: Vec<String>,
    findings: &Findings<'_>,
) -> Result<Outcome> {
    for &port in &flags.forward {
        let address = sandbox.forward(port).await?;
        output::note(format!("port {port} is at http://{address}"));
    }

    // Catch signals before the terminal goes raw, so that none can kill this process and leave it
    // raw.
    let signals = Signals::listen()?;
    let mut spawn = sandbox.spawn(argv);
    let policy = sandbox.policy();
    for (name, value) in terminfo::env_vars(policy, policy.shows_host_system()) {
        spawn = spawn.env(name, value);
    }
    let mut terminal_settings = None;
    let mut raw_terminal = None;
    if should_use_terminal(flags) {
        let (columns, rows) = terminal::size();
        spawn = spawn.pty(columns, rows);
        terminal_settings = terminal::encoded_settings();
        raw_terminal = RawTerminal::enter();
    }

    let process = spawn.job(terminal_settings).await?;
    relay::relay(process, signals, raw_terminal.as_ref(), sandbox.closes_at(), Some(findings)).await
}

/// Decides whether the command gets a pseudo-terminal rather than pipes.
fn should_use_terminal(flags: &RunFlags) -> bool {
    // A pseudo-terminal has one output stream. If the caller has redirected a stream, that would be
    // mixed with the others.
    let is_interactive =
        io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
    flags.tty || (is_interactive && !flags.no_tty && !terminal::is_background_job())
}
