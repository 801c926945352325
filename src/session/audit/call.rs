//! The two audit events of a call: its decision, and its outcome.

use std::sync::Arc;
use std::time::Instant;

use cagekit_core::audit::{Decision, Event};
use cagekit_core::host::reclassify_shortage;
use cagekit_core::{Error, Result};
use serde_json::{Value, json};

use super::recorder::AuditRecorder;
use super::truncate::truncate;
use crate::session::cancel_safe::cancel_safe;
use crate::session::timers::Busy;

/// A call that has no decision yet. If it is dropped, the call is recorded as denied.
pub(crate) struct PendingCall {
    recorder: Arc<AuditRecorder>,
    name: String,
    /// The arguments as they will be recorded. They are taken when the decision is.
    arguments: Option<Value>,
    /// The `seq` of the tool call that this call is part of.
    parent: Option<u64>,
}

impl PendingCall {
    pub(crate) fn new(
        recorder: &Arc<AuditRecorder>,
        name: &str,
        arguments: &Value,
        parent: Option<u64>,
    ) -> Self {
        Self {
            recorder: Arc::clone(recorder),
            name: name.to_owned(),
            arguments: Some(truncate(arguments)),
            parent,
        }
    }

    /// Adds a field to the recorded arguments.
    pub(crate) fn annotate(&mut self, field: &str, value: Value) {
        if let Some(Value::Object(arguments)) = &mut self.arguments {
            arguments.insert(field.to_owned(), value);
        }
    }

    /// Records the decision. The call may run only if this returns `Ok`, which means both that
    /// `verdict` allows it and that the sink has the record.
    pub(crate) async fn decide(mut self, verdict: Result<()>) -> Result<AdmittedCall> {
        let decision = match &verdict {
            Ok(()) => Decision::Allowed,
            Err(Error::PolicyDenied { cause, .. }) => Decision::Denied { reason: cause.clone() },
            Err(error) => Decision::Denied { reason: error.to_string() },
        };
        let arguments = self.arguments.take().ok_or(Error::SandboxClosed)?;
        let name = std::mem::take(&mut self.name);
        let event = Event::call(name.clone(), arguments, decision, self.parent);
        let recorder = Arc::clone(&self.recorder);

        // If the caller is cancelled here, the `AdmittedCall` is still made, and its `drop`
        // records the outcome.
        cancel_safe(async move {
            let seq = recorder.record(event).await?;
            verdict?;
            Ok(AdmittedCall::new(recorder, seq, Some(name)))
        })
        .await
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        if let Some(arguments) = self.arguments.take() {
            let decision = Decision::Denied { reason: "cancelled undecided".into() };
            let event = Event::call(self.name.clone(), arguments, decision, self.parent);
            self.recorder.record_without_waiting(event);
        }
    }
}

/// A call that the log shows as allowed. If it is dropped, its outcome is recorded as cancelled.
pub(crate) struct AdmittedCall {
    recorder: Arc<AuditRecorder>,
    /// The `seq` of the call's record.
    pub(crate) seq: u64,
    /// The call's name, for as long as its outcome is still to be recorded.
    name: Option<String>,
    started: Instant,
    /// Keeps the sandbox from being idle while the call runs.
    pub(crate) busy: Option<Busy>,
}

impl AdmittedCall {
    fn new(recorder: Arc<AuditRecorder>, seq: u64, name: Option<String>) -> Self {
        Self { recorder, seq, name, started: Instant::now(), busy: None }
    }

    /// A call that records nothing, because it is a step of a call that is recorded already.
    pub(crate) fn unrecorded(recorder: &Arc<AuditRecorder>) -> Self {
        Self::new(Arc::clone(recorder), 0, None)
    }

    /// Records the outcome and returns the result. `summarise` describes a success for the log.
    pub(crate) async fn finish<T>(
        mut self,
        result: Result<T>,
        summarise: fn(&T) -> Value,
    ) -> Result<T> {
        let result = result.map_err(reclassify_shortage);
        let summary = match &result {
            Ok(value) => summarise(value),
            Err(error) => json!({ "error": error.code(), "message": error.to_string() }),
        };
        if let Some(event) = self.take_outcome_event(truncate(&summary)) {
            self.recorder.record_or_warn(event).await;
        }
        result
    }

    /// Records the outcome from code that cannot await.
    pub(super) fn finish_without_waiting(&mut self, summary: Value) {
        if let Some(event) = self.take_outcome_event(summary) {
            self.recorder.record_without_waiting(event);
        }
    }

    /// Makes the outcome's event, unless it has been made before.
    fn take_outcome_event(&mut self, summary: Value) -> Option<Event> {
        let name = self.name.take()?;
        Some(Event::outcome(self.seq, name, self.started.elapsed(), summary))
    }
}

impl Drop for AdmittedCall {
    fn drop(&mut self) {
        if self.name.is_some() {
            self.finish_without_waiting(json!({ "cancelled": true }));
        }
    }
}
