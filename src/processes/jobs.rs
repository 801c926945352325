//! Background processes, whose output is kept until somebody reads it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::screen::{KeptOutput, Screen};
use cagekit_core::sync::lock;
use cagekit_core::text::shorten;
use cagekit_core::{
    Error, Exit, HeadAndTail, InputStream, OutputStream, Process, ProcessControl, Program, Result,
};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

const MAX_JOBS: usize = 64;
const MAX_UNREAD_BYTES: u64 = 256 * 1024;
const MAX_SHOWN_COMMAND_BYTES: usize = 200;
const READ_BUFFER_BYTES: usize = 16 * 1024;
const SIGINT: i32 = 2;
const SIGKILL: u8 = 9;
const CTRL_C: &str = "\u{3}";

/// How long `kill` waits for the last output of the killed process.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// How long `write` waits for a process to make room for more input.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest line that a terminal passes on. It drops the rest of a longer one, and says nothing.
const MAX_TERMINAL_LINE_BYTES: usize = 4095;

/// A model's read goes on until the process has been quiet for this long, so that it gets a whole
/// answer and not only its first line. It goes on for at most `MAX_BURST`.
const QUIET_TIME: Duration = Duration::from_millis(100);
const MAX_BURST: Duration = Duration::from_secs(1);

/// Who started a job, which decides whether it has input, and how its output is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobKind {
    /// A program's job has no input, and its output is exact.
    Program,
    /// A model's job takes input, and its output is kept as a terminal shows it.
    Model,
    /// A model's job on a terminal.
    ModelOnTerminal,
}

/// A background process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Job {
    /// The job's number in this sandbox, counting from 1.
    pub id: u32,
    /// The process id inside the sandbox.
    pub pid: u32,
    /// The command that the job runs, shortened if it is long.
    pub command: String,
    /// How the process ended, or `None` while it runs.
    pub exit: Option<Exit>,
}

/// What a background process has printed since it was last read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobOutput {
    /// The process, as it is now. If it has ended, `text` is the last of its output.
    pub job: Job,
    /// Standard output and standard error together, in the order in which they arrived. For a process
    /// that a model started, these are the lines that have changed, as a terminal shows them.
    pub text: String,
    /// Whether there was more than 256 KiB, so that the middle was cut.
    pub truncated: bool,
}

struct JobState {
    job: Job,
    unread: KeptOutput,
    /// How many bytes have arrived since the last read.
    new_bytes: usize,
    /// How many of those are probably the terminal's echo of the input, and so not yet an answer.
    echo_bytes: usize,
}

impl JobState {
    fn has_news(&self) -> bool {
        self.new_bytes > self.echo_bytes || self.job.exit.is_some()
    }
}

#[derive(Clone)]
struct Entry {
    /// The state is in a watch channel, so that a reader can wait for it to change.
    state: watch::Sender<JobState>,
    control: Arc<dyn ProcessControl>,
    kind: JobKind,
    input: Arc<tokio::sync::Mutex<Option<InputStream>>>,
}

impl Entry {
    fn job(&self) -> Job {
        self.state.borrow().job.clone()
    }

    /// Waits up to `wait` for output or an exit, and returns whether either came.
    async fn wait_for_news(&self, wait: Duration) -> bool {
        timeout(wait, self.state.subscribe().wait_for(JobState::has_news)).await.is_ok()
    }

    fn take_output(&self) -> JobOutput {
        let mut output = JobOutput { job: self.job(), text: String::new(), truncated: false };
        // The exit is read together with the output, so that no output can follow a reported exit.
        self.state.send_modify(|state| {
            (output.text, output.truncated) = state.unread.take_text();
            output.job.exit = state.job.exit;
            state.new_bytes = 0;
            state.echo_bytes = 0;
        });
        output
    }
}

/// The background processes of one sandbox, by id.
#[derive(Default)]
pub(crate) struct Jobs {
    entries: Mutex<BTreeMap<u32, Entry>>,
}

impl Jobs {
    /// Makes a job of a spawned process, and starts collecting its output.
    ///
    /// If the table is full, the oldest job that has ended is forgotten. If none has ended, the new
    /// process is killed, and this fails.
    pub(crate) fn add(
        &self,
        mut process: Process,
        program: &Program,
        kind: JobKind,
    ) -> Result<Job> {
        let mut entries = lock(&self.entries);
        let id = match entries.last_key_value() {
            Some((last_id, _)) => last_id.saturating_add(1),
            None => 1,
        };
        if entries.len() >= MAX_JOBS {
            let ended = entries.iter().find(|(_, entry)| entry.state.borrow().job.exit.is_some());
            let Some((&ended_id, _)) = ended else {
                process.kill();
                let cause = format!("{MAX_JOBS} background processes are running");
                return Err(Error::exhausted(cause, "kill one first"));
            };
            entries.remove(&ended_id);
        }

        let command = shorten(&program.to_string(), MAX_SHOWN_COMMAND_BYTES);
        let job = Job { id, pid: process.pid, command, exit: None };
        let unread = match kind {
            JobKind::Program => KeptOutput::Exact(HeadAndTail::new(MAX_UNREAD_BYTES)),
            JobKind::Model => KeptOutput::Shown(Screen::for_pipe(MAX_UNREAD_BYTES)),
            JobKind::ModelOnTerminal => KeptOutput::Shown(Screen::for_terminal(MAX_UNREAD_BYTES)),
        };
        let state = JobState { job: job.clone(), unread, new_bytes: 0, echo_bytes: 0 };
        let input = process.stdin.take().filter(|_| kind != JobKind::Program);
        let entry = Entry {
            state: watch::Sender::new(state),
            control: process.control(),
            kind,
            input: Arc::new(input.into()),
        };
        entries.insert(id, entry.clone());
        tokio::spawn(follow_job(entry, process.stdout.take(), process.stderr.take()));
        Ok(job)
    }

    pub(crate) fn list(&self) -> Vec<Job> {
        lock(&self.entries).values().map(Entry::job).collect()
    }

    fn find(&self, id: u32) -> Result<Entry> {
        lock(&self.entries).get(&id).cloned().ok_or_else(|| {
            Error::invalid_argument(format!("there is no background process {id}"), "list them")
        })
    }

    /// Takes a job's unread output. If there is none, this waits up to `wait` for output or an exit.
    pub(crate) async fn read(&self, id: u32, wait: Duration) -> Result<JobOutput> {
        let entry = self.find(id)?;
        entry.wait_for_news(wait).await;
        Ok(entry.take_output())
    }

    /// Like [`read`](Self::read), and also waits for the end of a burst of output.
    pub(crate) async fn read_burst(&self, id: u32, wait: Duration) -> Result<JobOutput> {
        let entry = self.find(id)?;
        if entry.wait_for_news(wait).await {
            let end = Instant::now() + wait.min(MAX_BURST);
            let mut state = entry.state.subscribe();
            while entry.job().exit.is_none() && Instant::now() < end {
                if timeout_at(end.min(Instant::now() + QUIET_TIME), state.changed()).await.is_err()
                {
                    break;
                }
            }
        }
        Ok(entry.take_output())
    }

    /// Like [`read`](Self::read), and waits for output that has `expected`.
    pub(crate) async fn read_until(
        &self,
        id: u32,
        wait: Duration,
        expected: &str,
    ) -> Result<JobOutput> {
        let entry = self.find(id)?;
        let is_ready =
            |state: &JobState| state.job.exit.is_some() || state.unread.contains(expected);
        let appears = async {
            let mut state = entry.state.subscribe();
            while !is_ready(&state.borrow_and_update()) {
                let _ = state.changed().await;
                tokio::time::sleep(QUIET_TIME).await;
            }
        };
        let _ = timeout(wait, appears).await;
        Ok(entry.take_output())
    }

    /// Sends `text` to a job's input, and then ends the input if `close` is set.
    pub(crate) async fn write(&self, id: u32, text: &str, close: bool) -> Result<Job> {
        let entry = self.find(id)?;
        let is_terminal = entry.kind == JobKind::ModelOnTerminal;
        if is_terminal && text.split(['\n', '\r']).any(|line| line.len() >= MAX_TERMINAL_LINE_BYTES)
        {
            let cause = "a terminal cuts a line of over 4,094 bytes";
            return Err(Error::invalid_argument(cause, "send shorter lines, or put it in a file"));
        }

        // Only a terminal turns Ctrl-C into a signal, but it can mean nothing else.
        if text == CTRL_C && entry.kind == JobKind::Model && entry.job().exit.is_none() {
            entry.control.signal(SIGINT);
            return Ok(entry.job());
        }

        let mut input = entry.input.lock().await;
        let Some(stream) = input.as_mut().filter(|_| entry.job().exit.is_none()) else {
            return Err(no_input_error(&entry.job()));
        };
        if is_terminal {
            // The echo of a line feed has a carriage return too.
            let echo_bytes = text.len() + text.matches(['\n', '\r']).count();
            entry.state.send_modify(|state| state.echo_bytes = state.new_bytes + echo_bytes);
        }

        let mut unsent = text.as_bytes();
        let written = timeout(WRITE_TIMEOUT, stream.write_all_buf(&mut unsent)).await;
        match written {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                return Err(match error.downcast() {
                    Ok(Error::File(_)) | Err(_) => no_input_error(&entry.job()),
                    Ok(error) => error,
                });
            }
            Err(_) => {
                let sent = text.len() - unsent.len();
                let cause = format!("process {id} is not reading, and only {sent} bytes were sent");
                return Err(Error::exhausted(cause, "read its output to see why, or kill it"));
            }
        }
        if close {
            *input = None;
        }
        Ok(entry.job())
    }

    pub(crate) async fn kill(&self, id: u32) -> Result<Job> {
        let entry = self.find(id)?;
        entry.control.kill();
        let exit = entry.control.wait().await?;

        // Wait for `follow_job`, so that a later `list` or `read` also shows the exit.
        let has_ended = |state: &JobState| state.job.exit.is_some();
        let _ = timeout(DRAIN_TIMEOUT, entry.state.subscribe().wait_for(has_ended)).await;
        Ok(Job { exit: Some(exit), ..entry.job() })
    }
}

fn no_input_error(job: &Job) -> Error {
    let cause = match job.exit {
        Some(exit) => format!("process {} has exited with {}", job.id, exit.exit_code),
        None => format!("the input of process {} is closed", job.id),
    };
    Error::invalid_argument(cause, "start it again with process_start")
}

/// Collects a job's output, and stores its exit once both streams have ended.
async fn follow_job(entry: Entry, stdout: Option<OutputStream>, stderr: Option<OutputStream>) {
    let (exit, (), ()) = tokio::join!(
        entry.control.wait(),
        collect_output(stdout, &entry.state),
        collect_output(stderr, &entry.state),
    );
    // The wait fails only when the sandbox has ended, which kills every process.
    let exit = exit.unwrap_or(Exit::by_signal(SIGKILL));
    entry.state.send_modify(|state| state.job.exit = Some(exit));
    entry.input.lock().await.take();
}

async fn collect_output(stream: Option<OutputStream>, state: &watch::Sender<JobState>) {
    let Some(mut stream) = stream else {
        return;
    };
    let mut chunk = Vec::with_capacity(READ_BUFFER_BYTES);
    while let Ok(bytes_read) = stream.read_buf(&mut chunk).await
        && bytes_read > 0
    {
        state.send_modify(|state| {
            state.unread.keep(&chunk);
            state.new_bytes = state.new_bytes.saturating_add(chunk.len());
        });
        chunk.clear();
        // Drawing a flood takes time, in which other tasks must get their turn.
        tokio::task::yield_now().await;
    }
}
