//! A process as a stream of events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use cagekit::{Error, Exit, OutputStream, Process, ProcessControl, Spawn};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio_util::io::ReaderStream;

use crate::service::failure::Result;

const PIECE_BYTES: usize = 32 << 10;

pub(crate) enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last.
    End(Result<Exit>),
}

pub(crate) fn placed(spawn: Spawn, env: BTreeMap<String, String>, cwd: Option<String>) -> Spawn {
    let spawn = env.into_iter().fold(spawn, |spawn, (name, value)| spawn.env(name, value));
    cwd.into_iter().fold(spawn, Spawn::cwd)
}

/// Nothing is buffered: a process whose events are not taken pauses, though its time runs on.
/// Dropping the stream kills it, unless it has ended. `timeout` is the one that it was started with.
pub(crate) fn events(
    process: &mut Process,
    timeout: Option<Duration>,
) -> BoxStream<'static, Event> {
    let (control, running) = (process.control(), KillOnDrop(process.control()));
    let ending = tokio::spawn(cagekit_core::wait_or_kill(control, timeout));
    let end = async move {
        let (ending, _running) = (ending.await.unwrap_or(Err(Error::SandboxClosed)), running);
        Event::End(ending.map_err(Into::into))
    };
    let stdout = pieces(process.stdout.take()).map(Event::Stdout);
    let stderr = pieces(process.stderr.take()).map(Event::Stderr);
    stream::select(stdout, stderr).chain(stream::once(end)).boxed()
}

/// A sandbox that is lost shows in the wait.
fn pieces(stream: Option<OutputStream>) -> impl Stream<Item = Bytes> {
    let pieces = stream::iter(stream).flat_map(|it| ReaderStream::with_capacity(it, PIECE_BYTES));
    pieces.filter_map(async |piece| piece.ok())
}

struct KillOnDrop(Arc<dyn ProcessControl>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // What an ended command left in the background is meant to stay.
        if !self.0.has_exited() {
            self.0.kill();
        }
    }
}
