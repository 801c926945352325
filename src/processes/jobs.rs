//! Background processes whose output is kept until somebody asks for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::text::shorten;
use cagekit_core::{
    Error, Exit, HeadAndTail, OutputStream, Process, ProcessControl, Program, Result,
};
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

use crate::lock;

const MOST_JOBS: usize = 64;
const UNREAD_BYTES: u64 = 256 * 1024;

/// A background process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Job {
    /// Its number in this sandbox, from 1.
    pub id: u32,
    /// Its process id inside.
    pub pid: u32,
    /// What it runs, shortened.
    pub command: String,
    /// How it ended, if it has.
    pub exit: Option<Exit>,
}

/// What a background process has printed since it was last read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobOutput {
    /// The process, as it is now. If it has ended, this is the last of its output.
    pub job: Job,
    /// Both of its streams, as they arrived.
    pub text: String,
    /// Whether there was more than 256 KiB, and the middle was cut.
    pub truncated: bool,
}

struct State {
    job: Job,
    unread: HeadAndTail,
    has_news: bool,
}

#[derive(Clone)]
struct Entry {
    state: watch::Sender<State>,
    control: Arc<dyn ProcessControl>,
}

#[derive(Default)]
pub(crate) struct Jobs(Mutex<BTreeMap<u32, Entry>>);

impl Jobs {
    /// Past the limit it forgets the oldest that has ended, or else kills this one.
    pub(crate) fn adopt(&self, mut process: Process, program: &Program) -> Result<Job> {
        let mut entries = lock(&self.0);
        let id = entries.last_key_value().map_or(1, |(last, _)| last.saturating_add(1));
        if entries.len() >= MOST_JOBS
            && entries
                .extract_if(.., |_, entry| entry.state.borrow().job.exit.is_some())
                .next()
                .is_none()
        {
            process.kill();
            let cause = format!("{MOST_JOBS} background processes are running");
            return Err(Error::exhausted(cause, "kill one first"));
        }
        let job =
            Job { id, pid: process.pid, command: shorten(&program.to_string(), 200), exit: None };
        let state =
            State { job: job.clone(), unread: HeadAndTail::new(UNREAD_BYTES), has_news: false };
        let Entry { state, control } = entries
            .entry(id)
            .or_insert(Entry { state: watch::Sender::new(state), control: process.control() })
            .clone();
        let (stdout, stderr) = (process.stdout.take(), process.stderr.take());
        tokio::spawn(async move {
            let (exit, (), ()) =
                tokio::join!(control.wait(), collect(stdout, &state), collect(stderr, &state));
            state.send_modify(|state| state.job.exit = Some(exit.unwrap_or(Exit::by_signal(9))));
        });
        Ok(job)
    }

    pub(crate) fn list(&self) -> Vec<Job> {
        lock(&self.0).values().map(|entry| entry.state.borrow().job.clone()).collect()
    }

    fn find(&self, id: u32) -> Result<Entry> {
        let unknown =
            || Error::invalid_argument(format!("there is no background process {id}"), "list them");
        lock(&self.0).get(&id).cloned().ok_or_else(unknown)
    }

    /// If there is nothing new, it waits this long for something.
    pub(crate) async fn read(&self, id: u32, wait: Duration) -> Result<JobOutput> {
        let state = self.find(id)?.state;
        let has_news = |state: &State| state.has_news || state.job.exit.is_some();
        let _ = tokio::time::timeout(wait, state.subscribe().wait_for(has_news)).await;
        let (mut job, mut unread) = (state.borrow().job.clone(), HeadAndTail::new(UNREAD_BYTES));
        state.send_modify(|state| {
            std::mem::swap(&mut state.unread, &mut unread);
            (job.exit, state.has_news) = (state.job.exit, false);
        });
        let (text, truncated) = unread.into_text();
        Ok(JobOutput { job, text, truncated })
    }

    pub(crate) async fn kill(&self, id: u32) -> Result<Job> {
        let Entry { state, control } = self.find(id)?;
        control.kill();
        let exit = control.wait().await?;
        let _ = tokio::time::timeout(
            Duration::from_secs(5),
            state.subscribe().wait_for(|s| s.job.exit.is_some()),
        )
        .await;
        Ok(Job { exit: Some(exit), ..state.borrow().job.clone() })
    }
}

async fn collect(stream: Option<OutputStream>, state: &watch::Sender<State>) {
    let (Some(mut stream), mut piece) = (stream, Vec::with_capacity(16 * 1024)) else { return };
    while let Ok(1..) = stream.read_buf(&mut piece).await {
        state.send_modify(|state| {
            state.unread.keep(&piece);
            state.has_news = true;
        });
        piece.clear();
    }
}
