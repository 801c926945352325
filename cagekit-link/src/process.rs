//! Commands, as the guest runs them.

use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::{
    Command, Error, Exit, FileError, Limit, Process, ProcessControl, Program, Result,
};
use cagekit_guest::wire::{self, Failure, Lane, Outcome, Request, ToGuest};

use crate::lanes::{Call, CancelOnDrop};
use crate::link::Link;

const E2BIG: i32 = 7;
const EAGAIN: i32 = 11;

struct Control {
    call: Call,
    cwd: Option<String>,
}

/// Starts a command. Unless `confirm` is set it returns at once, and a failure shows in the wait.
pub(crate) async fn start(link: &Arc<Link>, command: Command, confirm: bool) -> Result<Process> {
    command.validate()?;
    let program = match command.program {
        Program::Shell(script) => wire::Program::Shell(script),
        Program::Bash(script) => wire::Program::Bash(script),
        Program::Argv(argv) => wire::Program::Argv(argv),
        _ => return Err(Error::invalid_argument("unknown kind of program", "upgrade cagekit")),
    };
    let request = Request::Spawn(wire::Spawn {
        program,
        env: link.relocation.env(command.env),
        cwd: command.cwd.as_deref().map(|path| link.relocation.path(path)),
        stdin: command.pipe_stdin,
        terminal: command.terminal,
        announce: confirm,
    });
    let call = Call::open(link, request).await?;
    let control = Arc::new(Control { call: call.clone(), cwd: command.cwd });

    let mut process = Process::new(0, control.clone());
    process.stdin = command.pipe_stdin.then(|| Box::new(call.writer()) as _);
    process.stdout = Some(Box::new(call.reader(Lane::Output)));
    process.stderr = Some(Box::new(call.reader(Lane::Errors)));
    if confirm {
        process.pid = control.confirm().await?;
    }
    Ok(process)
}

impl Control {
    async fn confirm(&self) -> Result<u32> {
        let mut starting = CancelOnDrop(Some(self.call.clone()));
        let started = tokio::time::timeout(self.call.link.patience, self.call.stream.started());
        let pid = started.await.map_err(|_| self.call.refuse("no answer to a command"))??;
        starting.0 = None;
        match pid {
            Some(pid) => Ok(pid),
            None => self.wait().await.map(|_| 0),
        }
    }
}

#[async_trait]
impl ProcessControl for Control {
    async fn wait(&self) -> Result<Exit> {
        match self.call.stream.outcome().await? {
            Ok(Outcome::Exited(exit)) => Ok(convert(exit)),
            Err(Failure::Cwd(errno)) => {
                Err(FileError::from_errno(errno, self.cwd.as_deref().unwrap_or(".")).into())
            }
            Err(Failure::Start(E2BIG)) => Err(Error::invalid_argument(
                "the command is too long for Linux, which takes 128 KiB an argument and about 2 MiB \
                 in all",
                "write it to a file, or pass the data on stdin",
            )),
            Err(Failure::Start(errno)) => Err(Error::exhausted(
                match errno {
                    EAGAIN => "the sandbox has no room for another process".to_owned(),
                    _ => format!("the sandbox could not start a process (errno {errno})"),
                },
                "end some processes, or raise `processes` and `memory`",
            )),
            _ => Err(self.call.refuse("a file call's answer to a command")),
        }
    }

    fn signal(&self, signal: i32) {
        self.call.send(&ToGuest::Signal(signal));
    }

    fn kill(&self) {
        self.call.link.cancel(&self.call.stream);
    }

    fn resize(&self, columns: u16, rows: u16) {
        self.call.send(&ToGuest::Resize(columns, rows));
    }

    fn has_exited(&self) -> bool {
        self.call.stream.has_outcome()
    }
}

fn convert(exit: wire::Exit) -> Exit {
    let mut converted =
        if exit.signalled { Exit::by_signal(exit.code) } else { Exit::with_code(exit.code) };
    converted.limit = exit.limit.map(|limit| match limit {
        wire::Limit::Memory => Limit::Memory,
        wire::Limit::Processes => Limit::Processes,
        wire::Limit::Disk => Limit::Disk,
    });
    converted
}
