//! Sets a process up, and presents its output and exit as one stream of events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cagekit::{Error, Exit, OutputStream, Process, ProcessControl, Spawn};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use tokio_util::io::ReaderStream;

use super::failure::{Failure, Result};

const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(crate) enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    /// How the process ended. This is always the last event.
    End(Result<Exit>),
}

/// Adds the environment variables and the working directory that a request asked for.
pub(crate) fn with_env_and_cwd(
    mut spawn: Spawn,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
) -> Spawn {
    for (name, value) in env {
        spawn = spawn.env(name, value);
    }
    if let Some(cwd) = cwd {
        spawn = spawn.cwd(cwd);
    }
    spawn
}

/// Streams a process's events. `timeout` must be the timeout that the process was started with.
///
/// Nothing is buffered: while the stream is not read, the process blocks on its output, and its
/// timeout keeps running. Dropping the stream kills the process, unless it has already exited.
pub(crate) fn stream(
    process: &mut Process,
    timeout: Option<Duration>,
) -> BoxStream<'static, Event> {
    let kill_guard = KillOnDrop(process.control());
    let wait_task = tokio::spawn(cagekit_core::wait_or_kill(process.control(), timeout));
    let end = async move {
        let exit = wait_task.await.unwrap_or(Err(Error::SandboxClosed));
        drop(kill_guard);
        Event::End(exit.map_err(Failure::from))
    };

    let stdout = chunks(process.stdout.take()).map(Event::Stdout);
    let stderr = chunks(process.stderr.take()).map(Event::Stderr);
    stream::select(stdout, stderr).chain(stream::once(end)).boxed()
}

/// Passes events on, unless `failure` comes first. Then that is the last event, and the rest are dropped.
pub(crate) fn unless(
    events: BoxStream<'static, Event>,
    failure: impl Future<Output = Failure> + Send + 'static,
) -> BoxStream<'static, Event> {
    let next = async |state: Option<(BoxStream<'static, Event>, BoxFuture<'static, Failure>)>| {
        let (mut events, mut failure) = state?;
        tokio::select! {
            event = events.next() => match event? {
                end @ Event::End(_) => Some((end, None)),
                output => Some((output, Some((events, failure)))),
            },
            failure = &mut failure => Some((Event::End(Err(failure)), None)),
        }
    };
    stream::unfold(Some((events, failure.boxed())), next).boxed()
}

/// Reads output in chunks. Read errors are ignored, because waiting for the process reports a lost
/// sandbox.
fn chunks(output: Option<OutputStream>) -> impl Stream<Item = Bytes> {
    stream::iter(output)
        .flat_map(|output| ReaderStream::with_capacity(output, CHUNK_BYTES))
        .filter_map(async |chunk| chunk.ok())
}

/// Kills a process when it is dropped, unless the process has exited.
pub(crate) struct KillOnDrop(pub(crate) Arc<dyn ProcessControl>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // A kill would also end the background jobs of a command that has exited. Those must stay.
        if !self.0.has_exited() {
            self.0.kill();
        }
    }
}
