//! The calls that talk to a running process: `Spawn` to its own, and `Attach` to a shared terminal.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use cagekit::backend::Command;
use cagekit::{InputStream, OutputStream, ProcessControl};
use cagekit_proto::convert::{required, to_u16};
use cagekit_proto::v1::command_event::Kind as Reply;
use cagekit_proto::v1::spawn_request::Kind as Order;
use cagekit_proto::{INPUT_WINDOW_BYTES, v1};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Mutex, mpsc, watch};
use tonic::{Request, Streaming};

use super::commands::{command_from_proto, event};
use super::replies::{Replies, from_task};
use super::requests::first;
use crate::service::caller::Caller;
use crate::service::commands::{CommandOptions, Selector, check_tag};
use crate::service::entry::SandboxEntry;
use crate::service::events::{Event, KillOnDrop};
use crate::service::failure::{Failure, Result};

const READ_BYTES: usize = 64 << 10;
const MAX_SIGNAL: i32 = 64;

type Events = mpsc::Sender<v1::CommandEvent>;
type SharedInput = Arc<Mutex<Option<InputStream>>>;

/// What a client's first request asks for.
struct Start {
    entry: Arc<SandboxEntry>,
    command: Command,
    output_window: u32,
    name: String,
}

async fn read_start(caller: &Caller, orders: &mut Streaming<v1::SpawnRequest>) -> Result<Start> {
    let Some(Order::Start(start)) = first(orders).await?.kind else {
        return Err(Failure::invalid("the first request is not `start`", "send that first"));
    };
    let mut command = command_from_proto(caller, start.command)?;
    command.pipe_stdin = true;
    command.terminal = start.terminal.map(terminal_size).transpose()?;
    if command.terminal.is_some() {
        command.env.entry("TERM".to_owned()).or_insert_with(|| "xterm-256color".to_owned());
    }
    let entry = caller.sandbox(&start.sandbox)?;
    Ok(Start { entry, command, output_window: start.output_window, name: start.name })
}

fn terminal_size(size: v1::TerminalSize) -> Result<(u16, u16)> {
    Ok((to_u16(size.columns, "columns")?, to_u16(size.rows, "rows")?))
}

pub(super) async fn spawn(
    caller: &Caller,
    request: Request<Streaming<v1::SpawnRequest>>,
) -> Result<Replies<v1::CommandEvent>> {
    let mut orders = request.into_inner();
    let Start { entry, command, output_window, .. } = read_start(caller, &mut orders).await?;
    let timeout = command.timeout;
    let mut process = entry.handle.as_sandbox().spawn(command).await?;
    let kill_guard = timeout.map(|_| KillOnDrop(process.control()));

    Ok(from_task(async move |events| {
        let _kill_guard = kill_guard;
        let _ = events.send(event(Reply::Started(process.pid))).await;
        let control = process.control();
        let windows = [Window::new(output_window), Window::new(output_window)];
        let stdin = Arc::new(Mutex::new(process.stdin.take()));

        let send_outputs = async {
            tokio::try_join!(
                send_output(process.stdout.take(), &windows[0], &events, Reply::Stdout),
                send_output(process.stderr.take(), &windows[1], &events, Reply::Stderr),
            )
        };
        let send_exit = async {
            let exit = cagekit_core::wait_or_kill(Arc::clone(&control), timeout).await?;
            let _ = events.send(event(Reply::Exit(exit.into()))).await;
            Ok::<_, Failure>(())
        };
        let report = async {
            // With a window, a client may wait for the exit before it reads the output.
            if output_window > 0 {
                tokio::try_join!(send_outputs, send_exit)?;
                return Ok(());
            }
            send_outputs.await?;
            send_exit.await
        };
        let target = Target { control: &*control, stdin, closes_stdin: true, windows: &windows };
        tokio::select! {
            reported = report => reported,
            failure = target.obey(orders, &events) => Err(failure),
        }
    }))
}

pub(super) async fn attach(
    caller: &Caller,
    request: Request<Streaming<v1::SpawnRequest>>,
) -> Result<Replies<v1::CommandEvent>> {
    let mut orders = request.into_inner();
    let Start { entry, command, name, .. } = read_start(caller, &mut orders).await?;
    let (columns, rows) = required(command.terminal, "terminal")?;
    check_tag(&name)?;

    let mut attachment = match entry.commands.find(&Selector::Tag(name.clone())) {
        Ok(running) => {
            running.control.resize(columns, rows);
            running.attach()?
        }
        Err(_) => {
            let description = json!({ "cmd": name });
            let timeout = command.timeout;
            let options =
                CommandOptions { tag: Some(name), description, is_terminal: true, timeout };
            entry.commands.register(entry.handle.as_sandbox().spawn(command).await?, options)?
        }
    };

    let busy = entry.handle.keep_busy();
    let stall_timeout = caller.tenant.limits.client_timeout;
    Ok(from_task(async move |events| {
        let _busy = busy;
        let command = attachment.command;
        let _ = events.send(event(Reply::Started(command.pid))).await;
        let report = async {
            while let Some(happened) = attachment.events.recv().await {
                let reply = match happened {
                    Event::Stdout(bytes) | Event::Stderr(bytes) => Reply::Stdout(bytes),
                    Event::End(exit) => Reply::Exit(exit?.into()),
                };
                // A client that does not read would stop the terminal for the others too.
                let sending = events.send_timeout(event(reply), stall_timeout);
                sending.await.map_err(|_| Failure::unread(stall_timeout))?;
            }
            Ok(())
        };
        let stdin = Arc::clone(&command.stdin);
        let target =
            Target { control: &*command.control, stdin, closes_stdin: false, windows: &[] };
        tokio::select! {
            reported = report => reported,
            failure = target.obey(orders, &events) => Err(failure),
        }
    }))
}

/// How many more bytes of one stream may be sent. It is `None` once the client discards the stream.
struct Window(watch::Sender<Option<u64>>);

impl Window {
    fn new(bytes: u32) -> Self {
        Self(watch::Sender::new(Some(if bytes == 0 { u64::MAX } else { bytes.into() })))
    }

    async fn wait_for_room(&self) -> Option<u64> {
        *self.0.subscribe().wait_for(|room| *room != Some(0)).await.ok()?
    }

    fn change(&self, change: impl FnOnce(u64) -> Option<u64>) {
        self.0.send_modify(|room| *room = room.and_then(change));
    }
}

/// Sends one output stream, and an empty chunk at its end.
async fn send_output(
    output: Option<OutputStream>,
    window: &Window,
    events: &Events,
    to_reply: fn(Bytes) -> Reply,
) -> Result<()> {
    let Some(mut output) = output else { return Ok(()) };
    let mut buffer = BytesMut::new();
    while let Some(room) = window.wait_for_room().await {
        buffer.reserve(READ_BYTES);
        let mut allowed = (&mut output).take(room.min(READ_BYTES as u64));
        // A stream's `io::Error` wraps the error that ended the sandbox.
        let count = allowed.read_buf(&mut buffer).await.map_err(|error| {
            error.downcast::<cagekit::Error>().map_or_else(Failure::internal, Failure::from)
        })?;
        window.change(|room| Some(room.saturating_sub(count as u64)));
        let _ = events.send(event(to_reply(buffer.split().freeze()))).await;
        if count == 0 {
            break;
        }
    }
    Ok(())
}

/// The process that a client's later requests are for.
struct Target<'a> {
    control: &'a dyn ProcessControl,
    stdin: SharedInput,
    /// Whether the input is this client's to close.
    closes_stdin: bool,
    /// The windows of standard output and standard error.
    windows: &'a [Window],
}

impl Target<'_> {
    /// Carries out the client's requests. This returns only if one is wrong.
    async fn obey(&self, orders: Streaming<v1::SpawnRequest>, events: &Events) -> Failure {
        // The input waits in a queue, so that a process that does not read holds up no signal.
        let (queue, queued) = tokio::io::duplex(INPUT_WINDOW_BYTES);
        let give_input = async {
            self.give_input(queued, events).await;
            Ok(())
        };
        match tokio::try_join!(self.read_orders(orders, queue), give_input) {
            Ok(_) => std::future::pending().await,
            Err(failure) => failure,
        }
    }

    async fn read_orders(
        &self,
        mut orders: Streaming<v1::SpawnRequest>,
        mut queue: DuplexStream,
    ) -> Result<()> {
        while let Some(order) = orders.message().await? {
            match required(order.kind, "kind")? {
                // The client has been told if the input is closed.
                Order::Stdin(bytes) => drop(queue.write_all(&bytes).await),
                Order::CloseStdin(()) => drop(queue.shutdown().await),
                Order::Signal(signal @ 1..=MAX_SIGNAL) => self.control.signal(signal),
                Order::Signal(other) => {
                    return Err(Failure::invalid(
                        format!("{other} is not a signal"),
                        "give 1 to 64",
                    ));
                }
                Order::Kill(()) => self.control.kill(),
                Order::Resize(size) => {
                    let (columns, rows) = terminal_size(size)?;
                    self.control.resize(columns, rows);
                }
                Order::OutputTaken(taken) => {
                    if let Some(window) = self.windows.get(taken.stream() as usize) {
                        let bytes = u64::from(taken.bytes);
                        window.change(|room| (!taken.discard).then(|| room.saturating_add(bytes)));
                    }
                }
                Order::Start(_) => {
                    return Err(Failure::invalid("`start` came twice", "make a call for each"));
                }
            }
        }
        Ok(())
    }

    async fn give_input(&self, mut queued: DuplexStream, events: &Events) {
        let mut chunk = Vec::new();
        loop {
            chunk.clear();
            chunk.reserve(READ_BYTES);
            if !queued.read_buf(&mut chunk).await.is_ok_and(|count| count > 0) {
                break;
            }
            let is_written = match &mut *self.stdin.lock().await {
                Some(stdin) => stdin.write_all(&chunk).await.is_ok(),
                None => false,
            };
            if !is_written {
                let _ = events.send(event(Reply::InputClosed(()))).await;
                break;
            }
            let _ = events.send(event(Reply::InputTaken(chunk.len() as u32))).await;
        }
        if self.closes_stdin {
            *self.stdin.lock().await = None;
        }
    }
}
