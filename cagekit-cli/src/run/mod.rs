//! `run` and `shell`.

mod guards;
mod plan;
mod relay;
mod signals;
mod terminal;

use std::io::{self, IsTerminal};

use cagekit::policy::GuardWatch;
use cagekit::{Builder, Denial, Error, Exit, Result, SandboxHandle, json};

use signal_hook::consts::SIGINT;

use crate::arguments::Session;
use crate::{output, progress};
use guards::RefusedWrites;
use signals::Signals;
use terminal::Terminal;

/// With no `command`, it opens a shell.
pub(crate) async fn run(session: Session, command: Option<Vec<String>>) -> Result<i32> {
    tokio::task::spawn_blocking(cagekit::warm_up);
    let (policy, argv) = plan::plan(&session, command)?;
    let sandbox = progress::start(Builder::from(policy)).await?;
    if session.debug {
        output::note(format!(
            "the policy is {:#}\n{}",
            json!(sandbox.policy()),
            sandbox.enforcement()
        ));
    }
    let denials = sandbox.watch_denials();
    let watch = GuardWatch::begin(sandbox.policy());
    let refused_writes = RefusedWrites::new(sandbox.policy());
    let exit = attend(&sandbox, &session, argv, &refused_writes).await;
    let closed = sandbox.close().await;
    refused_writes.explain();
    guards::list_changes(&watch, sandbox.policy().workspace.as_deref());
    sum_up(&denials.take(), sandbox.policy().network.as_deref().unwrap_or_default());
    if session.debug {
        sandbox.audit_log().await?.iter().for_each(output::note);
    }
    let (exit, was_interrupted) =
        exit.map_err(|error| match (error, sandbox.policy().lifetime) {
            (Error::SandboxClosed, Some(time)) => {
                Error::config(format!("its `lifetime` of {time} ran out"), "raise that")
            }
            (error, _) => error,
        })?;
    if let Some(limit) = exit.limit {
        output::note(format!("the command met the `{0}` limit; raise it with --{0}", limit.name()));
    }
    closed?;
    if was_interrupted && exit.signal == Some(SIGINT) {
        // A shell goes on with its script unless its child died of the signal too.
        let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
    }
    Ok(exit.exit_code)
}

async fn attend(
    sandbox: &SandboxHandle,
    session: &Session,
    argv: Vec<String>,
    refused_writes: &RefusedWrites<'_>,
) -> Result<(Exit, bool)> {
    for &port in &session.forward {
        output::note(format!("port {port} is at http://{}", sandbox.forward(port).await?));
    }
    // One terminal would mix a stream that the caller has redirected with the others.
    let is_attended =
        io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
    // Before the terminal is changed, so that no signal can leave it so.
    let signals = Signals::listen()?;
    let mut spawn = sandbox.spawn(argv);
    let mut terminal = None;
    if session.tty || (is_attended && !session.no_tty && !terminal::is_in_the_background()) {
        let (columns, rows) = terminal::size();
        spawn = terminal::description(sandbox.policy())
            .fold(spawn, |it, (name, value)| it.env(name, value));
        spawn = spawn.pty(columns, rows);
        terminal = Terminal::take_over();
    }
    let exit = relay::relay(spawn.await?, signals, terminal.as_ref(), refused_writes).await;
    if let Some(terminal) =
        terminal.filter(|_| !exit.as_ref().is_ok_and(|(exit, _)| exit.signal.is_none()))
    {
        terminal.undo_screen_modes();
    }
    exit
}

fn sum_up(denials: &[Denial], allowed: &[String]) {
    let mut rules: Vec<&str> = Vec::new();
    for denial in denials {
        let port = denial.port.map(|port| format!(" port {port}")).unwrap_or_default();
        output::note(format!("blocked {}{port}: {}", denial.host, denial.reason));
        rules.extend(denial.rule.as_deref().filter(|rule| !rules.contains(rule)));
    }
    if !rules.is_empty() {
        let all = Vec::from_iter(
            allowed.iter().map(String::as_str).chain(rules).map(|it| json!(it).to_string()),
        );
        output::note(format!(
            "to allow that, use --network, or put this in the policy file:\nnetwork = [{}]",
            all.join(", ")
        ));
    }
}
