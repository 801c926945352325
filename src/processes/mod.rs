//! The methods behind `sandbox.processes()`.

pub(crate) mod forward;
pub(crate) mod jobs;

use std::fmt;
use std::sync::Arc;

use cagekit_core::policy::IntoDuration;
use cagekit_core::{Program, Result, Spawn};
use serde_json::json;

use crate::processes::jobs::{Job, JobOutput};
use crate::session::admission::Gate;

/// A sandbox's background processes: those started here, and those that a model started with
/// `process_start`. Up to 64 are kept.
#[derive(Clone, Copy)]
pub struct Processes<'a>(pub(crate) &'a Arc<Gate>);

impl Processes<'_> {
    /// Starts a command with no input and no timeout, and keeps its output.
    pub async fn start(self, program: impl Into<Program>) -> Result<Job> {
        let program = program.into();
        self.0.session.jobs.adopt(Spawn::new(self.0.clone(), program.clone()).await?, &program)
    }

    /// All of them, oldest first.
    pub async fn list(self) -> Result<Vec<Job>> {
        let session = &self.0.session;
        session
            .call("processes.list", json!({}), async { Ok(session.jobs.list()) }, |jobs| {
                json!(jobs.len())
            })
            .await
    }

    /// Takes what one has printed since it was last read. If there is nothing, it waits this long.
    pub async fn read(self, id: u32, wait: impl IntoDuration) -> Result<JobOutput> {
        let (session, wait) = (&self.0.session, wait.into_duration().map_err(crate::as_argument)?);
        session
            .call("processes.read", json!({ "id": id }), session.jobs.read(id, wait), |read| {
                json!(read.job.exit)
            })
            .await
    }

    /// Kills one, and all that it started.
    pub async fn kill(self, id: u32) -> Result<Job> {
        let session = &self.0.session;
        session
            .call("processes.kill", json!({ "id": id }), session.jobs.kill(id), |job| {
                json!(job.exit)
            })
            .await
    }
}

impl fmt::Debug for Processes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processes").field(&self.0.session.policy.id).finish()
    }
}
