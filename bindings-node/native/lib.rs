//! The addon: the bridge's calls, with JavaScript's values. Only `wait` and `command` block.
//!
//! A function gives `{ value }`, `{ failure }`, or a question: `{ name, values, reply }`.

#![allow(missing_docs, missing_debug_implementations, reason = "src/native.ts declares these")]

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

type Handle = External<Object>;

/// It is weak, so it does not keep the process alive.
type Ringer = ThreadsafeFunction<u32, (), u32, Status, false, true>;

pub struct Bell(Arc<Ringer>);

struct Ring(Arc<Ringer>, u32);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.call(self.1, ThreadsafeFunctionCallMode::NonBlocking);
    }
}

fn outcome(result: cagekit_bridge::Result<Data>) -> Data {
    let field = match result {
        Ok(value) => ("value", value),
        Err(failure) => ("failure", failure.into_data(Spelling::Camel)),
    };
    Data::Record("Outcome", vec![field])
}

fn news(event: cagekit_bridge::Result<Option<Event>>) -> Data {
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
pub fn bell(ring: Function<'_, u32, ()>) -> Result<External<Bell>> {
    let ringer = ring.build_threadsafe_function().weak::<true>().callee_handled::<false>();
    Ok(External::new(Bell(Arc::new(ringer.build()?))))
}

#[napi(catch_unwind)]
pub fn begin<'env>(
    env: &'env Env,
    name: String,
    target: Option<&Handle>,
    given: Unknown<'_>,
    options: Unknown<'_>,
) -> Result<Unknown<'env>> {
    let (given, options) = (from_js::arguments(env, given)?, from_js::arguments(env, options)?);
    let begin = || {
        cagekit_bridge::begin(&name, target.map(AsRef::as_ref), given?, options?, Spelling::Camel)
    };
    to_js::value(env, outcome(begin().map(Data::Object)))
}

#[napi(catch_unwind)]
pub fn query<'env>(
    env: &'env Env,
    name: String,
    target: &Handle,
    given: Unknown<'_>,
) -> Result<Unknown<'env>> {
    let given = from_js::arguments(env, given)?;
    let query = || cagekit_bridge::query(&name, target, given?, Spelling::Camel);
    to_js::value(env, outcome(query()))
}

#[napi(catch_unwind)]
pub fn poll<'env>(
    env: &'env Env,
    task: &Handle,
    bell: &External<Bell>,
    token: u32,
) -> Result<Unknown<'env>> {
    let waker = Arc::new(Ring(Arc::clone(&bell.0), token)).into();
    to_js::value(env, news(task.task().map(|task| task.poll(&waker))))
}

#[napi(catch_unwind)]
pub fn wait<'env>(env: &'env Env, task: &Handle, milliseconds: u32) -> Result<Unknown<'env>> {
    let most = Duration::from_millis(milliseconds.into());
    to_js::value(env, news(task.task().map(|task| task.wait(most))))
}

/// Names the files of the package, which every sandbox has read-only.
#[napi(catch_unwind)]
pub fn declare_installation(parts: Vec<String>) {
    cagekit_bridge::declare_installation(parts.into_iter().map(Into::into).collect());
}

/// Runs the `cagekit` command, and ends the process.
#[napi(catch_unwind)]
pub fn command(words: Vec<String>) {
    cagekit_cli::main(words.into_iter().map(Into::into))
}

#[napi(catch_unwind)]
pub fn cancel(task: &Handle) {
    task.task().iter().for_each(|task| task.cancel());
}

#[napi(catch_unwind)]
pub fn answer(env: &Env, reply: &Handle, value: Unknown<'_>) -> Result<()> {
    let value = from_js::value(env, value, "the callback's result")?;
    reply.answer(value.map_err(|failure| failure.message()));
    Ok(())
}

#[napi(catch_unwind)]
pub fn refuse(reply: &Handle, cause: String) {
    reply.answer(Err(cause));
}
