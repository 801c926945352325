//! Every call, by its name.

mod commands;
mod files;
mod process;
mod sandbox;
mod snapshots;

use std::pin::Pin;
use std::sync::Arc;

use cagekit::{Error, Files, Program, Run, SandboxHandle, Spawn, ToolContext};
use cagekit_core::text::quoted;
use tokio::sync::watch;

pub(crate) use process::Running;
pub(crate) use snapshots::Named;

use crate::arguments::Arguments;
use crate::object::Held;
use crate::{Data, Failure, Input, Object, Result, Spelling, Task};

/// A call whose arguments have been checked. Nothing happens until it is polled.
type Work = Pin<Box<dyn Future<Output = Result<Data>> + Send>>;

fn work<T: Into<Data>, E: Into<Failure>>(
    call: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Result<Work> {
    Ok(Box::pin(async { call.await.map(Into::into).map_err(Into::into) }))
}

/// Begins a call, and gives its [task](Object::task). `arguments` and `options` are tables.
pub fn begin(
    name: &str,
    target: Option<&Object>,
    arguments: Input,
    options: Input,
    spelling: Spelling,
) -> Result<Object> {
    let prepared = prepare(name, target, arguments, options, spelling);
    let work = if matches!(name, "start" | "pool") {
        prepared.map_err(Failure::of_option)
    } else {
        prepared
    };
    Ok(Object::new(Held::Task(Task::spawn(work?)?)))
}

fn prepare(
    name: &str,
    target: Option<&Object>,
    arguments: Input,
    options: Input,
    spelling: Spelling,
) -> Result<Work> {
    let mut given = Arguments::new(arguments, "arguments", spelling)?;
    given.extend(Arguments::new(options, "options", spelling)?);
    let held = match target.map(Object::held).transpose() {
        // Leaving a `with` block in a forked process must leave the parent's sandbox alone.
        Err(Failure::Inherited) if name == "close" => return work(async { Ok::<_, Failure>(()) }),
        held => held?,
    };
    let work = match held {
        None if name.starts_with("snapshot") => snapshots::prepare(name, &mut given),
        None => sandbox::prepare_start(name, &mut given),
        Some(Held::Sandbox(sandbox)) => sandbox::prepare(name, sandbox.clone(), &mut given),
        Some(Held::Context(context, has_returned)) => {
            commands::prepare(name, Place::Context(context.clone()), &mut given)
                .map(|work| unless_cancelled(work, has_returned.clone()))
        }
        Some(Held::Process(process)) => process::prepare(name, process.clone(), &mut given),
        Some(Held::Pool(pool)) => sandbox::prepare_in_pool(name, Arc::clone(pool)),
        Some(Held::Task(_) | Held::Reply(_)) => Err(unknown(name)),
    }?;
    given.finish().map(|()| work)
}

/// The other language may have no way to stop a tool's function, so its calls end instead.
fn unless_cancelled(work: Work, mut has_returned: watch::Receiver<bool>) -> Work {
    let cancelled =
        || Error::tool_failed("the tool's call was cancelled, so its context has ended");
    Box::pin(async move {
        let is_cancelled = async { has_returned.wait_for(|it| *it).await.is_err() };
        tokio::select! {
            biased;
            true = is_cancelled => Err(cancelled().into()),
            result = work => result,
        }
    })
}

/// Makes a call that never waits.
pub fn query(name: &str, target: &Object, arguments: Input, spelling: Spelling) -> Result<Data> {
    Ok(match (name, target.peek()) {
        ("id", Some(Held::Sandbox(sandbox))) => sandbox.id().into(),
        ("backend", Some(Held::Sandbox(sandbox))) => sandbox.backend().into(),
        ("workdir", Some(Held::Sandbox(sandbox))) => sandbox.workdir().into(),
        ("workdir", Some(Held::Context(context, _))) => context.workdir().into(),
        ("call_timeout", Some(Held::Sandbox(it))) => it.policy().call_timeout.duration().into(),
        ("max_output", Some(Held::Sandbox(it))) => it.policy().max_output.bytes().into(),
        ("enforcement", Some(Held::Sandbox(sandbox))) => sandbox.enforcement().into(),
        ("tool_definitions", Some(Held::Sandbox(sandbox))) => sandbox.tool_definitions().into(),
        ("is_closed", Some(Held::Sandbox(it))) => (target.is_inherited() || it.is_closed()).into(),
        ("pid", Some(Held::Process(process))) => process.pid().into(),
        // A forked process that tidies up must leave its parent's processes alone.
        ("discard" | "kill", _) if target.is_inherited() => ().into(),
        (_, Some(Held::Process(process))) => {
            target.held()?;
            process.steer(name, &mut Arguments::new(arguments, "arguments", spelling)?)?
        }
        _ => return Err(unknown(name)),
    })
}

fn unknown(name: &str) -> Failure {
    Failure::Type(format!("there is no call {} here; reinstall cagekit", quoted(name)))
}

/// What has commands and files.
enum Place {
    Sandbox(SandboxHandle),
    Context(ToolContext),
}

impl Place {
    fn run<'a>(&self, program: Program) -> Run<'a> {
        match self {
            Self::Sandbox(sandbox) => sandbox.run(program),
            Self::Context(context) => context.run(program),
        }
    }

    fn spawn(&self, program: Program) -> Spawn {
        match self {
            Self::Sandbox(sandbox) => sandbox.spawn(program),
            Self::Context(context) => context.spawn(program),
        }
    }

    fn files(&self) -> Files<'_> {
        match self {
            Self::Sandbox(sandbox) => sandbox.files(),
            Self::Context(context) => context.files(),
        }
    }
}
