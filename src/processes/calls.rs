//! The methods behind `sandbox.processes()`.

use std::fmt;
use std::sync::Arc;

use cagekit_core::policy::IntoDuration;
use cagekit_core::{Program, Result, Spawn};
use serde_json::json;

use super::jobs::{Job, JobKind, JobOutput, Jobs};
use crate::errors::as_argument_error;
use crate::session::{Caller, CheckedSandbox, Session};

/// A sandbox's background processes: those started here, and those that a model started with
/// `process_start`. Up to 64 are kept.
///
/// ```no_run
/// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
/// let server = sandbox.processes().start("python3 -u -m http.server 8000").await?;
/// let output = sandbox.processes().read(server.id, "5s").await?;
/// println!("{}", output.text);
/// sandbox.processes().kill(server.id).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
pub struct Processes<'a> {
    session: &'a Arc<Session>,
    jobs: &'a Jobs,
}

impl<'a> Processes<'a> {
    pub(crate) fn new(session: &'a Arc<Session>, jobs: &'a Jobs) -> Self {
        Self { session, jobs }
    }
}

impl Processes<'_> {
    /// Starts a command with no input and no timeout, and keeps its output.
    pub async fn start(self, program: impl Into<Program>) -> Result<Job> {
        let program = program.into();
        let sandbox = CheckedSandbox::new(self.session, Caller::Program);
        let process = Spawn::new(sandbox, program.clone()).await?;
        self.jobs.add(process, &program, JobKind::Program)
    }

    /// Returns all the processes, oldest first.
    pub async fn list(self) -> Result<Vec<Job>> {
        let list = async { Ok(self.jobs.list()) };
        let admission = &self.session.admission;
        admission.admit_and_run("processes.list", json!({}), list, |jobs| json!(jobs.len())).await
    }

    /// Takes what a process has printed since it was last read. If there is nothing new, this waits
    /// up to `wait` for more.
    pub async fn read(self, id: u32, wait: impl IntoDuration) -> Result<JobOutput> {
        let wait = wait.into_duration().map_err(as_argument_error)?;
        let read = self.jobs.read(id, wait);
        let summarise = |output: &JobOutput| json!(output.job.exit);
        let admission = &self.session.admission;
        admission.admit_and_run("processes.read", json!({ "id": id }), read, summarise).await
    }

    /// Kills a process, and everything that it started.
    pub async fn kill(self, id: u32) -> Result<Job> {
        let kill = self.jobs.kill(id);
        let summarise = |job: &Job| json!(job.exit);
        let admission = &self.session.admission;
        admission.admit_and_run("processes.kill", json!({ "id": id }), kill, summarise).await
    }
}

impl fmt::Debug for Processes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processes").field(&self.session.policy.id).finish()
    }
}
