//! Runs a command to its end.
//!
//! The server sends all of the output and keeps none. This side keeps the head and the tail.

use std::sync::Arc;
use std::time::Instant;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{HeadAndTail, Listener, Output, Result, RunRequest};
use cagekit_proto::v1::{self, command_event::Kind};

use crate::errors::cut_short;
use crate::session::Session;
use crate::{call, process};

/// More input than this goes to a spawned process, because one request could not hold it.
const MAX_INLINE_STDIN_BYTES: usize = 1 << 20;

pub(crate) async fn run(
    session: &Arc<Session>,
    policy: &ResolvedPolicy,
    mut request: RunRequest<'_>,
) -> Result<Output> {
    let max_output = *request.max_output.get_or_insert(policy.max_output.bytes());
    if request.stdin.len() > MAX_INLINE_STDIN_BYTES {
        request.timeout.get_or_insert(policy.call_timeout.duration());
        return run_as_process(session, request).await;
    }

    let started = Instant::now();
    request.command.timeout = request.timeout;
    let message = v1::RunRequest {
        sandbox: session.id.clone(),
        command: Some(request.command.try_into()?),
        stdin: request.stdin.into(),
    };
    let mut stdout = Capture { kept: HeadAndTail::new(max_output), listener: request.on_stdout };
    let mut stderr = Capture { kept: HeadAndTail::new(max_output), listener: request.on_stderr };

    let mut events = call!(session, run, message)?;
    let mut exit = None;
    while let Some(event) = session.next(&mut events).await? {
        match event.kind {
            Some(Kind::Stdout(chunk)) => stdout.add(&chunk),
            Some(Kind::Stderr(chunk)) => stderr.add(&chunk),
            Some(Kind::Exit(how)) => exit = Some(how),
            _ => {}
        }
    }
    let exit = exit.ok_or_else(cut_short)?;
    // An empty chunk tells a listener that its stream has ended.
    stdout.add(&[]);
    stderr.add(&[]);
    session.fetch_denials().await;

    let (stdout, stderr) = (stdout.kept.finish(), stderr.kept.finish());
    let mut output = Output::new((&exit).into(), stdout, stderr, started.elapsed());
    output.denials = exit.denials.into_iter().map(Into::into).collect();
    Ok(output)
}

async fn run_as_process(session: &Arc<Session>, request: RunRequest<'_>) -> Result<Output> {
    let _busy = session.keep_busy();
    let denials = session.watch_denials();
    let mut output = request.run_to_end(|command| process::spawn(session, command, None)).await?;
    output.denials = denials.take();
    Ok(output)
}

struct Capture<'a> {
    kept: HeadAndTail,
    listener: Option<Listener<'a>>,
}

impl Capture<'_> {
    fn add(&mut self, chunk: &[u8]) {
        if let Some(listener) = &mut self.listener {
            listener(chunk);
        }
        self.kept.keep(chunk);
    }
}
