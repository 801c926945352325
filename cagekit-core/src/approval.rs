//! Approval: the program's own decision on each call, before the call runs.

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
    /// The name of the tool, or of the method: `run`, `spawn`, `files.read` and so on.
    pub tool: String,
    /// The call's arguments, as a JSON object.
    pub arguments: Value,
}

impl Call {
    /// Creates a call to pass to an approver.
    pub fn new(sandbox: impl Into<String>, tool: impl Into<String>, arguments: Value) -> Self {
        Self { sandbox: sandbox.into(), tool: tool.into(), arguments }
    }
}

/// Sees each call that the policy allows, and allows or denies it.
///
/// # Example
///
/// This approver lets a model use every tool but `file_write`. Pass it to the builder's `approver`
/// method.
///
/// ```
/// # use async_trait::async_trait;
/// # use cagekit_core::{Approver, Call, audit::Decision};
/// use std::error::Error;
///
/// struct NoFileWrite;
///
/// #[async_trait]
/// impl Approver for NoFileWrite {
///     async fn approve(&self, call: &Call) -> Result<Decision, Box<dyn Error + Send + Sync>> {
///         if call.tool == "file_write" {
///             return Ok(Decision::Denied { reason: "use file_edit instead".into() });
///         }
///         Ok(Decision::Allowed)
///     }
/// }
/// ```
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Decides whether `call` may run. An error denies the call.
    async fn approve(&self, call: &Call) -> Result<Decision, Box<dyn Error + Send + Sync>>;

    /// How long a decision may take before the call is denied. The default is ten minutes.
    fn timeout(&self) -> Duration {
        Duration::from_secs(600)
    }
}
