//! Tools: the calls that a model makes by name, with JSON arguments, and whose results it reads as
//! text.
//!
//! A [`Tool`] describes itself to the model and does its work through a [`ToolContext`], which
//! gives it the sandbox's commands and files. It returns a [`ToolResult`]. [`schema_for`] and
//! [`parse_arguments`] let a tool declare its arguments as a Rust type.
//!
//! [`BUILT_IN`] lists the tools that this crate implements, one in each module. Those that keep
//! state, such as `code_run`, are in the `cagekit` crate.
//!
//! The other modules serve the tools: `schema`, `lenient` and `arguments` describe, correct and parse
//! arguments; `advice` explains failures; `pictures` prepares images; `project_walk` applies
//! ignore files; and `selection` says which tools a policy allows.

mod advice;
mod arguments;
mod file_edit;
mod file_list;
mod file_read;
mod file_search;
mod file_write;
mod lenient;
mod pictures;
mod project_walk;
mod schema;
pub(crate) mod selection;
mod shell_exec;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;

#[doc(hidden)]
pub use advice::guard_advice;
pub use advice::limit_advice;
pub use arguments::parse_arguments;
#[doc(hidden)]
pub use lenient::correct_arguments;
#[doc(hidden)]
pub use pictures::Picture;
pub use schema::schema_for;
#[doc(hidden)]
pub use selection::{BROWSER_TOOLS, TOOL_GROUPS, ToolSelection};
pub use shell_exec::{bounded_timeout, describe_output};

use crate::policy::ResolvedPolicy;
use crate::{Files, Program, Result, Run, Sandbox, Spawn};

/// The most text in a tool's result, not counting the line that says what was cut.
pub const MAX_RESULT_BYTES: usize = 32 * 1024;

/// The most content that a built-in tool returns. The rest of [`MAX_RESULT_BYTES`] is for its
/// notes.
#[doc(hidden)]
pub const PAGE_BYTES: usize = 30 * 1024;

/// Appends `note` to a result's text on a line of its own, in square brackets.
#[doc(hidden)]
pub fn add_note(text: &mut String, note: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    *text += &format!("[{note}]");
}

/// The built-in tools that keep no state. Every sandbox has them, unless the policy's `tools`
/// leaves them out.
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
/// steered. So act only through the [`ToolContext`], and pass the model's values in an argument
/// vector, not in a shell script.
///
/// # Example
///
/// Pass a tool to the builder's `custom_tool` method.
///
/// ```
/// # use async_trait::async_trait;
/// # use cagekit_core::Result;
/// # use cagekit_core::tools::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
/// # use serde_json::Value;
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Arguments {
///     /// The file whose lines to count.
///     path: String,
/// }
///
/// struct CountLines;
///
/// #[async_trait]
/// impl Tool for CountLines {
///     fn name(&self) -> &str {
///         "count_lines"
///     }
///
///     fn description(&self) -> &str {
///         "Count the lines of a file."
///     }
///
///     fn input_schema(&self) -> Value {
///         schema_for::<Arguments>()
///     }
///
///     async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
///         let Arguments { path } = parse_arguments(arguments)?;
///         let output = sandbox.run(["wc", "-l", "--", &path]).check(true).await?;
///         Ok(ToolResult::text(output.stdout_text()))
///     }
/// }
///
/// assert_eq!(CountLines.input_schema()["required"][0], "path");
/// ```
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// The tool's name: up to 64 letters, digits, `_` and `-`.
    fn name(&self) -> &str;

    /// Tells the model what the tool does and when to use it.
    fn description(&self) -> &str;

    /// The JSON Schema of the tool's arguments. [`schema_for`] derives one from a type.
    fn input_schema(&self) -> Value;

    /// The command that these arguments would run, if that is known in advance. `deny_commands` can
    /// then refuse the call before the approver is asked.
    fn program(&self, _arguments: &Value) -> Option<Program> {
        None
    }

    /// Runs the tool. An error is shown to the model, unless it means that the sandbox is gone.
    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult>;
}

/// A tool's description, in the form that a model's API expects.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolDefinition {
    /// The tool's name.
    pub name: String,
    /// What the tool does.
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub input_schema: Value,
}

impl ToolDefinition {
    #[doc(hidden)]
    pub fn new(name: String, description: String, input_schema: Value) -> Self {
        Self { name, description, input_schema }
    }
}

impl From<&dyn Tool> for ToolDefinition {
    fn from(tool: &dyn Tool) -> Self {
        Self {
            name: tool.name().to_owned(),
            description: tool.description().to_owned(),
            input_schema: tool.input_schema(),
        }
    }
}

/// A tool's result, written for a model.
///
/// ```
/// # use cagekit_core::tools::ToolResult;
/// let result = ToolResult::error("there is no such ticket; list them first");
/// assert!(result.is_error);
/// ```
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// What to show the model.
    pub text: String,
    /// Whether the call failed or was refused.
    pub is_error: bool,
    /// Structured data for the program and the audit log, such as an exit code. Null if there is
    /// none.
    pub details: Value,
    /// PNG images to show the model, if its API accepts them.
    #[serde(skip)]
    pub images: Vec<Vec<u8>>,
}

impl ToolResult {
    /// Creates the result of a call that succeeded.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: false, details: Value::Null, images: Vec::new() }
    }

    /// Creates the result of a call that failed. `text` should say what the model can do about it.
    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }

    /// Adds structured data for the program and the audit log.
    #[must_use]
    pub fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }
}

/// The sandbox, as a tool sees it. Each call that a tool makes here is checked against the policy
/// and recorded, like any other.
///
/// ```
/// # use cagekit_core::Result;
/// # use cagekit_core::tools::{ToolContext, ToolResult};
/// async fn count_lines(sandbox: &ToolContext, path: &str) -> Result<ToolResult> {
///     // An argument vector keeps the model's text away from the shell.
///     let output = sandbox.run(["wc", "-l", "--", path]).await?;
///     Ok(ToolResult::text(output.stdout_text()))
/// }
/// ```
#[derive(Clone)]
pub struct ToolContext {
    sandbox: Arc<dyn Sandbox>,
    policy: Arc<ResolvedPolicy>,
}

impl ToolContext {
    /// Whether the sandbox is paused.
    #[doc(hidden)]
    pub fn is_paused(&self) -> bool {
        self.sandbox.is_paused()
    }

    #[doc(hidden)]
    pub fn new(sandbox: Arc<dyn Sandbox>, policy: Arc<ResolvedPolicy>) -> Self {
        Self { sandbox, policy }
    }

    /// Runs a command to its end. A string goes to the shell, and a list is an argument vector.
    pub fn run<'a>(&self, program: impl Into<Program>) -> Run<'a> {
        Run::new(Arc::clone(&self.sandbox), program.into())
    }

    /// Starts a command that runs on its own.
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
