//! `run` and `spawn`.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use cagekit::policy::Size;
use cagekit::{Output, Program, Run};
use cagekit_core::sync::lock;
use cagekit_core::text::quoted;

use super::{Place, Running, Work, files, work};
use crate::arguments::{Arguments, Content, FromInput};
use crate::callbacks::ask_caller;
use crate::object::Held;
use crate::{Failure, Input, Object, Result};

const USUAL_TERMINAL: (u16, u16) = (80, 24);

/// Output that a callback has yet to hear, with that callback's name.
type Unheard = Arc<Mutex<Vec<(&'static str, String)>>>;

pub(super) fn prepare(name: &str, place: Place, given: &mut Arguments) -> Result<Work> {
    match name {
        "run" => run(&place, given),
        "spawn" => spawn(&place, given),
        _ => files::prepare(name, place, given),
    }
}

fn run(place: &Place, given: &mut Arguments) -> Result<Work> {
    let program = match (given.required("cmd")?, given.flag("prefer_bash")?) {
        (Program::Shell(script), true) => Program::Bash(script),
        (program, _) => program,
    };
    let mut run = place.run(program).check(given.flag("check")?);
    run = variables(given)?.into_iter().fold(run, |run, (name, value)| run.env(name, value));
    run = given.optional::<String>("cwd")?.into_iter().fold(run, Run::cwd);
    run = given.optional("stdin")?.into_iter().fold(run, |run, Content(bytes)| run.stdin(bytes));
    run = given.duration("timeout")?.into_iter().fold(run, Run::timeout);
    run = given.optional::<Size>("max_output")?.into_iter().fold(run, Run::max_output);

    let unheard = Unheard::default();
    let listener = |name| {
        let unheard = Arc::clone(&unheard);
        move |text: &str| lock(&unheard).push((name, text.to_owned()))
    };
    if given.has_function("on_stdout")? {
        run = run.on_stdout(listener("on_stdout"));
    }
    if given.has_function("on_stderr")? {
        run = run.on_stderr(listener("on_stderr"));
    }
    work(attend(run, unheard))
}

/// The command's output is not read while a callback is busy, so a slow one slows the command and
/// nothing piles up.
async fn attend(run: Run<'static>, unheard: Unheard) -> cagekit::Result<Output> {
    let mut running = run.into_future();
    loop {
        let progress = poll_fn(|cx| match running.as_mut().poll(cx) {
            Poll::Pending if lock(&unheard).is_empty() => Poll::Pending,
            progress => Poll::Ready(progress),
        });
        let progress = progress.await;
        let mut pieces = std::mem::take(&mut *lock(&unheard));
        // In one piece for each stream, a slow callback soon catches up with a dead command.
        pieces.sort_by_key(|(name, _)| *name == "on_stderr");
        for pieces in pieces.chunk_by(|a, b| a.0 == b.0) {
            let text = String::from_iter(pieces.iter().map(|(_, text)| text.as_str()));
            // If the callback raises, the binding cancels this call and raises that.
            let _ = ask_caller(pieces[0].0, vec![text.into()]).await;
        }
        if let Poll::Ready(output) = progress {
            return output;
        }
    }
}

fn spawn(place: &Place, given: &mut Arguments) -> Result<Work> {
    let mut spawn = place.spawn(given.required("cmd")?);
    spawn = variables(given)?.into_iter().fold(spawn, |it, (name, value)| it.env(name, value));
    spawn = given.optional::<String>("cwd")?.into_iter().fold(spawn, cagekit::Spawn::cwd);
    spawn = terminal(given)?.into_iter().fold(spawn, |it, (columns, rows)| it.pty(columns, rows));
    // A process does not keep its sandbox open in Rust. Here nobody can tell when that is dropped.
    let sandbox = match place {
        Place::Sandbox(sandbox) => Some(sandbox.clone()),
        Place::Context(_) => None,
    };
    work(async { spawn.await.map(|it| Object::new(Held::Process(Running::new(it, sandbox)))) })
}

fn variables(given: &mut Arguments) -> Result<Vec<(String, String)>> {
    let entries = given.optional::<Vec<(String, Input)>>("env")?.unwrap_or_default();
    let variable = |(name, value): (String, Input)| {
        String::from_input(value, &format!("env[{}]", quoted(&name))).map(|value| (name, value))
    };
    entries.into_iter().filter(|(_, it)| !matches!(it, Input::Nothing)).map(variable).collect()
}

fn terminal(given: &mut Arguments) -> Result<Option<(u16, u16)>> {
    let size = match given.required("pty")? {
        Input::Nothing | Input::Bool(false) => return Ok(None),
        Input::Bool(true) => return Ok(Some(USUAL_TERMINAL)),
        Input::List(pair) if pair.len() == 2 => {
            Input::Map(["columns", "rows"].map(String::from).into_iter().zip(pair).collect())
        }
        size @ Input::Map(_) => size,
        other => {
            return Err(Failure::wrong_type("pty", "a boolean, or columns and rows", other.kind()));
        }
    };
    let mut fields = Arguments::new(size, "pty", given.spelling)?;
    let size = (fields.required("columns")?, fields.required("rows")?);
    fields.finish().map(|()| Some(size))
}
