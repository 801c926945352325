//! The tools of one sandbox, and the way from a model's call to its answer.

pub(crate) mod built_in;
mod code_run;
mod package_install;
mod process;

use std::sync::Arc;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::{quoted, shorten, suggest};
pub use cagekit_core::tools::{MAX_RESULT_BYTES, parse_arguments, schema_for};
pub use schemars;

use cagekit_core::tools::{BUILT_IN, Tool, ToolContext, ToolDefinition, ToolResult};
use cagekit_core::{Command, Error, Result};
use serde_json::{Value, json};

use crate::session::Session;
use crate::session::admission::{Caller, Gate};

const ROOM_FOR_NOTES: usize = 128;
const MAX_NAME_LENGTH: usize = 64;

/// The names under which the handle's own methods are approved and recorded.
const RESERVED_NAMES: [&str; 9] =
    ["run", "spawn", "run_code", "install", "forward", "snapshot", "restore", "diff", "fork"];

pub(crate) struct Toolbox {
    /// The built-in tools that have something of this sandbox's to hold.
    own: Vec<Arc<dyn Tool>>,
    custom: Vec<Arc<dyn Tool>>,
    allowed: Option<Vec<String>>,
}

impl Toolbox {
    pub(crate) fn new(
        own: Vec<Arc<dyn Tool>>,
        custom: &[Arc<dyn Tool>],
        policy: &ResolvedPolicy,
    ) -> Result<Self> {
        let toolbox = Self { own, custom: custom.to_vec(), allowed: policy.tools.clone() };
        let mut names: Vec<&str> = Vec::new();
        for name in toolbox.all().map(Tool::name) {
            let is_plain =
                name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
            if !is_plain || !(1..=MAX_NAME_LENGTH).contains(&name.len()) {
                let cure = format!("use 1 to {MAX_NAME_LENGTH} letters, digits, `_` and `-`");
                return Err(Error::config(format!("{} is no name for a tool", quoted(name)), cure));
            }
            if names.contains(&name) || RESERVED_NAMES.contains(&name) {
                return Err(Error::config(
                    format!("the name `{name}` is taken"),
                    "rename your tool",
                ));
            }
            names.push(name);
        }
        let mut listed = policy.tools.iter().flatten().chain(&policy.added_tools);
        if let Some(unknown) = listed.find(|name| !names.contains(&name.as_str())) {
            let cause = format!("`tools` has the unknown tool {}", quoted(unknown));
            return Err(Error::config(cause, suggest(unknown, names)));
        }
        Ok(toolbox)
    }

    fn all(&self) -> impl Iterator<Item = &dyn Tool> {
        BUILT_IN.iter().copied().chain(self.own.iter().chain(&self.custom).map(Arc::as_ref))
    }

    fn offered(&self) -> impl Iterator<Item = &dyn Tool> {
        let is_allowed =
            |name| self.allowed.as_ref().is_none_or(|all| all.iter().any(|n| n == name));
        self.all().filter(move |tool| is_allowed(tool.name()))
    }

    pub(crate) fn definitions(&self) -> Vec<ToolDefinition> {
        self.offered().map(ToolDefinition::from).collect()
    }

    fn find(&self, name: &str) -> Result<&dyn Tool> {
        self.offered().find(|tool| tool.name() == name).ok_or_else(|| {
            let offered = Vec::from_iter(self.offered().map(Tool::name));
            if self.all().all(|tool| tool.name() != name) {
                let cause = format!("there is no tool named {}", quoted(name));
                return Error::invalid_argument(cause, suggest(name, offered));
            }
            let cure = match offered.is_empty() {
                true => "answer without tools".to_owned(),
                false => format!("use one of these instead: {}", offered.join(", ")),
            };
            Error::policy_denied(format!("the policy does not allow the tool `{name}`"), cure)
        })
    }

    /// Whatever a model could act on is a result. Only what stops the whole sandbox is an error.
    pub(crate) async fn call(
        &self,
        session: &Arc<Session>,
        name: &str,
        arguments: Value,
    ) -> Result<ToolResult> {
        let mut result = match self.admit_and_call(session, name, arguments).await {
            Ok(result) => result,
            Err(
                error @ (Error::SandboxClosed
                | Error::SandboxLost { .. }
                | Error::AuditFailed { .. }),
            ) => {
                return Err(error);
            }
            Err(error) => {
                ToolResult::error(error.to_string()).with_details(json!({ "error": error.code() }))
            }
        };
        if result.text.len() > MAX_RESULT_BYTES {
            result.text = shorten(&result.text, MAX_RESULT_BYTES - ROOM_FOR_NOTES);
            result.text += "\n[The result was cut. To see the rest, ask for less at a time.]";
        }
        Ok(result)
    }

    async fn admit_and_call(
        &self,
        session: &Arc<Session>,
        name: &str,
        arguments: Value,
    ) -> Result<ToolResult> {
        let arguments = as_object(arguments);
        let tool =
            self.find(name).and_then(|tool| screen(session, tool, &arguments).map(|()| tool));
        let verdict = tool.as_ref().map(drop).map_err(Error::clone);
        let recorded_name = &name[..name.floor_char_boundary(MAX_NAME_LENGTH)];
        let ticket = session.admit(recorded_name, &arguments, None, verdict).await?;

        let is_custom = self.custom.iter().any(|tool| tool.name() == name);
        let caller = if is_custom { Caller::CustomTool(ticket.seq) } else { Caller::BuiltInTool };
        let sandbox = Arc::new(Gate { session: Arc::clone(session), caller });
        let context = ToolContext::new(sandbox, Arc::clone(&session.policy));
        let result = tool?.call(&context, arguments).await;
        ticket
            .close(
                result,
                |result| json!({ "is_error": result.is_error, "details": result.details }),
            )
            .await
    }
}

/// Some models' APIs give the arguments as JSON text, and some give nothing for none.
fn as_object(arguments: Value) -> Value {
    match arguments {
        Value::Null => json!({}),
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => serde_json::from_str(&text).unwrap_or(Value::String(text)),
        other => other,
    }
}

fn screen(session: &Session, tool: &dyn Tool, arguments: &Value) -> Result<()> {
    // serde would also fill a struct from a list, where no rule looks for a command.
    if !arguments.is_object() {
        let cure = "give them by name, as the tool's schema says";
        return Err(Error::invalid_argument("the arguments are not a JSON object", cure));
    }
    tool.program(arguments).map_or(Ok(()), |program| session.screen(&Command::new(program)))
}
