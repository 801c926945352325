//! The RPC service `process.Process`, which starts commands and controls them.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::Program;
use cagekit_core::text::shorten;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::connect::{StreamRequest, UnaryResult, empty_response};
use super::target::{TargetAndUser, TargetSandbox};
use super::{paths, process_events};
use crate::http::extract::Json;
use crate::http::headers::single_header;
use crate::http::large_reply::LargeReply;
use crate::service::caller::Caller;
use crate::service::commands::{CommandOptions, Selector, check_tag};
use crate::service::events;
use crate::service::failure::{Failure, Result};

const SIGTERM: i32 = 15;

/// A command's description is limited, because it stays in memory while the command runs.
const MAX_DESCRIPTION_BYTES: usize = 4096;

#[derive(Deserialize)]
pub(super) struct StartRequest {
    process: ProcessConfig,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ProcessConfig {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Deserialize)]
struct Pty {
    size: PtySize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PtySize {
    cols: u16,
    rows: u16,
}

impl ProcessConfig {
    /// Returns what `List` shows: this configuration, or if that is too large, a truncated command.
    fn description(&self) -> Value {
        let full = json!(self);
        if full.to_string().len() <= MAX_DESCRIPTION_BYTES {
            full
        } else {
            json!({ "cmd": shorten(&self.program().to_string(), MAX_DESCRIPTION_BYTES) })
        }
    }

    /// Returns the program to run, without the login shell in which the SDKs wrap each command.
    ///
    /// A login shell would reset the profile's `PATH`, and an image may not have `/bin/bash`.
    fn program(&self) -> Program {
        match (self.cmd.as_str(), self.args.as_slice()) {
            ("/bin/bash", [first, second, script]) if first == "-l" && second == "-c" => {
                Program::bash(script)
            }
            (program, args) => Program::Argv([&[program.to_owned()], args].concat()),
        }
    }
}

pub(super) async fn start(
    TargetAndUser(entry, user): TargetAndUser,
    headers: HeaderMap,
    StreamRequest(request): StreamRequest<StartRequest>,
) -> Result<Response> {
    check_tag(request.tag.as_deref().unwrap_or_default())?;

    let sandbox = &entry.handle;
    let config = request.process;
    let options = CommandOptions {
        tag: request.tag,
        description: config.description(),
        is_terminal: request.pty.is_some(),
        timeout: requested_timeout(&headers),
    };

    let busy = sandbox.keep_busy();
    let mut spawn = sandbox.spawn(config.program()).kill_after(options.timeout);
    if let Some(Pty { size }) = request.pty {
        spawn = spawn.pty(size.cols, size.rows);
    }
    let cwd = config.cwd.map(|cwd| paths::absolute(sandbox, &user, &cwd));
    if let Some(name) = user.other_name {
        spawn = spawn.user(name);
    }
    let mut process = events::with_env_and_cwd(spawn, config.envs, cwd).await?;
    if request.stdin == Some(false) && !options.is_terminal {
        process.close_stdin();
    }

    let attachment = entry.commands.register(process, options)?;
    Ok(process_events::response(attachment, busy))
}

/// Reads Connect's timeout header. Zero, or a value that is not a number, means no timeout.
fn requested_timeout(headers: &HeaderMap) -> Option<Duration> {
    let milliseconds: u64 = single_header(headers, "connect-timeout-ms")?.parse().ok()?;
    if milliseconds == 0 { None } else { Some(Duration::from_millis(milliseconds)) }
}

/// A request about one running command. `T` has the call's other fields.
#[derive(Deserialize)]
pub(super) struct CommandRequest<T = NoFields> {
    process: Selector,
    #[serde(flatten)]
    fields: T,
}

#[derive(Deserialize)]
pub(super) struct NoFields {}

pub(super) async fn attach(
    TargetSandbox(entry): TargetSandbox,
    StreamRequest(request): StreamRequest<CommandRequest>,
) -> Result<Response> {
    let command = entry.commands.find(&request.process)?;
    let busy = entry.handle.keep_busy();
    Ok(process_events::response(command.attach()?, busy))
}

pub(super) async fn list(
    caller: Caller,
    TargetSandbox(entry): TargetSandbox,
    _: Json<NoFields>,
) -> Result<LargeReply<Value>> {
    let list = async {
        let mut processes = Vec::new();
        for command in entry.commands.list() {
            processes.push(json!({
                "pid": command.pid,
                "tag": command.tag,
                "config": command.description,
            }));
        }
        Ok(json!({ "processes": processes }))
    };
    LargeReply::build(&caller.tenant, list).await
}

#[derive(Deserialize)]
pub(super) struct ResizeFields {
    pty: Pty,
}

pub(super) async fn resize(
    TargetSandbox(entry): TargetSandbox,
    Json(request): Json<CommandRequest<ResizeFields>>,
) -> UnaryResult {
    let PtySize { cols, rows } = request.fields.pty.size;
    entry.commands.find(&request.process)?.control.resize(cols, rows);
    Ok(empty_response())
}

#[derive(Deserialize)]
pub(super) struct InputFields {
    input: Input,
}

/// Input for a command, in base64.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Stdin(String),
    Pty(String),
}

pub(super) async fn send_input(
    TargetSandbox(entry): TargetSandbox,
    Json(request): Json<CommandRequest<InputFields>>,
) -> UnaryResult {
    let (Input::Stdin(encoded) | Input::Pty(encoded)) = request.fields.input;
    let bytes = BASE64_STANDARD
        .decode(encoded)
        .map_err(|_| Failure::invalid("the input is not base64", "encode it"))?;

    let command = entry.commands.find(&request.process)?;
    let _busy = entry.handle.keep_busy();
    let closed = || Failure::invalid("the command's input is closed", "start it with `stdin` on");
    let mut guard = command.stdin.lock().await;
    let stdin = guard.as_mut().ok_or_else(closed)?;
    stdin.write_all(&bytes).await.map_err(|_| closed())?;
    Ok(empty_response())
}

pub(super) async fn close_stdin(
    TargetSandbox(entry): TargetSandbox,
    Json(request): Json<CommandRequest>,
) -> UnaryResult {
    let command = entry.commands.find(&request.process)?;
    if command.is_terminal {
        return Err(Failure::invalid("a terminal's input cannot be closed", "send Ctrl-D"));
    }
    *command.stdin.lock().await = None;
    Ok(empty_response())
}

#[derive(Deserialize)]
pub(super) struct SignalFields {
    signal: Signal,
}

#[derive(Deserialize)]
enum Signal {
    #[serde(rename = "SIGNAL_SIGTERM")]
    Terminate,
    #[serde(rename = "SIGNAL_SIGKILL")]
    Kill,
}

pub(super) async fn send_signal(
    TargetSandbox(entry): TargetSandbox,
    Json(request): Json<CommandRequest<SignalFields>>,
) -> UnaryResult {
    let command = entry.commands.find(&request.process)?;
    match request.fields.signal {
        Signal::Terminate => command.control.signal(SIGTERM),
        Signal::Kill => {
            command.control.kill();
            command.control.wait().await?;
        }
    }
    Ok(empty_response())
}
