//! Background processes, whose output is kept until somebody reads it.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::sync::lock;
use cagekit_core::text::shorten;
use cagekit_core::{
    Error, Exit, HeadAndTail, OutputStream, Process, ProcessControl, Program, Result,
};
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::timeout;

const MAX_JOBS: usize = 64;
const MAX_UNREAD_BYTES: u64 = 256 * 1024;
const MAX_SHOWN_COMMAND_BYTES: usize = 200;
const READ_BUFFER_BYTES: usize = 16 * 1024;
const SIGKILL: u8 = 9;

/// How long `kill` waits for the last output of the killed process.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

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
    /// Standard output and standard error together, in the order in which they arrived.
    pub text: String,
    /// Whether there was more than 256 KiB, so that the middle was cut.
    pub truncated: bool,
}

struct JobState {
    job: Job,
    unread: HeadAndTail,
    has_new_output: bool,
}

#[derive(Clone)]
struct Entry {
    /// The state is in a watch channel, so that a reader can wait for it to change.
    state: watch::Sender<JobState>,
    control: Arc<dyn ProcessControl>,
}

impl Entry {
    fn job(&self) -> Job {
        self.state.borrow().job.clone()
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
    pub(crate) fn add(&self, mut process: Process, program: &Program) -> Result<Job> {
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
        let state = JobState {
            job: job.clone(),
            unread: HeadAndTail::new(MAX_UNREAD_BYTES),
            has_new_output: false,
        };
        let entry = Entry { state: watch::Sender::new(state), control: process.control() };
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
        let is_ready = |state: &JobState| state.has_new_output || state.job.exit.is_some();
        let _ = timeout(wait, entry.state.subscribe().wait_for(is_ready)).await;

        let mut job = entry.job();
        let mut unread = HeadAndTail::new(MAX_UNREAD_BYTES);
        // The exit is read together with the output, so that no output can follow a reported exit.
        entry.state.send_modify(|state| {
            mem::swap(&mut state.unread, &mut unread);
            state.has_new_output = false;
            job.exit = state.job.exit;
        });
        let (text, truncated) = unread.into_text();
        Ok(JobOutput { job, text, truncated })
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
            state.has_new_output = true;
        });
        chunk.clear();
    }
}
