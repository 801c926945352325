//! Puts the gateway's connections in the audit log, each as a call with an outcome.

use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::audit::{Decision, Event};
use cagekit_egress::Observer;
use serde_json::Value;

use super::call::PendingCall;
use super::recorder::AuditRecorder;

const CALL_NAME: &str = "network.connect";

/// Records what the gateway decides. The approver is not asked about connections.
pub(crate) struct ConnectionRecorder {
    pub(crate) recorder: Arc<AuditRecorder>,
}

#[async_trait]
impl Observer for ConnectionRecorder {
    async fn connecting(&self, arguments: Value) -> Result<Box<dyn FnOnce(Value) + Send + Sync>> {
        let pending = PendingCall::new(&self.recorder, CALL_NAME, &arguments, None);
        let mut call = pending.decide(Ok(())).await?;
        Ok(Box::new(move |outcome| call.finish_without_waiting(outcome)))
    }

    fn denied(&self, arguments: Value, reason: &str) {
        let decision = Decision::Denied { reason: reason.to_owned() };
        let event = Event::call(CALL_NAME.to_owned(), arguments, decision, None);
        self.recorder.record_without_waiting(event);
    }
}
