//! Puts the gateway's connections in the audit log, each as a call with an outcome.

use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::audit::{Decision, Event};
use cagekit_egress::Observer;
use serde_json::Value;

use crate::session::audit::{Request, Trail};

const NAME: &str = "network.connect";

pub(crate) struct Connections(pub(crate) Arc<Trail>);

#[async_trait]
impl Observer for Connections {
    async fn connecting(&self, arguments: Value) -> Result<Box<dyn FnOnce(Value) + Send + Sync>> {
        let ticket = Request::new(&self.0, NAME, &arguments, None).decide(Ok(())).await?;
        Ok(Box::new(|outcome| ticket.close_now(outcome)))
    }

    fn denied(&self, arguments: Value, reason: &str) {
        let decision = Decision::Denied { reason: reason.to_owned() };
        self.0.note_now(Event::call(NAME.to_owned(), arguments, decision, None));
    }
}
