//! The methods behind `sandbox.processes()`.

use std::fmt;

use cagekit_core::policy::IntoDuration;
use cagekit_core::{Program, Result};

use super::jobs::{Job, JobOutput};
use crate::errors::as_argument_error;
use crate::handle::HandleCalls;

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
pub struct Processes<'a>(pub(crate) &'a dyn HandleCalls);

impl Processes<'_> {
    /// Starts a command with no input and no timeout, and keeps its output.
    pub async fn start(self, program: impl Into<Program>) -> Result<Job> {
        self.0.start_process(program.into()).await
    }

    /// Returns all the processes, oldest first.
    pub async fn list(self) -> Result<Vec<Job>> {
        self.0.list_processes().await
    }

    /// Takes what a process has printed since it was last read. If there is nothing new, this waits
    /// up to `wait` for more.
    pub async fn read(self, id: u32, wait: impl IntoDuration) -> Result<JobOutput> {
        self.0.read_process(id, wait.into_duration().map_err(as_argument_error)?).await
    }

    /// Kills a process, and everything that it started.
    pub async fn kill(self, id: u32) -> Result<Job> {
        self.0.kill_process(id).await
    }
}

impl fmt::Debug for Processes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processes").field(&self.0.policy().id).finish()
    }
}
