//! Runs a command to its end: feeds it, collects its output within a bound, and keeps its deadline.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Command, Error, Exit, HeadAndTail, InputStream, Output, OutputStream, Process, ProcessControl,
    Result, deadline,
};

/// Receives each piece of a stream as it arrives, and an empty one at the end.
pub type Listener<'a> = Box<dyn FnMut(&[u8]) + Send + 'a>;

/// How long the rest of the output may keep the caller waiting once the command is dead.
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// A command to run to its end, as a [`Sandbox`](crate::Sandbox) receives it.
#[non_exhaustive]
pub struct RunRequest<'a> {
    /// What to run.
    pub command: Command,
    /// Its standard input.
    pub stdin: Vec<u8>,
    /// When to kill it.
    pub timeout: Option<Duration>,
    /// How many bytes to keep of each stream.
    pub max_output: Option<u64>,
    /// Sees all of standard output, whatever is kept.
    pub on_stdout: Option<Listener<'a>>,
    /// Sees all of standard error, whatever is kept.
    pub on_stderr: Option<Listener<'a>>,
}

impl RunRequest<'_> {
    /// A request with no input, no deadline and no bound.
    pub fn new(command: Command) -> Self {
        let (on_stdout, on_stderr) = (None, None);
        Self { command, stdin: Vec::new(), timeout: None, max_output: None, on_stdout, on_stderr }
    }

    /// Starts the command with `spawn` and sees it through. Dropping the future kills it.
    pub async fn attend<F>(self, spawn: impl FnOnce(Command) -> F) -> Result<Output>
    where
        F: Future<Output = Result<Process>>,
    {
        let started = Instant::now();
        let command =
            Command { pipe_stdin: !self.stdin.is_empty(), timeout: self.timeout, ..self.command };
        let mut process = spawn(command).await?;
        let mut running = KillOnDrop(Some(process.control()));
        let has_listener = self.on_stdout.is_some() || self.on_stderr.is_some();
        let mut stdout = Capture::new(self.max_output, self.on_stdout);
        let mut stderr = Capture::new(self.max_output, self.on_stderr);

        let exit = {
            let feeding = feed(process.stdin.take(), &self.stdin);
            let (out, err) = (process.stdout.take(), process.stderr.take());
            let mut moving = pin!(async {
                tokio::try_join!(feeding, stdout.read(out), stderr.read(err)).map(drop)
            });
            let waiting = wait_or_kill(process.control(), self.timeout);
            // A listener can hold this task up, and that must not put the deadline off.
            let mut exiting = pin!(async {
                match has_listener {
                    true => tokio::spawn(waiting).await.unwrap_or(Err(Error::SandboxClosed)),
                    false => waiting.await,
                }
            });
            // The deadline goes first, or a flood of output would use up the task's every turn.
            tokio::select! {
                biased;
                exited = &mut exiting => {
                    let exited = exited?;
                    drain(moving).await?;
                    exited
                }
                moved = &mut moving => moved.map(|()| exiting)?.await?,
            }
        };
        running.0 = None;

        let ((stdout, stdout_cut), (stderr, stderr_cut)) =
            (stdout.kept.finish(), stderr.kept.finish());
        Ok(Output {
            exit_code: exit.exit_code,
            signal: exit.signal,
            stdout,
            stderr,
            truncated: stdout_cut.is_some() || stderr_cut.is_some(),
            stdout_cut,
            stderr_cut,
            timed_out: exit.timed_out,
            limit: exit.limit,
            denials: Vec::new(),
            duration: started.elapsed(),
        })
    }
}

impl fmt::Debug for RunRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunRequest").field("program", &self.command.program).finish_non_exhaustive()
    }
}

struct KillOnDrop(Option<Arc<dyn ProcessControl>>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|process| process.kill());
    }
}

/// Waits for a process that was started with this timeout, and keeps the time if its backend does not.
#[doc(hidden)]
pub async fn wait_or_kill(
    process: Arc<dyn ProcessControl>,
    timeout: Option<Duration>,
) -> Result<Exit> {
    let Some(timeout) = timeout.filter(|_| !process.keeps_time()) else {
        return process.wait().await;
    };
    if let Some(exit) = deadline::within(timeout, process.wait()).await {
        return exit;
    }
    process.kill();
    let exit = process.wait().await?;
    // A command that succeeded just before the kill has not timed out.
    Ok(Exit { timed_out: exit.exit_code != 0, ..exit })
}

/// Waits for the rest of the output. Time spent in the caller's listeners does not count.
async fn drain(moving: impl Future<Output = Result<()>>) -> Result<()> {
    const TICKS: u32 = 100;
    let mut moving = pin!(moving);
    for _ in 0..TICKS {
        if let Ok(moved) = tokio::time::timeout(DRAIN_TIME / TICKS, &mut moving).await {
            return moved;
        }
    }
    Err(Error::exhausted(
        "the command ended, but the sandbox did not deliver its output",
        "try again, or start a new sandbox",
    ))
}

async fn feed(stdin: Option<InputStream>, bytes: &[u8]) -> Result<()> {
    if let Some(mut stdin) = stdin {
        // A command is free not to read its input. A lost sandbox shows in the wait.
        let _ = stdin.write_all(bytes).await;
    }
    Ok(())
}

/// One stream, with what is kept of it.
struct Capture<'a> {
    kept: HeadAndTail,
    listener: Option<Listener<'a>>,
}

impl<'a> Capture<'a> {
    fn new(limit: Option<u64>, listener: Option<Listener<'a>>) -> Self {
        Self { kept: HeadAndTail::new(limit.unwrap_or(u64::MAX)), listener }
    }

    async fn read(&mut self, stream: Option<OutputStream>) -> Result<()> {
        let Some(mut stream) = stream else { return Ok(()) };
        let mut piece = Vec::with_capacity(64 * 1024);
        loop {
            piece.clear();
            let read = stream.read_buf(&mut piece).await;
            read.map_err(|e| e.downcast().unwrap_or_else(|e| Error::sandbox_lost(e.to_string())))?;
            self.listener.iter_mut().for_each(|listener| listener(&piece));
            if piece.is_empty() {
                return Ok(());
            }
            self.kept.keep(&piece);
        }
    }
}
