//! The tools of one sandbox, and the way from a model's call to its result.

use std::sync::Arc;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::{quoted, shorten, suggest};
use cagekit_core::tools::{
    BROWSER_TOOLS, BUILT_IN, MAX_RESULT_BYTES, TOOL_GROUPS, Tool, ToolDefinition, ToolResult,
    ToolSelection, correct_arguments,
};
use cagekit_core::{Command, Error, Result};
use cagekit_egress::Gateway;
use serde_json::{Value, json};

use super::code_run::CodeRun;
use super::package_install::PackageInstall;
use super::process::{ProcessKill, ProcessList, ProcessRead, ProcessStart, ProcessWrite};
use crate::code::Interpreters;
use crate::processes::Jobs;
use crate::session::{Admission, Caller, CheckedSandbox, Session};

/// The bytes of a result that are left free for the note which says that it was cut.
const TRUNCATION_NOTE_BYTES: usize = 128;
const MAX_NAME_LENGTH: usize = 64;

/// The names under which the handle's methods are approved and recorded. A tool with one of these
/// names could not be told from the method. `pause` and `resume` are left out, because released
/// programs may have tools with those names.
const RESERVED_NAMES: [&str; 9] =
    ["run", "spawn", "run_code", "install", "forward", "snapshot", "restore", "diff", "fork"];

pub(crate) struct Toolbox {
    /// The built-in tools that are made for each sandbox. [`BUILT_IN`] has those that all share.
    per_sandbox: Vec<Arc<dyn Tool>>,
    custom: Vec<Arc<dyn Tool>>,
    selection: ToolSelection,
}

impl Toolbox {
    pub(crate) fn new(
        policy: &ResolvedPolicy,
        custom: &[Arc<dyn Tool>],
        gateway: &Arc<Gateway>,
        interpreters: &Arc<Interpreters>,
        jobs: &Arc<Jobs>,
    ) -> Result<Self> {
        let mut per_sandbox: Vec<Arc<dyn Tool>> = vec![
            Arc::new(CodeRun { interpreters: Arc::clone(interpreters) }),
            Arc::new(PackageInstall),
            Arc::new(gateway.tool()),
            Arc::new(ProcessStart { jobs: Arc::clone(jobs) }),
            Arc::new(ProcessList { jobs: Arc::clone(jobs) }),
            Arc::new(ProcessRead { jobs: Arc::clone(jobs) }),
            Arc::new(ProcessWrite { jobs: Arc::clone(jobs) }),
            Arc::new(ProcessKill { jobs: Arc::clone(jobs) }),
        ];
        per_sandbox.extend(super::browser::tools(gateway));

        let custom_names = custom.iter().map(|tool| tool.name().to_owned()).collect();
        let selection = ToolSelection { named: policy.tools.clone(), custom: custom_names };
        per_sandbox
            .retain(|tool| !(is_replaceable(tool.name()) && selection.is_custom(tool.name())));
        let toolbox = Self { per_sandbox, custom: custom.to_vec(), selection };
        toolbox.check_names(policy)?;
        Ok(toolbox)
    }

    /// Checks that each tool has a valid name of its own, and that the policy names only those.
    fn check_names(&self, policy: &ResolvedPolicy) -> Result<()> {
        let mut names: Vec<&str> = Vec::new();
        for name in self.all().map(Tool::name) {
            if !is_valid_name(name) {
                let cause = format!("{} is no name for a tool", quoted(name));
                let cure = format!("use 1 to {MAX_NAME_LENGTH} letters, digits, `_` and `-`");
                return Err(Error::config(cause, cure));
            }
            if names.contains(&name) || RESERVED_NAMES.contains(&name) {
                let cause = format!("the name `{name}` is taken");
                return Err(Error::config(cause, "rename your tool"));
            }
            names.push(name);
        }

        names.extend(TOOL_GROUPS);
        let mut named_by_policy = policy.tools.iter().flatten().chain(&policy.added_tools);
        if let Some(unknown) = named_by_policy.find(|name| !names.contains(&name.as_str())) {
            let cause = format!("`tools` has the unknown tool {}", quoted(unknown));
            return Err(Error::config(cause, suggest(unknown, names)));
        }
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = &dyn Tool> {
        let owned = self.per_sandbox.iter().chain(&self.custom).map(Arc::as_ref);
        BUILT_IN.iter().copied().chain(owned)
    }

    /// The tools that the policy allows.
    fn offered(&self) -> impl Iterator<Item = &dyn Tool> {
        self.all().filter(|tool| self.selection.allows(tool.name()))
    }

    pub(crate) fn definitions(&self) -> Vec<ToolDefinition> {
        self.offered().map(ToolDefinition::from).collect()
    }

    fn find(&self, name: &str) -> Result<&dyn Tool> {
        if let Some(tool) = self.offered().find(|tool| tool.name() == name) {
            return Ok(tool);
        }
        let offered: Vec<&str> = self.offered().map(Tool::name).collect();
        let exists = self.all().any(|tool| tool.name() == name);
        if !exists {
            let cause = format!("there is no tool named {}", quoted(name));
            return Err(Error::invalid_argument(cause, suggest(name, offered)));
        }
        let cure = if offered.is_empty() {
            "answer without tools".to_owned()
        } else {
            format!("use one of these instead: {}", offered.join(", "))
        };
        Err(Error::policy_denied(format!("the policy does not allow the tool `{name}`"), cure))
    }

    /// Makes a model's call. A failure that the model could act on becomes a result with `is_error`
    /// set. Only a failure of the whole sandbox is an `Err`.
    pub(crate) async fn call(
        &self,
        session: &Arc<Session>,
        name: &str,
        arguments: Value,
    ) -> Result<ToolResult> {
        let mut result = match self.admit_and_call(session, name, arguments).await {
            Ok(result) => result,
            Err(error) if stops_the_sandbox(&error) => return Err(error),
            Err(error) => {
                ToolResult::error(error.to_string()).with_details(json!({ "error": error.code() }))
            }
        };
        if result.text.len() > MAX_RESULT_BYTES {
            result.text = shorten(&result.text, MAX_RESULT_BYTES - TRUNCATION_NOTE_BYTES);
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
        let admission = &session.admission;
        let mut arguments = normalise_arguments(arguments);
        let tool = self.find(name);
        let is_custom = self.selection.is_custom(name);
        if let Ok(tool) = &tool
            && !is_custom
        {
            arguments = correct_arguments(arguments, &tool.input_schema());
        }
        let verdict = match &tool {
            Ok(tool) => check_arguments(admission, *tool, &arguments),
            Err(error) => Err(error.clone()),
        };
        // A call of an unknown tool is recorded too, and a model can send a name of any length.
        let recorded_name = &name[..name.floor_char_boundary(MAX_NAME_LENGTH)];
        let call = admission.admit(Caller::Program, recorded_name, &arguments, verdict).await?;

        let caller =
            if is_custom { Caller::CustomTool { parent_seq: call.seq } } else { Caller::BuiltIn };
        let context = CheckedSandbox::tool_context(session, caller);
        // `admit` has already refused the call if the tool was not found.
        let result = tool?.call(&context, arguments).await;
        let summarise =
            |result: &ToolResult| json!({ "is_error": result.is_error, "details": result.details });
        call.finish(result, summarise).await
    }
}

/// Whether a user's tool may take the place of this built-in one. It may if the built-in tool came
/// after the first release, when programs could already have used its name.
fn is_replaceable(name: &str) -> bool {
    name == "process_write" || BROWSER_TOOLS.contains(&name)
}

fn is_valid_name(name: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_allowed)
}

fn stops_the_sandbox(error: &Error) -> bool {
    matches!(error, Error::SandboxClosed | Error::SandboxLost { .. } | Error::AuditFailed { .. })
}

/// Turns the arguments into a JSON object where possible. Some model APIs send them as JSON text,
/// and some send `null` or an empty string when there are none.
fn normalise_arguments(arguments: Value) -> Value {
    match arguments {
        Value::Null => json!({}),
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => serde_json::from_str(&text).unwrap_or(Value::String(text)),
        other => other,
    }
}

/// Gives the policy's verdict on a tool's arguments.
fn check_arguments(admission: &Admission, tool: &dyn Tool, arguments: &Value) -> Result<()> {
    // serde can also fill a struct from a list, and `Tool::program` would not find a command there.
    if !arguments.is_object() {
        let cure = "give them by name, as the tool's schema says";
        return Err(Error::invalid_argument("the arguments are not a JSON object", cure));
    }
    match tool.program(arguments) {
        Some(program) => admission.check_command(Caller::Program, &Command::new(program)),
        None => Ok(()),
    }
}
