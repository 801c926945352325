//! Runs a command to its end: writes its input, captures a bounded amount of its output, and
//! enforces its timeout.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::{
    Command, Error, Exit, HeadAndTail, InputStream, Output, OutputStream, Process, ProcessControl,
    Result, deadline,
};

/// A callback that receives each chunk of a stream as it arrives, and an empty chunk at the end.
pub type Listener<'a> = Box<dyn FnMut(&[u8]) + Send + 'a>;

/// How long to wait for the rest of the output after the command has exited.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The most output that is read at once.
const READ_BUFFER_BYTES: usize = 64 * 1024;

/// A piece of a command's output.
#[doc(hidden)]
#[derive(Debug)]
pub enum OutputChunk {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

/// A command to run to its end, as a [`Sandbox`](crate::Sandbox) receives it.
#[non_exhaustive]
pub struct RunRequest<'a> {
    /// What to run.
    pub command: Command,
    /// The command's standard input.
    pub stdin: Vec<u8>,
    /// How long the command may run before it is killed.
    pub timeout: Option<Duration>,
    /// How many bytes to keep of each output stream.
    pub max_output: Option<u64>,
    /// Receives all of standard output, including what `max_output` cuts.
    pub on_stdout: Option<Listener<'a>>,
    /// Receives all of standard error, including what `max_output` cuts.
    pub on_stderr: Option<Listener<'a>>,
    /// Receives all of the output. Unlike a listener, a full channel makes the command wait.
    #[doc(hidden)]
    pub chunks: Option<mpsc::Sender<OutputChunk>>,
}

impl RunRequest<'_> {
    /// Creates a request with no input, no timeout and no limit on output.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            stdin: Vec::new(),
            timeout: None,
            max_output: None,
            on_stdout: None,
            on_stderr: None,
            chunks: None,
        }
    }

    /// Another name for [`run_to_end`](Self::run_to_end), which released programs use.
    pub async fn attend<F>(self, spawn: impl FnOnce(Command) -> F) -> Result<Output>
    where
        F: Future<Output = Result<Process>>,
    {
        self.run_to_end(spawn).await
    }

    /// Starts the command with `spawn`, and runs it to its end. Dropping the future kills the
    /// command.
    pub async fn run_to_end<F>(self, spawn: impl FnOnce(Command) -> F) -> Result<Output>
    where
        F: Future<Output = Result<Process>>,
    {
        let started = Instant::now();
        let command =
            Command { pipe_stdin: !self.stdin.is_empty(), timeout: self.timeout, ..self.command };
        let mut process = spawn(command).await?;
        let mut kill_on_drop = KillOnDrop(Some(process.control()));

        let has_listener = self.on_stdout.is_some() || self.on_stderr.is_some();
        let mut stdout = Capture::new(self.max_output, self.on_stdout);
        let mut stderr = Capture::new(self.max_output, self.on_stderr);
        let chunks = self.chunks.as_ref();

        let exit = {
            let write_stdin = write_input(process.stdin.take(), &self.stdin);
            let stdout_stream = process.stdout.take();
            let stderr_stream = process.stderr.take();
            let mut transfer = pin!(async {
                tokio::try_join!(
                    write_stdin,
                    stdout.read(stdout_stream, chunks, OutputChunk::Stdout),
                    stderr.read(stderr_stream, chunks, OutputChunk::Stderr)
                )?;
                Ok(())
            });

            let wait = wait_or_kill(process.control(), self.timeout);
            let mut wait_for_exit = pin!(async {
                if has_listener {
                    // A listener can block this task, so a separate task enforces the timeout.
                    tokio::spawn(wait).await.unwrap_or(Err(Error::SandboxClosed))
                } else {
                    wait.await
                }
            });

            // Poll the exit and its timeout first. Otherwise a flood of output would use up the
            // task's budget on every poll, and the timeout would never fire.
            tokio::select! {
                biased;
                exit = &mut wait_for_exit => {
                    let exit = exit?;
                    drain(transfer, chunks).await?;
                    exit
                }
                transferred = &mut transfer => {
                    transferred?;
                    wait_for_exit.await?
                }
            }
        };
        kill_on_drop.disarm();

        Ok(Output::new(exit, stdout.kept.finish(), stderr.kept.finish(), started.elapsed()))
    }
}

impl fmt::Debug for RunRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunRequest").field("program", &self.command.program).finish_non_exhaustive()
    }
}

/// Kills a process when dropped, so that a cancelled or failed run leaves nothing running.
struct KillOnDrop(Option<Arc<dyn ProcessControl>>);

impl KillOnDrop {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(process) = &self.0 {
            process.kill();
        }
    }
}

/// Waits for a process that was started with `timeout`. If its backend does not enforce the
/// timeout, this function kills the process when the time is up.
#[doc(hidden)]
pub async fn wait_or_kill(
    process: Arc<dyn ProcessControl>,
    timeout: Option<Duration>,
) -> Result<Exit> {
    let timeout = match timeout {
        Some(timeout) if !process.enforces_timeout() => timeout,
        _ => return process.wait().await,
    };
    if let Some(exit) = deadline::within(timeout, process.wait()).await {
        return exit;
    }

    process.kill();
    let exit = process.wait().await?;
    // A command that succeeded just before the kill has not timed out.
    Ok(Exit { timed_out: exit.exit_code != 0, ..exit })
}

/// Waits for the rest of the output, for up to [`DRAIN_TIMEOUT`].
///
/// The wait is split into short steps, so that a listener that blocks for long uses up only one. A
/// step does not count while `chunks` is full, because the sandbox is not to blame for that.
async fn drain(
    transfer: impl Future<Output = Result<()>>,
    chunks: Option<&mpsc::Sender<OutputChunk>>,
) -> Result<()> {
    const STEPS: u32 = 100;
    let mut transfer = pin!(transfer);
    let mut steps = 0;
    while steps < STEPS {
        if let Ok(result) = tokio::time::timeout(DRAIN_TIMEOUT / STEPS, &mut transfer).await {
            return result;
        }
        if chunks.is_none_or(|chunks| chunks.capacity() > 0) {
            steps += 1;
        }
    }
    Err(Error::exhausted(
        "the command ended, but the sandbox did not deliver its output",
        "try again, or start a new sandbox",
    ))
}

/// Writes `bytes` to a command's standard input, and closes it.
async fn write_input(stdin: Option<InputStream>, bytes: &[u8]) -> Result<()> {
    if let Some(mut stdin) = stdin {
        // Ignore errors: a command need not read its input, and waiting for the exit reports a lost
        // sandbox.
        let _ = stdin.write_all(bytes).await;
    }
    Ok(())
}

/// Captures one output stream: keeps its start and its end, and passes all of it to the listener.
struct Capture<'a> {
    kept: HeadAndTail,
    listener: Option<Listener<'a>>,
}

impl<'a> Capture<'a> {
    fn new(limit: Option<u64>, listener: Option<Listener<'a>>) -> Self {
        Self { kept: HeadAndTail::new(limit.unwrap_or(u64::MAX)), listener }
    }

    async fn read(
        &mut self,
        stream: Option<OutputStream>,
        chunks: Option<&mpsc::Sender<OutputChunk>>,
        to_chunk: fn(Vec<u8>) -> OutputChunk,
    ) -> Result<()> {
        let Some(mut stream) = stream else { return Ok(()) };
        let mut chunk = Vec::with_capacity(READ_BUFFER_BYTES);
        loop {
            chunk.clear();
            if let Err(error) = stream.read_buf(&mut chunk).await {
                let lost = |error: std::io::Error| Error::sandbox_lost(error.to_string());
                return Err(error.downcast().unwrap_or_else(lost));
            }
            if let Some(listener) = &mut self.listener {
                listener(&chunk);
                // A listener may take long over a large chunk, and other tasks must get their turn.
                if chunk.len() > READ_BUFFER_BYTES / 4 {
                    tokio::task::yield_now().await;
                }
            }
            if chunk.is_empty() {
                return Ok(());
            }
            self.kept.keep(&chunk);
            if let Some(chunks) = chunks {
                let _ = chunks.send(to_chunk(chunk.clone())).await;
            }
        }
    }
}
