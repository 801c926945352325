//! One sandbox's records in an audit log.

pub(crate) mod connections;

use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Waker};
use std::time::Instant;

use cagekit_core::audit::{AuditSink, Decision, Draft, Event, Filter, Key, Recent, Record};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::lock;
use cagekit_core::{Error, Result};
use serde_json::{Value, json};

use crate::session::cancel_safe::{Finish, finish};
use crate::session::timers::Busy;

/// Longer text, such as a file's content, is recorded by its start, its size and its hash.
const MAX_RECORDED_TEXT: usize = 4096;
const MAX_RECORDED_DEPTH: usize = 64;

pub(crate) struct Trail {
    sink: Arc<dyn AuditSink>,
    sandbox: String,
    key: Option<Key>,
    /// An earlier sandbox in the same log may have had the same id.
    first_seq: OnceLock<u64>,
    /// For a sink that cannot be read back.
    recent: Mutex<Recent>,
    /// A forked copy of the host has no business with this sandbox.
    host: u32,
}

impl Trail {
    pub(crate) fn new(sink: Arc<dyn AuditSink>, policy: &ResolvedPolicy) -> Self {
        Self {
            sink,
            sandbox: policy.id.clone(),
            key: policy.audit_key.as_ref().map(|key| Key::new(key.expose())),
            first_seq: OnceLock::new(),
            recent: Mutex::default(),
            host: std::process::id(),
        }
    }

    pub(crate) fn is_forked(&self) -> bool {
        self.host != std::process::id()
    }

    /// Returns the record's `seq`, once the sink has it.
    pub(crate) async fn record(&self, event: Event) -> Result<u64> {
        let record = self.sink.append(Draft::new(&self.sandbox, event, self.key.as_ref())).await?;
        let seq = record.seq();
        self.first_seq.get_or_init(|| seq);
        if !self.sink.is_readable() {
            lock(&self.recent).push(record);
        }
        Ok(seq)
    }

    /// Records what has already happened. A failure can refuse nothing now, and the caller should
    /// not lose its result to it. While the sink is down, the next call is refused.
    fn note(self: &Arc<Self>, event: Event) -> Finish<()> {
        let trail = Arc::clone(self);
        finish(async move {
            if let Err(error) = trail.record(event).await {
                tracing::warn!(sandbox = trail.sandbox, %error, "an audit record was lost");
            }
        })
    }

    /// Like [`note`](Self::note), for a destructor. The built-in sinks are done before it returns.
    pub(crate) fn note_now(self: &Arc<Self>, event: Event) {
        if !self.is_forked() {
            let _ = pin!(self.note(event)).poll(&mut Context::from_waker(Waker::noop()));
        }
    }

    pub(crate) async fn records(&self, filter: Filter) -> Result<Vec<Record>> {
        let first_seq = self.first_seq.get().copied().unwrap_or_default().max(filter.from_seq);
        let filter = filter.sandbox(&self.sandbox).from_seq(first_seq);
        Ok(match self.sink.records(&filter).await? {
            // A sink of the user's own may know nothing of pages.
            Some(records) => filter.select(records),
            None => lock(&self.recent).records(&filter),
        })
    }
}

/// A call that has no decision yet. Dropped, it is recorded as denied.
pub(crate) struct Request {
    trail: Arc<Trail>,
    tool: String,
    arguments: Option<Value>,
    parent: Option<u64>,
}

impl Request {
    pub(crate) fn new(
        trail: &Arc<Trail>,
        tool: &str,
        arguments: &Value,
        parent: Option<u64>,
    ) -> Self {
        let arguments = Some(abridge(arguments, MAX_RECORDED_DEPTH));
        Self { trail: Arc::clone(trail), tool: tool.to_owned(), arguments, parent }
    }

    /// Adds a member to the arguments that are recorded.
    pub(crate) fn annotate(&mut self, name: &str, value: Value) {
        if let Some(Value::Object(arguments)) = &mut self.arguments {
            arguments.insert(name.to_owned(), value);
        }
    }

    fn event(&mut self, decision: Decision) -> Option<Event> {
        Some(Event::call(self.tool.clone(), self.arguments.take()?, decision, self.parent))
    }

    /// Records the decision. The call may run only if this gives a ticket.
    pub(crate) async fn decide(mut self, verdict: Result<()>) -> Result<Ticket> {
        let decision = match &verdict {
            Ok(()) => Decision::Allowed,
            Err(Error::PolicyDenied { cause, .. }) => Decision::Denied { reason: cause.clone() },
            Err(error) => Decision::Denied { reason: error.to_string() },
        };
        let event = self.event(decision).ok_or(Error::SandboxClosed)?;
        let (trail, tool) = (Arc::clone(&self.trail), Some(std::mem::take(&mut self.tool)));
        finish(async move {
            let seq = trail.record(event).await?;
            verdict.map(|()| Ticket { trail, seq, tool, started: Instant::now(), busy: None })
        })
        .await
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.arguments.is_some()
            && let Some(event) =
                self.event(Decision::Denied { reason: "cancelled undecided".into() })
        {
            self.trail.note_now(event);
        }
    }
}

/// A call that is on record as allowed. Dropped, it is recorded as cancelled.
pub(crate) struct Ticket {
    trail: Arc<Trail>,
    pub(crate) seq: u64,
    /// Taken when the outcome is recorded.
    tool: Option<String>,
    started: Instant,
    pub(crate) busy: Option<Busy>,
}

impl Ticket {
    /// For a call that is on record as part of another.
    pub(crate) fn unrecorded(trail: &Arc<Trail>) -> Self {
        Self { trail: Arc::clone(trail), seq: 0, tool: None, started: Instant::now(), busy: None }
    }

    /// Records the outcome from a destructor.
    pub(crate) fn close_now(mut self, result: Value) {
        if let Some(event) = self.outcome(result) {
            self.trail.note_now(event);
        }
    }

    fn outcome(&mut self, result: Value) -> Option<Event> {
        Some(Event::outcome(self.seq, self.tool.take()?, self.started.elapsed(), result))
    }

    /// Records the outcome, which `summary` describes if it is no error, and passes it on.
    pub(crate) async fn close<T>(
        mut self,
        result: Result<T>,
        summary: fn(&T) -> Value,
    ) -> Result<T> {
        let result = result.map_err(cagekit_core::host::blame_shortage);
        let described = match &result {
            Ok(value) => summary(value),
            Err(error) => json!({ "error": error.code(), "message": error.to_string() }),
        };
        if let Some(event) = self.outcome(abridge(&described, MAX_RECORDED_DEPTH)) {
            self.trail.note(event).await;
        }
        result
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.tool.is_some()
            && let Some(event) = self.outcome(json!({ "cancelled": true }))
        {
            self.trail.note_now(event);
        }
    }
}

/// Bounds what a value adds to the log. A command or code stays whole, or padding could hide its point.
fn abridge(value: &Value, depth: usize) -> Value {
    match value {
        Value::String(text) if text.len() > MAX_RECORDED_TEXT => json!({
            "start": text[..text.floor_char_boundary(MAX_RECORDED_TEXT)],
            "bytes": text.len(),
            "blake3": blake3::hash(text.as_bytes()).to_string(),
        }),
        Value::Array(_) | Value::Object(_) if depth == 0 => json!("[nested too deeply]"),
        Value::Array(items) => items.iter().map(|item| abridge(item, depth - 1)).collect(),
        Value::Object(members) => {
            let member =
                |(name, value): (&String, &Value)| match matches!(&**name, "command" | "code")
                    && is_command(value)
                {
                    true => (name.clone(), value.clone()),
                    false => (name.clone(), abridge(value, depth - 1)),
                };
            members.iter().map(member).collect()
        }
        plain => plain.clone(),
    }
}

/// Whether it is a script or an argument vector that is short enough to run.
fn is_command(value: &Value) -> bool {
    let words = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let size: Option<usize> = words.iter().map(|word| Some(word.as_str()?.len())).sum();
    size.is_some_and(|size| size <= cagekit_core::MAX_COMMAND_BYTES)
}
