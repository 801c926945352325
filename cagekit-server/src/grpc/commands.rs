//! Commands that run to their end, and background processes.

use cagekit::backend::{Command, RunRequest};
use cagekit::{Job, Program};
use cagekit_core::OutputChunk;
use cagekit_proto::convert::{duration_from_proto, required};
use cagekit_proto::v1::{self, command_event::Kind};
use tokio::sync::mpsc;
use tonic::Request;

use super::replies::{Replies, unless_stalled};
use super::requests::count_names;
use crate::service::caller::Caller;
use crate::service::failure::Result;
use crate::service::streams::produced_by;

pub(super) fn event(kind: Kind) -> v1::CommandEvent {
    v1::CommandEvent { kind: Some(kind) }
}

pub(super) fn command_from_proto(caller: &Caller, message: Option<v1::Command>) -> Result<Command> {
    let command = Command::try_from(required(message, "command")?)?;
    count_words(caller, &command.program)?;
    count_names(caller, command.env.len())?;
    Ok(command)
}

fn count_words(caller: &Caller, program: &Program) -> Result<()> {
    match program {
        Program::Argv(argv) => count_names(caller, argv.len()),
        _ => Ok(()),
    }
}

pub(super) async fn run(
    caller: &Caller,
    request: Request<v1::RunRequest>,
) -> Result<Replies<v1::CommandEvent>> {
    let request = request.into_inner();
    let entry = caller.sandbox(&request.sandbox)?;
    let mut run = RunRequest::new(command_from_proto(caller, request.command)?);
    run.timeout = run.command.timeout.take();
    run.stdin = request.stdin.into();
    // All of the output goes to the client, so the server keeps none.
    run.max_output = Some(0);

    let events = produced_by(async move |events| {
        let (sender, mut chunks) = mpsc::channel(1);
        run.chunks = Some(sender);
        let pass_on = async {
            while let Some(chunk) = chunks.recv().await {
                let kind = match chunk {
                    OutputChunk::Stdout(bytes) => Kind::Stdout(bytes.into()),
                    OutputChunk::Stderr(bytes) => Kind::Stderr(bytes.into()),
                };
                let _ = events.send(event(kind)).await;
            }
        };
        let running = entry.unless_overfull(entry.handle.as_sandbox().run(run));
        let (output, ()) = tokio::join!(biased; running, pass_on);
        let _ = events.send(event(Kind::Exit((&output?).into()))).await;
        Ok(())
    });
    unless_stalled(caller, events).await
}

pub(super) async fn start_process(
    caller: &Caller,
    request: v1::StartProcessRequest,
) -> Result<v1::Job> {
    let program = Program::try_from(required(request.program, "program")?)?;
    count_words(caller, &program)?;
    Ok(job(caller.sandbox(&request.sandbox)?.handle.processes().start(program).await?))
}

pub(super) async fn list_processes(caller: &Caller, request: v1::SandboxId) -> Result<v1::JobList> {
    let jobs = caller.sandbox(&request.sandbox)?.handle.processes().list().await?;
    Ok(v1::JobList { jobs: jobs.into_iter().map(job).collect() })
}

pub(super) async fn read_process(
    caller: &Caller,
    request: v1::ReadProcessRequest,
) -> Result<v1::JobOutput> {
    let wait = duration_from_proto(request.wait)?.unwrap_or_default();
    let output =
        caller.sandbox(&request.sandbox)?.handle.processes().read(request.id, wait).await?;
    Ok(v1::JobOutput { job: Some(job(output.job)), text: output.text, truncated: output.truncated })
}

pub(super) async fn kill_process(
    caller: &Caller,
    request: v1::KillProcessRequest,
) -> Result<v1::Job> {
    Ok(job(caller.sandbox(&request.sandbox)?.handle.processes().kill(request.id).await?))
}

fn job(job: Job) -> v1::Job {
    v1::Job { id: job.id, pid: job.pid, command: job.command, exit: job.exit.map(Into::into) }
}
