//! Background processes, whose output is kept until it is read.

use cagekit::Job;
use cagekit::policy::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reply;
use super::exec::Command;
use super::parameters::ProcessId;
use crate::http::extract::{Json, Sandbox};
use crate::service::failure::Result;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewProcess {
    command: Command,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadProcess {
    /// How long to wait if there is nothing new. The default is not to wait.
    wait: Option<Span>,
}

/// A background process.
#[derive(Serialize, JsonSchema)]
pub(super) struct ProcessInfo {
    /// Its number in the sandbox, counting from 1.
    id: u32,
    pid: u32,
    command: String,
    /// The exit status, or 128 + n after signal n. It is null while the process runs.
    exit_code: Option<i32>,
    /// The limit that the process reached.
    limit: Option<&'static str>,
}

impl From<Job> for ProcessInfo {
    fn from(Job { id, pid, command, exit, .. }: Job) -> Self {
        let limit = exit.and_then(|exit| exit.limit).map(|limit| limit.name());
        Self { id, pid, command, exit_code: exit.map(|exit| exit.exit_code), limit }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Processes {
    processes: Vec<ProcessInfo>,
}

/// What a background process has printed since it was last read.
#[derive(Serialize, JsonSchema)]
pub(super) struct ProcessOutput {
    process: ProcessInfo,
    /// Standard output and standard error together.
    text: String,
    /// Whether there was over 256 KiB, so that the middle was cut.
    truncated: bool,
}

pub(super) async fn start_process(
    Sandbox(entry): Sandbox,
    Json(request): Json<NewProcess>,
) -> Result<Reply<ProcessInfo, 201>> {
    Ok(Reply(entry.handle.processes().start(request.command).await?.into()))
}

pub(super) async fn list_processes(Sandbox(entry): Sandbox) -> Result<Reply<Processes>> {
    let jobs = entry.handle.processes().list().await?;
    Ok(Reply(Processes { processes: jobs.into_iter().map(Into::into).collect() }))
}

pub(super) async fn read_process(
    Sandbox(entry): Sandbox,
    ProcessId(id): ProcessId,
    Json(request): Json<ReadProcess>,
) -> Result<Reply<ProcessOutput>> {
    let wait = request.wait.map(|wait| wait.duration()).unwrap_or_default();
    let output = entry.handle.processes().read(id, wait).await?;
    let process = output.job.into();
    Ok(Reply(ProcessOutput { process, text: output.text, truncated: output.truncated }))
}

pub(super) async fn kill_process(
    Sandbox(entry): Sandbox,
    ProcessId(id): ProcessId,
) -> Result<Reply<ProcessInfo>> {
    Ok(Reply(entry.handle.processes().kill(id).await?.into()))
}
