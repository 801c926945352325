//! Starts commands in the sandbox, and controls them while they run.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::policy::SandboxUser;
use cagekit_core::screen::{TERMINAL_COLUMNS, TERMINAL_ROWS};
use cagekit_core::text::quoted;
use cagekit_core::{
    Command, Error, Exit, FileError, Limit, Process, ProcessControl, Program, Result, Streams,
    deadline,
};
use cagekit_guest::wire::{self, Failure, Lane, Outcome, Request, ToGuest};
use tokio::time::Instant;

use crate::mux::connection::Link;
use crate::mux::lanes::Call;
use crate::mux::stream::{Answer, SIGKILL};

const E2BIG: i32 = 7;
const EAGAIN: i32 = 11;
const EMFILE: i32 = 24;

/// The guest kills a command at its timeout. If the command has not ended this long afterwards, the
/// host sends a kill of its own.
const BACKSTOP_DELAY: Duration = Duration::from_secs(5);

/// The host's handle to one command.
struct LinkedProcess {
    call: Call,
    /// The working directory as the caller wrote it, for error messages.
    cwd: Option<String>,
    user: Option<String>,
    timeout: Option<Duration>,
    /// When the host stops relying on the guest to enforce the timeout.
    backstop: OnceLock<Backstop>,
}

struct Backstop {
    /// The time, if the sandbox is not paused before it.
    time: Instant,
    /// How long the sandbox had been paused in all when the command started.
    paused_before: Duration,
}

/// Refuses a command for another user, unless the sandbox's own `user` is root.
pub(crate) fn check_user(mut command: Command, own_user: SandboxUser) -> Result<Command> {
    if own_user.is_root() {
        return Ok(command);
    }
    match command.user.take() {
        Some(user) if user != own_user.name() => Err(Error::invalid_argument(
            format!("this sandbox cannot run a command as {}", quoted(&user)),
            "start it with `user` set to `root`, which needs an image",
        )),
        _ => Ok(command),
    }
}

/// Whether [`start`] waits until the guest has started the command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartMode {
    /// Wait, so that the process id is known and a failure to start is reported at once.
    Confirmed,
    /// Return without waiting if possible. A failure to start then shows when the caller waits for
    /// the process.
    Unconfirmed,
}

pub(crate) async fn start(link: &Arc<Link>, command: Command, mode: StartMode) -> Result<Process> {
    command.validate()?;
    // A busy guest may start the command late, and the backstop must count from the real start.
    let confirm = mode == StartMode::Confirmed || link.is_busy();

    let program = match command.program {
        Program::Shell(script) => wire::Program::Shell(script),
        Program::Bash(script) => wire::Program::Bash(script),
        Program::Argv(argv) => wire::Program::Argv(argv),
        _ => return Err(Error::invalid_argument("unknown kind of program", "upgrade cagekit")),
    };
    let streams = match command.streams {
        Streams::Separate => wire::Streams::Separate,
        Streams::Merged => wire::Streams::Merged,
        Streams::LineBuffered => wire::Streams::OutputTerminal((TERMINAL_COLUMNS, TERMINAL_ROWS)),
    };
    let request = Request::Spawn(wire::Spawn {
        program,
        env: link.paths.path_map.map_env(command.env),
        cwd: command.cwd.as_deref().map(|path| link.paths.real_path(path)).transpose()?,
        user: command.user.clone(),
        has_stdin: command.pipe_stdin,
        streams,
        terminal_size: command.terminal,
        terminal_settings: command.terminal_settings,
        is_job: command.is_job,
        report_events: confirm,
        timeout: command.timeout,
    });
    let stillness_guard = link.pauses.stillness_lock.read().await;
    let paused_before = link.pauses.paused_time();
    let call = Call::open(link, request).await?;
    drop(stillness_guard);
    let control = Arc::new(LinkedProcess {
        call: call.clone(),
        cwd: command.cwd,
        user: command.user,
        timeout: command.timeout,
        backstop: OnceLock::new(),
    });

    let mut process = Process::new(0, control.clone());
    if command.pipe_stdin {
        process.stdin = Some(Box::new(call.writer()));
    }
    process.stdout = Some(Box::new(call.reader(Lane::Output)));
    process.stderr = Some(Box::new(call.reader(Lane::Stderr)));
    if confirm {
        process.pid = control.wait_for_start().await?;
    }

    if let Some(timeout) = command.timeout
        && let Some(time) = Instant::now().checked_add(timeout.saturating_add(BACKSTOP_DELAY))
    {
        control.backstop.get_or_init(|| Backstop { time, paused_before });
    }
    Ok(process)
}

impl LinkedProcess {
    /// Returns the process id, or 0 if the command ended before the guest announced it.
    async fn wait_for_start(&self) -> Result<u32> {
        let cancel_guard = self.call.cancel_on_drop();
        let started = deadline::within(self.call.link.stall_timeout, self.call.stream.started());
        let pid = started.await.ok_or_else(|| self.call.abort_link("no answer to a command"))??;
        cancel_guard.disarm();

        match pid {
            Some(pid) => Ok(pid),
            None => self.wait().await.map(|_| 0),
        }
    }

    /// Waits for the guest's answer. If the guest misses the timeout, the host sends a kill, and
    /// ends the whole sandbox if the guest ignores that too.
    async fn outcome(&self) -> Result<Answer> {
        let stream = &self.call.stream;
        let Some(backstop) = self.backstop.get() else { return stream.outcome().await };
        let paused = self.paused_time().saturating_sub(backstop.paused_before);
        let time = backstop.time.checked_add(paused).unwrap_or(backstop.time);
        let waiting = deadline::within_running_time(time - Instant::now(), self, stream.outcome());
        if let Some(answer) = waiting.await {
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
impl ProcessControl for LinkedProcess {
    async fn wait(&self) -> Result<Exit> {
        match self.outcome().await? {
            Ok(Outcome::Exited(exit)) => Ok(convert_exit(exit)),
            Err(Failure::Cwd(errno)) => {
                Err(FileError::from_errno(errno, self.cwd.as_deref().unwrap_or(".")).into())
            }
            Err(Failure::UnknownUser) => Err(Error::invalid_argument(
                format!(
                    "the sandbox has no user or no group for {}",
                    quoted(self.user.as_deref().unwrap_or_default())
                ),
                "name a user and a group that the sandbox's /etc lists, or give numbers below 65536",
            )),
            Err(Failure::Paused) => Err(Error::SandboxPaused),
            Err(Failure::Start(errno)) => Err(start_error(errno)),
            _ => Err(self.call.abort_link("a file call's answer to a command")),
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

    fn enforces_timeout(&self) -> bool {
        self.timeout.is_some()
    }

    fn paused_time(&self) -> Duration {
        self.call.link.pauses.paused_time()
    }

    fn set_alarm(&self, after: Duration, cancel_marker: &[u8]) -> bool {
        self.call.stream.expect_alarm();
        self.call.send(&ToGuest::Alarm { after, cancel_marker: cancel_marker.to_vec() });
        true
    }

    fn has_alarm_fired(&self) -> bool {
        self.call.stream.has_alarm_fired()
    }

    async fn wait_for_stop(&self) -> Option<i32> {
        self.call.stream.stopped().await.ok().map(i32::from)
    }

    async fn suspend(&self) -> bool {
        self.call.stream.expect_suspension();
        self.call.send(&ToGuest::Suspend);
        self.call.stream.suspended().await.unwrap_or(false)
    }

    fn resume(&self, in_foreground: bool) {
        self.call.stream.expect_stop();
        self.call.send(&ToGuest::Resume { in_foreground });
    }
}

/// The error for a command for which the guest could not make a process.
fn start_error(errno: i32) -> Error {
    let raise_limits = "end some processes, or raise `processes` and `memory`";
    match errno {
        E2BIG => Error::invalid_argument(
            "the command is too long for Linux, which takes 128 KiB an argument and about 2 MiB \
             in all",
            "write it to a file, or pass the data on stdin",
        ),
        EMFILE => Error::exhausted(
            "the sandbox has no descriptors left for another command",
            "run fewer at once, or raise the hard `ulimit -n`, which the sandbox inherits",
        ),
        EAGAIN => Error::exhausted("the sandbox has no room for another process", raise_limits),
        _ => Error::exhausted(
            format!("the sandbox could not start a process (errno {errno})"),
            raise_limits,
        ),
    }
}

fn convert_exit(exit: wire::Exit) -> Exit {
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
