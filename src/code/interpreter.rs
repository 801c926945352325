//! Runs cells in one interpreter process.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::screen::{KeptOutput, Screen};
use cagekit_core::text::{Utf8Stream, shorten};
use cagekit_core::tools::{PAGE_BYTES, ToolContext};
use cagekit_core::{Error, HeadAndTail, OutputStream, Process, ProcessControl, Result, deadline};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::cell::{Cell, CellEvent};
use super::drivers::{Driver, driver_for};
use super::frames::{FrameParser, VALUE_MARK, frame_prefix, kind};
use super::output::{CodeError, CodeOutput, text_for_model};
use super::reply::Reply;

const SIGINT: i32 = 2;

/// How long a cell has to stop after it is interrupted, before its interpreter is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

const READ_BUFFER_BYTES: usize = 8192;

/// A process that runs a driver. Dropping this value kills the process.
pub(super) struct Interpreter {
    process: Process,
    /// What is still to be sent ahead of the first cell.
    preamble: String,
    /// What was read from standard output after the end of the previous cell.
    unparsed_stdout: Vec<u8>,
    unparsed_stderr: Vec<u8>,
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.process.kill();
    }
}

impl Interpreter {
    pub(super) async fn start(sandbox: &ToolContext, cell: &Cell<'_>) -> Result<Self> {
        let Driver { argv, preamble } = driver_for(cell.language);
        let mut spawn = sandbox.spawn(argv);
        if let Some(cwd) = &cell.surroundings.cwd {
            spawn = spawn.cwd(cwd);
        }
        let process = spawn.await?;
        Ok(Self { process, preamble, unparsed_stdout: Vec::new(), unparsed_stderr: Vec::new() })
    }

    pub(super) fn has_exited(&self) -> bool {
        self.process.has_exited()
    }

    pub(super) fn control(&self) -> Arc<dyn ProcessControl> {
        self.process.control()
    }

    pub(super) async fn run(&mut self, cell: &Cell<'_>) -> Result<CodeOutput> {
        // Each `RandomState` has its own random keys, so the hash of any value is a fresh marker.
        let marker = format!("{:016x}", RandomState::new().hash_one(cell.code.len()));
        let preamble = mem::take(&mut self.preamble);
        let request = format!("{preamble}{marker} {}\n{}", cell.code.len(), cell.code);
        let events = cell.surroundings.events.as_ref();
        let new_parser = |unparsed| {
            let printed = if cell.is_for_model {
                KeptOutput::Shown(Screen::for_pipe(cell.max_output))
            } else {
                KeptOutput::Exact(HeadAndTail::new(cell.max_output))
            };
            let mut parser = FrameParser::new(&marker, unparsed, printed);
            parser.fresh = events.map(|_| Vec::new());
            parser
        };
        let mut stdout = new_parser(mem::take(&mut self.unparsed_stdout));
        let mut stderr = new_parser(mem::take(&mut self.unparsed_stderr));
        let mut reply = Reply::default();

        let control = self.process.control();
        let timed_out = {
            let exchange = self.exchange(&request, &mut stdout, &mut stderr, &mut reply, events);
            let mut exchange = pin!(exchange);
            tokio::select! {
                timed_out = run_with_timeout(exchange.as_mut(), &*control, cell.timeout, &marker) => {
                    timed_out?
                }
                () = receiver_gone(events) => {
                    interrupt(exchange, &*control).await?;
                    true
                }
            }
        };
        let mut output = reply.into_output(cell.max_output);
        output.timed_out = timed_out;

        if !stdout.has_cell_ended || !stderr.has_cell_ended {
            // The interpreter died or had to be killed. What is left in the buffers is output.
            control.kill();
            let exit = control.wait().await?;
            output.error = Some(CodeError {
                name: "InterpreterExit".to_owned(),
                message: format!("the interpreter ended with {}", exit.exit_code),
                traceback: String::new(),
            });
            output.state_lost = true;
            output.limit = exit.limit;
            stdout.printed.keep(&stdout.buffer);
            stderr.printed.keep(&stderr.buffer);
        }
        self.unparsed_stdout = stdout.buffer;
        self.unparsed_stderr = stderr.buffer;

        let (stdout_text, is_stdout_truncated) = stdout.printed.take_text();
        let (stderr_text, is_stderr_truncated) = stderr.printed.take_text();
        output.stdout = stdout_text;
        output.stderr = stderr_text;
        output.truncated |= is_stdout_truncated || is_stderr_truncated;
        Ok(output)
    }

    /// Sends a request, and reads both output streams until the cell or the process ends.
    async fn exchange(
        &mut self,
        request: &str,
        stdout_parser: &mut FrameParser,
        stderr_parser: &mut FrameParser,
        reply: &mut Reply,
        events: Option<&mpsc::Sender<CellEvent>>,
    ) -> Result<()> {
        let Process { stdin, stdout, stderr, .. } = &mut self.process;
        let write_request = async {
            if let Some(stdin) = stdin {
                // If the write fails, the interpreter is gone, and the reads see its streams end.
                let _ = stdin.write_all(request.as_bytes()).await;
            }
            Ok(())
        };
        let mut is_value = false;
        let on_frame = |frame_kind, data: &[u8], printed: &mut KeptOutput| {
            if frame_kind == kind::NEW_RESULT {
                is_value = data == VALUE_MARK;
            }
            let result = reply.add_frame(frame_kind, data)?;
            if let KeptOutput::Shown(screen) = printed {
                screen.draw_lines(&shorten(&text_for_model(result), PAGE_BYTES));
            }
            let to_event = if is_value { CellEvent::Value } else { CellEvent::Display };
            events.map(|_| to_event(result.clone()))
        };
        tokio::try_join!(
            write_request,
            read_cell(stdout, stdout_parser, on_frame, events, CellEvent::Stdout),
            read_cell(stderr, stderr_parser, |_, _, _| None, events, CellEvent::Stderr),
        )?;
        Ok(())
    }
}

/// Awaits a cell's exchange, and returns whether the cell timed out. At its timeout the cell gets
/// `SIGINT`, and if it does not stop within the grace period, the interpreter is killed.
async fn run_with_timeout(
    mut exchange: Pin<&mut impl Future<Output = Result<()>>>,
    control: &dyn ProcessControl,
    timeout: Duration,
    marker: &str,
) -> Result<bool> {
    let mut end_of_cell = frame_prefix(marker);
    end_of_cell.push(kind::END_OF_CELL);

    // Where it can, the guest sends the signal, so that a pause of the host does not count as the
    // cell's time. The guest cancels the alarm when it sees `end_of_cell` in the output.
    if control.set_alarm(timeout, &end_of_cell) {
        let time_allowed = timeout.saturating_add(GRACE_PERIOD);
        if let Some(result) =
            deadline::within_running_time(time_allowed, control, &mut exchange).await
        {
            result?;
            return Ok(control.has_alarm_fired());
        }
    } else {
        if let Some(result) = deadline::within(timeout, &mut exchange).await {
            result?;
            return Ok(false);
        }
        interrupt(exchange, control).await?;
        return Ok(true);
    }

    kill(exchange, control).await?;
    Ok(true)
}

/// Sends the cell `SIGINT`, and kills the interpreter if the cell does not stop in time.
async fn interrupt(
    mut exchange: Pin<&mut impl Future<Output = Result<()>>>,
    control: &dyn ProcessControl,
) -> Result<()> {
    control.signal(SIGINT);
    match deadline::within(GRACE_PERIOD, &mut exchange).await {
        Some(result) => result,
        None => kill(exchange, control).await,
    }
}

async fn kill(
    exchange: Pin<&mut impl Future<Output = Result<()>>>,
    control: &dyn ProcessControl,
) -> Result<()> {
    control.kill();
    // The streams end with the process, so this collects the last of the output.
    deadline::within(GRACE_PERIOD, exchange).await.unwrap_or(Ok(()))
}

async fn receiver_gone(events: Option<&mpsc::Sender<CellEvent>>) {
    match events {
        Some(events) => events.closed().await,
        None => std::future::pending().await,
    }
}

/// Reads one output stream until the end of the cell, or the end of the stream.
async fn read_cell(
    stream: &mut Option<OutputStream>,
    parser: &mut FrameParser,
    mut on_frame: impl FnMut(u8, &[u8], &mut KeptOutput) -> Option<CellEvent>,
    events: Option<&mpsc::Sender<CellEvent>>,
    text_event: fn(String) -> CellEvent,
) -> Result<()> {
    let Some(stream) = stream else {
        return Ok(());
    };
    let mut decoder = Utf8Stream::default();
    while !parser.has_cell_ended {
        parser.buffer.reserve(READ_BUFFER_BYTES);
        // A stream's `io::Error` wraps the cagekit error that ended the sandbox.
        let bytes_read = stream
            .read_buf(&mut parser.buffer)
            .await
            .map_err(|error| error.downcast().unwrap_or(Error::SandboxClosed))?;
        if bytes_read == 0 {
            break;
        }
        let mut results = Vec::new();
        parser.parse(|kind, data, printed| results.extend(on_frame(kind, data, printed)));
        if let Some(events) = events {
            let fresh = parser.fresh.replace(Vec::new()).filter(|bytes| !bytes.is_empty());
            let text = fresh.map(|bytes| text_event(decoder.decode(&bytes)));
            for event in text.into_iter().chain(results) {
                let _ = events.send(event).await;
            }
        }
        // Drawing a flood takes time, in which other tasks must get their turn.
        if bytes_read >= READ_BUFFER_BYTES {
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}
