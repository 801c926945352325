//! The calls of `process.Process`.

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

use super::commands::{Launch, Selector};
use super::connect::{self, Opening};
use super::inside::{Inside, absolute};
use crate::http::extract::Json;
use crate::http::large_reply::{Bulky, bulky};
use crate::middleware::{Caller, header};
use crate::service::events as output;
use crate::service::failure::{Failure, Result};

const SIGTERM: i32 = 15;

/// The server keeps these while the command runs.
const MAX_TAG_BYTES: usize = 256;
const MAX_LISTED_BYTES: usize = 4096;

type Answer = Result<axum::Json<Value>>;

fn done() -> Answer {
    Ok(axum::Json(json!({})))
}

#[derive(Deserialize)]
pub(super) struct Start {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Deserialize)]
struct Terminal {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

impl Config {
    fn for_listing(&self) -> Value {
        let whole = json!(self);
        match whole.to_string().len() <= MAX_LISTED_BYTES {
            true => whole,
            false => json!({ "cmd": shorten(&self.program().to_string(), MAX_LISTED_BYTES) }),
        }
    }

    /// The SDKs wrap each command in a login shell, which would reset the profile's `PATH`, and
    /// which an image may lack.
    fn program(&self) -> Program {
        match (self.cmd.as_str(), self.args.as_slice()) {
            ("/bin/bash", [login, c, script]) if login == "-l" && c == "-c" => {
                Program::bash(script)
            }
            (program, args) => Program::Argv([&[program.to_owned()], args].concat()),
        }
    }
}

pub(super) async fn start(
    Inside(entry): Inside,
    headers: HeaderMap,
    Opening(start): Opening<Start>,
) -> Result<Response> {
    let (sandbox, config) = (&entry.handle, start.process);
    if start.tag.as_ref().is_some_and(|tag| tag.len() > MAX_TAG_BYTES) {
        return Err(Failure::invalid(
            format!("the tag is over {MAX_TAG_BYTES} bytes"),
            "shorten it",
        ));
    }
    let milliseconds = header(&headers, "connect-timeout-ms").and_then(|it| it.parse().ok());
    let launch = Launch {
        tag: start.tag,
        config: config.for_listing(),
        is_terminal: start.pty.is_some(),
        timeout: milliseconds.filter(|&it| it > 0).map(Duration::from_millis),
    };
    let (busy, mut spawn) = (sandbox.keep_busy(), sandbox.spawn(config.program()));
    if let Some(Terminal { size }) = start.pty {
        spawn = spawn.pty(size.cols, size.rows);
    }
    let cwd = config.cwd.map(|cwd| absolute(sandbox, &cwd));
    let mut process = output::placed(spawn.kill_after(launch.timeout), config.envs, cwd).await?;
    if start.stdin == Some(false) && !launch.is_terminal {
        process.close_stdin();
    }
    entry.commands.adopt(process, launch, busy).map(connect::stream)
}

/// A call about one command.
#[derive(Deserialize)]
pub(super) struct About<T = Nothing> {
    process: Selector,
    #[serde(flatten)]
    more: T,
}

#[derive(Deserialize)]
pub(super) struct Nothing {}

pub(super) async fn attach(
    Inside(entry): Inside,
    Opening(call): Opening<About>,
) -> Result<Response> {
    entry.commands.find(&call.process)?.attach(entry.handle.keep_busy()).map(connect::stream)
}

pub(super) async fn list(
    caller: Caller,
    Inside(entry): Inside,
    _: Json<Nothing>,
) -> Result<Bulky<Value>> {
    bulky(&caller.tenant, async { Ok(json!({ "processes": entry.commands.list() })) }).await
}

#[derive(Deserialize)]
pub(super) struct Resize {
    pty: Terminal,
}

pub(super) async fn resize(Inside(entry): Inside, Json(call): Json<About<Resize>>) -> Answer {
    let Size { cols, rows } = call.more.pty.size;
    entry.commands.find(&call.process)?.control.resize(cols, rows);
    done()
}

#[derive(Deserialize)]
pub(super) struct Typing {
    input: Input,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Stdin(String),
    Pty(String),
}

pub(super) async fn send_input(Inside(entry): Inside, Json(call): Json<About<Typing>>) -> Answer {
    let (Input::Stdin(encoded) | Input::Pty(encoded)) = call.more.input;
    let bytes = BASE64_STANDARD.decode(encoded);
    let bytes = bytes.map_err(|_| Failure::invalid("the input is not base64", "encode it"))?;
    let (command, _in_use) = (entry.commands.find(&call.process)?, entry.handle.keep_busy());
    let closed = || Failure::invalid("the command's input is closed", "start it with `stdin` on");
    let stdin = &mut *command.stdin.lock().await;
    stdin.as_mut().ok_or_else(closed)?.write_all(&bytes).await.map_err(|_| closed())?;
    done()
}

pub(super) async fn close_stdin(Inside(entry): Inside, Json(call): Json<About>) -> Answer {
    let command = entry.commands.find(&call.process)?;
    if command.is_terminal {
        return Err(Failure::invalid("a terminal's input cannot be closed", "send Ctrl-D"));
    }
    command.stdin.lock().await.take();
    done()
}

#[derive(Deserialize)]
pub(super) struct Signalling {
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
    Inside(entry): Inside,
    Json(call): Json<About<Signalling>>,
) -> Answer {
    let control = &entry.commands.find(&call.process)?.control;
    match call.more.signal {
        Signal::Terminate => control.signal(SIGTERM),
        Signal::Kill => {
            control.kill();
            control.wait().await?;
        }
    }
    done()
}
