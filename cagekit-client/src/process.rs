//! A spawned process, over one `Spawn` or `Attach` call.
//!
//! The call carries the input, both outputs, the signals and the exit. So that none of them holds up
//! another, each side sends only as many bytes as the other has room for.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use async_trait::async_trait;
use bytes::Bytes;
use cagekit_core::sync::lock;
use cagekit_core::{Command, Error, Exit, FileError, Process, ProcessControl, Result};
use cagekit_proto::v1::command_event::Kind as Event;
use cagekit_proto::v1::spawn_request::Kind as Request;
use cagekit_proto::{CHUNK_BYTES, INPUT_WINDOW_BYTES, v1};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::errors::cut_short;
use crate::server::Client;
use crate::session::Session;

/// How much of each output stream may arrive unread.
const OUTPUT_WINDOW_BYTES: usize = 512 << 10;

/// Starts a command. With a `terminal_name`, joins the shared terminal of that name if it is running.
pub(crate) async fn spawn(
    session: &Arc<Session>,
    command: Command,
    terminal_name: Option<&str>,
) -> Result<Process> {
    let has_stdin = command.pipe_stdin;
    let has_timeout = command.timeout.is_some();
    let start = v1::Start {
        sandbox: session.id.clone(),
        terminal: command.terminal.map(|(columns, rows)| terminal_size(columns, rows)),
        command: Some(command.try_into()?),
        output_window: OUTPUT_WINDOW_BYTES as u32,
        name: terminal_name.unwrap_or_default().to_owned(),
    };

    let open = |mut client: Client, start| async move {
        let (requests, queued) = mpsc::unbounded_channel();
        let _ = requests.send(v1::SpawnRequest { kind: Some(Request::Start(start)) });
        let all = UnboundedReceiverStream::new(queued);
        let response = match terminal_name {
            Some(_) => client.attach(all).await?,
            None => client.spawn(all).await?,
        };
        Ok(response.map(|events| (requests, events)))
    };
    let (requests, mut events) = session.call(start, open).await?;
    let first = session.next(&mut events).await?.and_then(|event| event.kind);
    let Some(Event::Started(pid)) = first else { return Err(cut_short()) };

    let call = Arc::new(Call {
        requests,
        has_timeout,
        exit: watch::Sender::new(None),
        failure: Mutex::default(),
        input: Mutex::new(InputState { room: INPUT_WINDOW_BYTES, ..InputState::default() }),
    });
    let (stdout, stdout_feed) = OutputReader::new(&call, v1::OutputStream::Stdout);
    let (stderr, stderr_feed) = OutputReader::new(&call, v1::OutputStream::Stderr);
    let feeds = Feeds { stdout: Some(stdout_feed), stderr: Some(stderr_feed) };
    tokio::spawn(receive(Arc::clone(session), Arc::clone(&call), events, feeds));

    let mut process = Process::new(pid, call.clone());
    process.stdin = Some(Box::new(InputWriter(call)));
    if !has_stdin {
        process.close_stdin();
    }
    process.stdout = Some(Box::new(stdout));
    process.stderr = Some(Box::new(stderr));
    Ok(process)
}

fn terminal_size(columns: u16, rows: u16) -> v1::TerminalSize {
    v1::TerminalSize { columns: columns.into(), rows: rows.into() }
}

/// What a process's streams and its control share.
struct Call {
    requests: mpsc::UnboundedSender<v1::SpawnRequest>,
    has_timeout: bool,
    exit: watch::Sender<Option<Result<Exit>>>,
    /// Why the call broke off, if it did.
    failure: Mutex<Option<Error>>,
    input: Mutex<InputState>,
}

#[derive(Default)]
struct InputState {
    /// How many more bytes the server has room for.
    room: usize,
    is_closed: bool,
    waiting_writer: Option<Waker>,
}

impl Call {
    /// A request for a call that has ended is dropped. Waiting for the process reports why.
    fn send(&self, request: Request) {
        let _ = self.requests.send(v1::SpawnRequest { kind: Some(request) });
    }

    fn change_input(&self, change: impl FnOnce(&mut InputState)) {
        let mut input = lock(&self.input);
        change(&mut input);
        if let Some(writer) = input.waiting_writer.take() {
            writer.wake();
        }
    }

    fn set_exit(&self, exit: Result<Exit>) {
        self.change_input(|input| input.is_closed = true);
        self.exit.send_modify(|known| {
            known.get_or_insert(exit);
        });
    }
}

/// The pipes that lead to the readers of the output. One is `None` once its stream has ended.
struct Feeds {
    stdout: Option<DuplexStream>,
    stderr: Option<DuplexStream>,
}

/// Passes the server's events on until the call ends, even if the process's handle has been dropped.
/// Ending the call sooner could lose a kill or some input that is still on its way.
async fn receive(
    session: Arc<Session>,
    call: Arc<Call>,
    mut events: Streaming<v1::CommandEvent>,
    mut feeds: Feeds,
) {
    let failure = loop {
        let event = match session.next(&mut events).await {
            Ok(Some(event)) => event,
            Ok(None) if call.has_exited() => return,
            Ok(None) => break cut_short(),
            Err(error) => break error,
        };
        match event.kind {
            Some(Event::Stdout(chunk)) => feed(&mut feeds.stdout, &chunk).await,
            Some(Event::Stderr(chunk)) => feed(&mut feeds.stderr, &chunk).await,
            Some(Event::InputTaken(bytes)) => {
                call.change_input(|input| input.room = input.room.saturating_add(bytes as usize));
            }
            Some(Event::InputClosed(())) => call.change_input(|input| input.is_closed = true),
            Some(Event::Exit(exit)) => {
                session.fetch_denials().await;
                call.set_exit(Ok((&exit).into()));
            }
            Some(Event::Started(_)) | None => {}
        }
    };
    *lock(&call.failure) = Some(failure.clone());
    call.set_exit(Err(failure));
}

async fn feed(pipe: &mut Option<DuplexStream>, chunk: &[u8]) {
    if let Some(open) = pipe
        && (chunk.is_empty() || open.write_all(chunk).await.is_err())
    {
        *pipe = None;
    }
}

#[async_trait]
impl ProcessControl for Call {
    async fn wait(&self) -> Result<Exit> {
        let _ = self.exit.subscribe().wait_for(Option::is_some).await;
        self.exit.borrow().clone().unwrap_or(Err(Error::SandboxClosed))
    }

    fn signal(&self, signal: i32) {
        self.send(Request::Signal(signal));
    }

    fn kill(&self) {
        self.send(Request::Kill(()));
    }

    fn resize(&self, columns: u16, rows: u16) {
        self.send(Request::Resize(terminal_size(columns, rows)));
    }

    fn has_exited(&self) -> bool {
        self.exit.borrow().is_some()
    }

    fn enforces_timeout(&self) -> bool {
        self.has_timeout
    }
}

struct InputWriter(Arc<Call>);

impl AsyncWrite for InputWriter {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut input = lock(&self.0.input);
        if input.is_closed {
            let closed = || FileError::from_errno(FileError::BROKEN_PIPE, "stdin").into();
            return Poll::Ready(Err(lock(&self.0.failure).clone().unwrap_or_else(closed).into()));
        }
        if input.room == 0 {
            input.waiting_writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = bytes.len().min(input.room).min(CHUNK_BYTES);
        input.room -= count;
        self.0.send(Request::Stdin(Bytes::copy_from_slice(&bytes[..count])));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.close();
        Poll::Ready(Ok(()))
    }
}

impl InputWriter {
    fn close(&self) {
        self.0.change_input(|input| input.is_closed = true);
        self.0.send(Request::CloseStdin(()));
    }
}

impl Drop for InputWriter {
    fn drop(&mut self) {
        self.close();
    }
}

struct OutputReader {
    call: Arc<Call>,
    stream: v1::OutputStream,
    pipe: DuplexStream,
    /// The bytes that have been read, and that the server has not been told of.
    unconfirmed: usize,
    has_ended: bool,
}

impl OutputReader {
    /// Returns a reader, and the pipe that feeds it.
    fn new(call: &Arc<Call>, stream: v1::OutputStream) -> (Self, DuplexStream) {
        let (pipe, feed) = tokio::io::duplex(OUTPUT_WINDOW_BYTES);
        (Self { call: Arc::clone(call), stream, pipe, unconfirmed: 0, has_ended: false }, feed)
    }

    fn confirm(&mut self, discard: bool) {
        let bytes = std::mem::take(&mut self.unconfirmed) as u32;
        let taken = v1::OutputTaken { stream: self.stream.into(), bytes, discard };
        self.call.send(Request::OutputTaken(taken));
    }
}

impl AsyncRead for OutputReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.pipe).poll_read(cx, buffer))?;
        let count = room - buffer.remaining();

        if count == 0 && room > 0 {
            self.has_ended = true;
            if let Some(failure) = lock(&self.call.failure).clone() {
                return Poll::Ready(Err(failure.into()));
            }
        }
        self.unconfirmed += count;
        if self.unconfirmed >= OUTPUT_WINDOW_BYTES / 4 {
            self.confirm(false);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for OutputReader {
    fn drop(&mut self) {
        if !self.has_ended {
            self.confirm(true);
        }
    }
}
