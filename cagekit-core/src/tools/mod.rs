//! Tools: calls that a model makes by name, with JSON arguments, and reads the answer to as text.

mod arguments;
mod file_edit;
mod file_list;
mod file_read;
mod file_search;
mod file_write;
mod shell_exec;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;

pub use arguments::{parse_arguments, schema_for};
#[doc(hidden)]
pub use shell_exec::guard_advice;
pub use shell_exec::{bounded_timeout, describe_output, limit_advice};

use crate::policy::ResolvedPolicy;
use crate::{Files, Program, Result, Run, Sandbox, Spawn};

/// The most text that a tool's result holds, give or take the line that says what was cut.
pub const MAX_RESULT_BYTES: usize = 32 * 1024;

/// The most content that a built-in tool shows, which leaves room for its own remarks.
const PAGE_BYTES: usize = 30 * 1024;

/// The built-in tools that keep no state. Every sandbox has them, unless the policy's `tools` leaves them out.
pub const BUILT_IN: &[&dyn Tool] = &[
    &shell_exec::ShellExec,
    &file_read::FileRead,
    &file_write::FileWrite,
    &file_list::FileList,
    &file_edit::FileEdit,
    &file_search::FileSearch,
];

/// Something that a model can call.
///
/// A tool runs in the host program, and its arguments come from a model that hostile text may have
/// steered. Act through the [`ToolContext`], and pass arguments as an argument list, not a script.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// Up to 64 letters, digits, `_` and `-`.
    fn name(&self) -> &str;

    /// What it does and when to use it, for the model.
    fn description(&self) -> &str;

    /// The JSON Schema of its arguments. [`schema_for`] derives one from a type.
    fn input_schema(&self) -> Value;

    /// The command that these arguments would run, if that is known ahead. `deny_commands` can then
    /// refuse the call before the approver is troubled with it.
    fn program(&self, _arguments: &Value) -> Option<Program> {
        None
    }

    /// Does the work. An error is shown to the model, unless it means that the sandbox is gone.
    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult>;
}

/// A tool as a model's API wants it described.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolDefinition {
    /// Its name.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Value,
}

impl From<&dyn Tool> for ToolDefinition {
    fn from(tool: &dyn Tool) -> Self {
        let (name, description) = (tool.name().to_owned(), tool.description().to_owned());
        Self { name, description, input_schema: tool.input_schema() }
    }
}

/// A tool's answer, written for a model.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// What to show the model.
    pub text: String,
    /// Whether the call failed or was refused.
    pub is_error: bool,
    /// Facts for the program and the audit log, such as an exit code. Null if there are none.
    pub details: Value,
    /// PNG images to show the model, where its API takes them.
    #[serde(skip)]
    pub images: Vec<Vec<u8>>,
}

impl ToolResult {
    /// The answer to a call that worked.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: false, details: Value::Null, images: Vec::new() }
    }

    /// The answer to a call that did not work. Say what the model can do about it.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// Adds facts for the program and the audit log.
    #[must_use]
    pub fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }
}

/// The sandbox, as a tool sees it. What a tool does here is checked and recorded too.
#[derive(Clone)]
pub struct ToolContext {
    sandbox: Arc<dyn Sandbox>,
    policy: Arc<ResolvedPolicy>,
}

impl ToolContext {
    #[doc(hidden)]
    pub fn new(sandbox: Arc<dyn Sandbox>, policy: Arc<ResolvedPolicy>) -> Self {
        Self { sandbox, policy }
    }

    /// Runs a command to its end. A string goes to the shell, and a list is an argument vector.
    pub fn run<'a>(&self, program: impl Into<Program>) -> Run<'a> {
        Run::new(Arc::clone(&self.sandbox), program.into())
    }

    /// Starts a command.
    pub fn spawn(&self, program: impl Into<Program>) -> Spawn {
        Spawn::new(Arc::clone(&self.sandbox), program.into())
    }

    /// The sandbox's files.
    pub fn files(&self) -> Files<'_> {
        Files::new(&*self.sandbox)
    }

    /// The workspace's path inside the sandbox.
    pub fn workdir(&self) -> &str {
        self.sandbox.workdir()
    }

    /// The sandbox's policy.
    pub fn policy(&self) -> &ResolvedPolicy {
        &self.policy
    }
}

impl fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToolContext").field(&self.policy.id).finish()
    }
}
