//! The addon of the npm package.
//!
//! It exposes the calls of [`cagekit_bridge`], and converts between JavaScript's values and the
//! bridge's. The public classes are written in TypeScript on top of it, and `src/addon.ts`
//! declares its types. Only `wait` and `command` block.
//!
//! A failed call does not throw here. A function returns `{ value }` or `{ failure }`, and
//! TypeScript makes the error. A task's event may also be a question: `{ name, values, reply }`.

#![allow(missing_docs, missing_debug_implementations, reason = "src/addon.ts declares these")]

mod from_js;
mod to_js;

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use cagekit_bridge::{Data, Event, Object, Spelling};
use napi::bindgen_prelude::{External, Function, Unknown};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Result, Status};
use napi_derive::napi;

type RawHandle = External<Object>;

/// A JavaScript function that takes a token, and that any thread may call. The reference is weak,
/// so it does not keep the process alive.
type WakeupFunction = ThreadsafeFunction<u32, (), u32, Status, false, true>;

/// Tells the event loop which task has an event. Each waiting task is known by a token that
/// JavaScript chose.
pub struct Notifier(Arc<WakeupFunction>);

struct TokenWaker {
    function: Arc<WakeupFunction>,
    token: u32,
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        self.function.call(self.token, ThreadsafeFunctionCallMode::NonBlocking);
    }
}

/// Converts a result to `{ value }` or `{ failure }`.
fn outcome(result: cagekit_bridge::Result<Data>) -> Data {
    let field = match result {
        Ok(value) => ("value", value),
        Err(failure) => ("failure", failure.into_data(Spelling::Camel)),
    };
    Data::Record("Outcome", vec![field])
}

/// Converts a task's event to a question or an outcome, and no event to null.
fn event_to_data(event: cagekit_bridge::Result<Option<Event>>) -> Data {
    match event {
        Ok(None) => ().into(),
        Ok(Some(Event::Question(name, values, reply))) => {
            let name = Spelling::Camel.of(name).into_owned().into();
            let fields = [("name", name), ("values", Data::List(values)), ("reply", reply.into())];
            Data::Record("Question", fields.into())
        }
        Ok(Some(Event::Done(result))) => outcome(result),
        Err(failure) => outcome(Err(failure)),
    }
}

#[napi(catch_unwind)]
pub fn create_notifier(on_ready: Function<'_, u32, ()>) -> Result<External<Notifier>> {
    let builder = on_ready.build_threadsafe_function().weak::<true>().callee_handled::<false>();
    Ok(External::new(Notifier(Arc::new(builder.build()?))))
}

#[napi(catch_unwind)]
pub fn begin<'env>(
    env: &'env Env,
    name: String,
    target: Option<&RawHandle>,
    arguments: Unknown<'_>,
    options: Unknown<'_>,
) -> Result<Unknown<'env>> {
    let target = target.map(AsRef::as_ref);
    let arguments = from_js::arguments(env, arguments)?;
    let options = from_js::arguments(env, options)?;
    let task = match (arguments, options) {
        (Ok(arguments), Ok(options)) => {
            cagekit_bridge::begin(&name, target, arguments, options, Spelling::Camel)
        }
        (Err(failure), _) | (_, Err(failure)) => Err(failure),
    };
    to_js::value(env, outcome(task.map(Data::Object)))
}

#[napi(catch_unwind)]
pub fn query<'env>(
    env: &'env Env,
    name: String,
    target: &RawHandle,
    arguments: Unknown<'_>,
) -> Result<Unknown<'env>> {
    let result = from_js::arguments(env, arguments)?
        .and_then(|arguments| cagekit_bridge::query(&name, target, arguments, Spelling::Camel));
    to_js::value(env, outcome(result))
}

#[napi(catch_unwind)]
pub fn poll<'env>(
    env: &'env Env,
    task: &RawHandle,
    notifier: &External<Notifier>,
    token: u32,
) -> Result<Unknown<'env>> {
    let waker = Arc::new(TokenWaker { function: Arc::clone(&notifier.0), token }).into();
    let event = task.task().map(|task| task.poll(&waker));
    to_js::value(env, event_to_data(event))
}

#[napi(catch_unwind)]
pub fn wait<'env>(env: &'env Env, task: &RawHandle, milliseconds: u32) -> Result<Unknown<'env>> {
    let timeout = Duration::from_millis(milliseconds.into());
    let event = task.task().map(|task| task.wait(timeout));
    to_js::value(env, event_to_data(event))
}

#[napi(catch_unwind)]
pub fn declare_installation(paths: Vec<String>) {
    cagekit_bridge::declare_installation(paths.into_iter().map(Into::into).collect());
}

#[napi(catch_unwind)]
pub fn command(arguments: Vec<String>) {
    cagekit_cli::main(arguments.into_iter().map(Into::into))
}

#[napi(catch_unwind)]
pub fn cancel(task: &RawHandle) {
    if let Ok(task) = task.task() {
        task.cancel();
    }
}

#[napi(catch_unwind)]
pub fn answer(env: &Env, reply: &RawHandle, value: Unknown<'_>) -> Result<()> {
    let value = from_js::value(env, value, "the callback's result")?;
    reply.answer(value.map_err(|failure| failure.message()));
    Ok(())
}

#[napi(catch_unwind)]
pub fn refuse(reply: &RawHandle, cause: String) {
    reply.answer(Err(cause));
}
