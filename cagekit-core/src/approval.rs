//! A say in each call before it runs.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::audit::Decision;

/// A call that the policy allows and that has not run yet.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// The sandbox's id.
    pub sandbox: String,
    /// A tool's name, or a method's: `run`, `spawn`, `files.read` and so on.
    pub tool: String,
    /// Its arguments, as a JSON object.
    pub arguments: Value,
}

impl Call {
    /// A call, for an approver to see.
    pub fn new(sandbox: impl Into<String>, tool: impl Into<String>, arguments: Value) -> Self {
        Self { sandbox: sandbox.into(), tool: tool.into(), arguments }
    }
}

/// Sees each call that the policy allows, and allows or denies it.
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Decides. An error denies the call.
    async fn approve(&self, call: &Call) -> Result<Decision, Box<dyn Error + Send + Sync>>;

    /// How long a decision may take before the call is denied.
    fn timeout(&self) -> Duration {
        Duration::from_secs(600)
    }
}
