//! The calls that start a command: `run` and `spawn`.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use cagekit::policy::Size;
use cagekit::{Output, Program, Run};
use cagekit_core::sync::lock;

use super::target::{SandboxOrContext, Target};
use crate::arguments::{Arguments, Content};
use crate::process::SharedProcess;
use crate::task::{Work, ask_caller, work};
use crate::{Data, Failure, Input, Object, Result};

/// Columns and rows.
const DEFAULT_TERMINAL_SIZE: (u16, u16) = (80, 24);

pub(super) fn run(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let program = arguments.required("cmd")?;
    let prefer_bash = arguments.flag("prefer_bash")?;
    let program = match program {
        Program::Shell(script) if prefer_bash => Program::Bash(script),
        program => program,
    };

    let mut run = sandbox.run(program).check(arguments.flag("check")?);
    for (name, value) in arguments.text_table("env")? {
        run = run.env(name, value);
    }
    if let Some(cwd) = arguments.optional::<String>("cwd")? {
        run = run.cwd(cwd);
    }
    if let Some(user) = arguments.optional::<String>("user")? {
        run = run.user(user);
    }
    if let Some(Content(bytes)) = arguments.optional("stdin")? {
        run = run.stdin(bytes);
    }
    if let Some(timeout) = arguments.duration("timeout")? {
        run = run.timeout(timeout);
    }
    if let Some(size) = arguments.optional::<Size>("max_output")? {
        run = run.max_output(size);
    }

    let mut listeners = Vec::new();
    if let Some(listener) = Listener::take(arguments, "on_stdout", "on_stdout_bytes")? {
        run = if listener.wants_bytes {
            run.on_stdout_bytes(listener.collector())
        } else {
            run.on_stdout(listener.collector())
        };
        listeners.push(listener);
    }
    if let Some(listener) = Listener::take(arguments, "on_stderr", "on_stderr_bytes")? {
        run = if listener.wants_bytes {
            run.on_stderr_bytes(listener.collector())
        } else {
            run.on_stderr(listener.collector())
        };
        listeners.push(listener);
    }
    Ok(work(run_to_end(run, listeners)))
}

/// Runs the command, and passes its output to the listeners' callbacks as it arrives.
///
/// The command's output is not read while a callback is busy. So a slow callback slows the command
/// down, and no output piles up in memory.
async fn run_to_end(run: Run<'static>, listeners: Vec<Listener>) -> cagekit::Result<Output> {
    let mut running = run.into_future();
    loop {
        // Wait until the command has ended, or a listener has output to deliver.
        let state = poll_fn(|cx| match running.as_mut().poll(cx) {
            Poll::Pending if !listeners.iter().any(Listener::has_pending) => Poll::Pending,
            state => Poll::Ready(state),
        })
        .await;

        for listener in &listeners {
            listener.deliver().await;
        }
        if let Poll::Ready(output) = state {
            return output;
        }
    }
}

/// A callback for one of a command's output streams.
struct Listener {
    callback: &'static str,
    wants_bytes: bool,
    /// The output that the callback has not been given yet.
    pending: Arc<Mutex<Vec<u8>>>,
}

impl Listener {
    /// Reads the options for one stream's text callback and bytes callback. Only one may be given.
    fn take(
        arguments: &mut Arguments,
        text_callback: &'static str,
        bytes_callback: &'static str,
    ) -> Result<Option<Self>> {
        let wants_text = arguments.has_function(text_callback)?;
        let wants_bytes = arguments.has_function(bytes_callback)?;
        let callback = match (wants_text, wants_bytes) {
            (false, false) => return Ok(None),
            (true, false) => text_callback,
            (false, true) => bytes_callback,
            (true, true) => {
                let text = arguments.spelling.of(text_callback);
                let bytes = arguments.spelling.of(bytes_callback);
                return Err(Failure::Type(format!("`{text}` and `{bytes}` are given; keep one")));
            }
        };
        Ok(Some(Self { callback, wants_bytes, pending: Arc::default() }))
    }

    /// Returns a function that adds text or bytes to the pending output.
    fn collector<T: AsRef<[u8]> + ?Sized>(&self) -> impl FnMut(&T) + Send + use<T> {
        let pending = Arc::clone(&self.pending);
        move |chunk| lock(&pending).extend_from_slice(chunk.as_ref())
    }

    fn has_pending(&self) -> bool {
        !lock(&self.pending).is_empty()
    }

    /// Passes all pending output to the callback in one piece, so that even a slow callback soon
    /// catches up with a command that has ended.
    async fn deliver(&self) {
        let output = std::mem::take(&mut *lock(&self.pending));
        if output.is_empty() {
            return;
        }
        let value: Data = if self.wants_bytes {
            output.into()
        } else {
            // The library has decoded the stream already, so nothing is lost here.
            String::from_utf8_lossy(&output).into_owned().into()
        };
        // If the callback raises an error, the binding cancels this call and raises that error.
        let _ = ask_caller(self.callback, vec![value]).await;
    }
}

pub(super) fn spawn(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox_or_context()?;
    let mut spawn = sandbox.spawn(arguments.required("cmd")?);
    for (name, value) in arguments.text_table("env")? {
        spawn = spawn.env(name, value);
    }
    if let Some(cwd) = arguments.optional::<String>("cwd")? {
        spawn = spawn.cwd(cwd);
    }
    if let Some(user) = arguments.optional::<String>("user")? {
        spawn = spawn.user(user);
    }
    if let Some((columns, rows)) = take_terminal_size(arguments)? {
        spawn = spawn.pty(columns, rows);
    }

    let kept_open = match sandbox {
        SandboxOrContext::Sandbox(_) => target.object().cloned(),
        SandboxOrContext::Context(_) => None,
    };
    Ok(work(async {
        spawn.await.map(|process| Object::new(SharedProcess::new(process, kept_open)))
    }))
}

/// Reads the `pty` argument: a boolean, a pair of columns and rows, or a table with those names.
fn take_terminal_size(arguments: &mut Arguments) -> Result<Option<(u16, u16)>> {
    let table = match arguments.required("pty")? {
        Input::Nothing | Input::Bool(false) => return Ok(None),
        Input::Bool(true) => return Ok(Some(DEFAULT_TERMINAL_SIZE)),
        Input::List(pair) if pair.len() == 2 => {
            let names = ["columns".to_owned(), "rows".to_owned()];
            Input::Map(names.into_iter().zip(pair).collect())
        }
        table @ Input::Map(_) => table,
        other => {
            return Err(Failure::wrong_type("pty", "a boolean, or columns and rows", other.kind()));
        }
    };
    let mut fields = Arguments::new(table, "pty", arguments.spelling)?;
    let columns = fields.required("columns")?;
    let rows = fields.required("rows")?;
    fields.finish()?;
    Ok(Some((columns, rows)))
}
