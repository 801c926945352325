//! Decides whether the words after `--` are for the agent, or name another program.
//!
//! A program may exist on the host, or only in the sandbox, as in an image or a kept home. So
//! [`agent_argv`] decides before the start, and [`prefer_program_in_sandbox`] looks again after it.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cagekit::{Policy, SandboxHandle};

use super::Agent;

/// Succeeds if `$WORD` is an executable file, or the name of one on `PATH`. `command -v` would
/// also find the shell's own words, such as `exec`.
const FIND_PROGRAM: &str = r#"
is_program() { [ -f "$1" ] && [ -x "$1" ]; }
case $WORD in */*) is_program "$WORD"; exit ;; esac
set -f
IFS=:
for folder in $PATH; do is_program "$folder/$WORD" && exit; done
exit 1
"#;

/// Codex's flags that choose its own sandbox. It refuses to be given that choice twice.
const CODEX_SANDBOX_FLAGS: [&str; 5] =
    ["--sandbox", "-s", "--approve-for-me", "--dangerously-bypass-approvals-and-sandbox", "--yolo"];

/// Returns the agent's command line, if the policy's `command` is an agent and `words` are for it.
pub(in crate::run) fn agent_argv(words: &[String], policy: &Policy) -> Option<Vec<String>> {
    let command = policy.command.as_ref()?;
    let agent = Agent::from_program(command)?;

    let (program, arguments) = match words.split_first() {
        Some((first, rest)) if names_agent(first, agent) => (first, rest),
        Some((first, _)) if may_be_program(first) && is_program_on_host(first) => return None,
        _ => (command, words),
    };

    let mut argv = vec![program.clone()];
    argv.extend(policy.args.iter().cloned());
    if agent == Agent::Codex
        && arguments.iter().any(|word| chooses_codex_sandbox(word))
        && let Some(index) = argv.windows(2).position(|pair| pair[0] == "--sandbox")
    {
        argv.drain(index..index + 2);
    }
    argv.extend(arguments.iter().cloned());
    Some(argv)
}

/// Returns `words` if they were going to the agent but name a program that the sandbox has.
/// Otherwise returns `argv`.
pub(in crate::run) async fn prefer_program_in_sandbox(
    sandbox: &SandboxHandle,
    words: Vec<String>,
    argv: Vec<String>,
) -> Vec<String> {
    let Some(first) = words.first() else { return argv };
    if argv.first() == Some(first) || !may_be_program(first) {
        return argv;
    }

    // The word travels in a variable, so that the command guard does not take a prompt for a
    // command. If the search cannot run, the agent gets the words.
    match sandbox.run(["/bin/sh", "-c", FIND_PROGRAM]).env("WORD", first).await {
        Ok(output) if output.exit_code == 0 => words,
        _ => argv,
    }
}

/// Whether a word is the agent's name or path, as opposed to a prompt that ends like one.
fn names_agent(word: &str, agent: Agent) -> bool {
    Agent::from_program(word) == Some(agent) && (!word.contains('/') || is_program_on_host(word))
}

/// A flag is never a program. Nor is `login`: it is a subcommand of the agents, and the system's
/// program of that name can do nothing in a sandbox.
fn may_be_program(word: &str) -> bool {
    !word.starts_with('-') && word != "login"
}

pub(super) fn is_program_on_host(word: &str) -> bool {
    if !word.contains('/') {
        let path = env::var_os("PATH").unwrap_or_default();
        return env::split_paths(&path).any(|folder| is_executable(&folder.join(word)));
    }

    // A path that does not exist still counts, so that a mistake in it gives "not found". But
    // `/review` is one of the agent's commands, and `fix src/a.py` is a prompt.
    let is_slash_command = word.rfind('/') == Some(0);
    let looks_like_path = !is_slash_command && !word.contains(char::is_whitespace);
    looks_like_path || is_executable(Path::new(word))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn chooses_codex_sandbox(word: &str) -> bool {
    let flag = word.split_once('=').map_or(word, |(flag, _)| flag);
    CODEX_SANDBOX_FLAGS.contains(&flag)
}
