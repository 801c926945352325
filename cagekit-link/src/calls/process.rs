//! Commands, as the guest runs them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::{
    Command, Error, Exit, FileError, Limit, Process, ProcessControl, Program, Result, deadline,
};
use cagekit_guest::wire::{self, Failure, Lane, Outcome, Request, ToGuest};
use tokio::time::Instant;

use crate::mux::connection::Link;
use crate::mux::lanes::{Call, CancelOnDrop};
use crate::mux::stream::Answer;

const E2BIG: i32 = 7;
const EAGAIN: i32 = 11;
const EMFILE: i32 = 24;
const SIGKILL: u8 = 9;

/// How far past a command's timeout the host waits for the guest's own kill, before it asks for one.
const BACKSTOP_DELAY: Duration = Duration::from_secs(5);

struct Control {
    call: Call,
    cwd: Option<String>,
    timeout: Option<Duration>,
    /// When the host stops relying on the guest to keep the timeout.
    backstop: OnceLock<Instant>,
}

/// Starts a command. Unless `confirm` is set it may return at once, and a failure shows in the wait.
pub(crate) async fn start(link: &Arc<Link>, command: Command, confirm: bool) -> Result<Process> {
    command.validate()?;
    // Behind many other calls the command may start late, and the backstop must count from then.
    let confirm = confirm || link.is_crowded();
    let program = match command.program {
        Program::Shell(script) => wire::Program::Shell(script),
        Program::Bash(script) => wire::Program::Bash(script),
        Program::Argv(argv) => wire::Program::Argv(argv),
        _ => return Err(Error::invalid_argument("unknown kind of program", "upgrade cagekit")),
    };
    let request = Request::Spawn(wire::Spawn {
        program,
        env: link.paths.relocation.env(command.env),
        cwd: command.cwd.as_deref().map(|path| link.paths.real(path)).transpose()?,
        stdin: command.pipe_stdin,
        terminal: command.terminal,
        announce: confirm,
        timeout: command.timeout,
    });
    let call = Call::open(link, request).await?;
    let control = Arc::new(Control {
        call: call.clone(),
        cwd: command.cwd,
        timeout: command.timeout,
        backstop: OnceLock::new(),
    });

    let mut process = Process::new(0, control.clone());
    process.stdin = command.pipe_stdin.then(|| Box::new(call.writer()) as _);
    process.stdout = Some(Box::new(call.reader(Lane::Output)));
    process.stderr = Some(Box::new(call.reader(Lane::Errors)));
    if confirm {
        process.pid = control.confirm().await?;
    }
    let delay = command.timeout.map(|timeout| timeout.saturating_add(BACKSTOP_DELAY));
    if let Some(backstop) = delay.and_then(|delay| Instant::now().checked_add(delay)) {
        control.backstop.get_or_init(|| backstop);
    }
    Ok(process)
}

impl Control {
    async fn confirm(&self) -> Result<u32> {
        let mut starting = CancelOnDrop(Some(self.call.clone()));
        let started = deadline::within(self.call.link.patience, self.call.stream.started());
        let pid = started.await.ok_or_else(|| self.call.refuse("no answer to a command"))??;
        starting.0 = None;
        match pid {
            Some(pid) => Ok(pid),
            None => self.wait().await.map(|_| 0),
        }
    }

    /// The guest's answer. If the guest misses the timeout, it must obey a kill or be ended itself.
    async fn outcome(&self) -> Result<Answer> {
        let stream = &self.call.stream;
        let Some(backstop) = self.backstop.get() else { return stream.outcome().await };
        if let Some(answer) = deadline::within(*backstop - Instant::now(), stream.outcome()).await {
            return answer;
        }
        self.kill();
        let mut answer = stream.outcome().await?;
        if let Ok(Outcome::Exited(exit)) = &mut answer {
            exit.timed_out |= exit.signalled && exit.code == SIGKILL;
        }
        Ok(answer)
    }
}

#[async_trait]
impl ProcessControl for Control {
    async fn wait(&self) -> Result<Exit> {
        match self.outcome().await? {
            Ok(Outcome::Exited(exit)) => Ok(convert(exit)),
            Err(Failure::Cwd(errno)) => {
                Err(FileError::from_errno(errno, self.cwd.as_deref().unwrap_or(".")).into())
            }
            Err(Failure::Start(E2BIG)) => Err(Error::invalid_argument(
                "the command is too long for Linux, which takes 128 KiB an argument and about 2 MiB \
                 in all",
                "write it to a file, or pass the data on stdin",
            )),
            Err(Failure::Start(EMFILE)) => Err(Error::exhausted(
                "the sandbox has no descriptors left for another command",
                "run fewer at once, or raise the hard `ulimit -n`, which the sandbox inherits",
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

    fn keeps_time(&self) -> bool {
        self.timeout.is_some()
    }

    fn set_alarm(&self, after: Duration, unless_printed: &[u8]) -> bool {
        self.call.stream.expect_alarm();
        self.call.send(&ToGuest::Alarm { after, unless_printed: unless_printed.to_vec() });
        true
    }

    fn has_alarm_rung(&self) -> bool {
        self.call.stream.has_alarm_rung()
    }
}

fn convert(exit: wire::Exit) -> Exit {
    let mut converted =
        if exit.signalled { Exit::by_signal(exit.code) } else { Exit::with_code(exit.code) };
    converted.timed_out = exit.timed_out && exit.signalled;
    converted.limit = exit.limit.map(|limit| match limit {
        wire::Limit::Memory => Limit::Memory,
        wire::Limit::Processes => Limit::Processes,
        wire::Limit::Disk => Limit::Disk,
    });
    converted
}
