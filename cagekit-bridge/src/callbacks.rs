//! The approver, the audit sink and the custom tool that call functions in the other language.

use std::error::Error as StdError;
use std::time::Duration;

use cagekit::{
    Approver, AuditSink, Call, Decision, Error, Tool, ToolContext, ToolResult, Value, async_trait,
};
use tokio::sync::watch;

use crate::arguments::{Arguments, Content, FromInput, Function};
use crate::object::ObjectValue;
use crate::task::{Task, Work, ask_caller};
use crate::{Failure, Input, Object, Result, Spelling};

/// The time that the `audit` callback has for one record. Every call on the sandbox waits
/// meanwhile.
const AUDIT_CALLBACK_TIMEOUT: Duration = Duration::from_secs(60);

/// An approver that asks the `approve` callback.
pub(crate) struct CallbackApprover;

#[async_trait]
impl Approver for CallbackApprover {
    async fn approve(&self, call: &Call) -> Result<Decision, Box<dyn StdError + Send + Sync>> {
        match ask_caller("approve", vec![call.clone().into()]).await? {
            Input::Bool(true) => Ok(Decision::Allowed),
            Input::Bool(false) => Ok(Decision::Denied { reason: "it gave no reason".to_owned() }),
            Input::Text(reason) => Ok(Decision::Denied { reason }),
            other => Err(format!("it returned {}, not a boolean or a reason", other.kind()).into()),
        }
    }
}

/// Makes a sink that passes each record to the `audit` callback.
///
/// Records also arrive between calls, when the binding waits for no task. So the records get a task
/// of their own, which the binding is asked to serve in the background.
pub(crate) async fn audit_sink() -> Result<impl AuditSink> {
    let (caller, task) = Task::for_callbacks();
    let answer = ask_caller("serve_in_background", vec![Object::new(task).into()]).await;
    answer.map_err(|cause| Error::audit_failed(cause, "try again"))?;

    Ok(cagekit::audit::from_fn(move |record| {
        let caller = caller.clone();
        async move {
            let delivery = caller.ask("audit", vec![record.into()]);
            let answer = tokio::time::timeout(AUDIT_CALLBACK_TIMEOUT, delivery)
                .await
                .map_err(|_| format!("the callback took over {AUDIT_CALLBACK_TIMEOUT:?}"))?;
            answer?;
            Ok(())
        }
    }))
}

/// The context that a custom tool's function gets, for one call of the tool.
pub(crate) struct ToolCallContext {
    pub(crate) context: ToolContext,
    /// Becomes true when the function returns. If the sender is dropped before that, the tool's
    /// call was cancelled.
    has_returned: watch::Receiver<bool>,
}

impl ObjectValue for ToolCallContext {}

impl ToolCallContext {
    /// Makes `work` fail as soon as the tool's call is cancelled. The other language may have no
    /// way to stop the tool's function, so the calls that the function makes are ended instead.
    pub(crate) fn fail_when_cancelled(&self, work: Work) -> Work {
        const CANCELLED: &str = "the tool's call was cancelled, so its context has ended";
        let mut has_returned = self.has_returned.clone();
        Box::pin(async move {
            let is_cancelled = async { has_returned.wait_for(|returned| *returned).await.is_err() };
            tokio::select! {
                biased;
                true = is_cancelled => Err(Error::tool_failed(CANCELLED).into()),
                result = work => result,
            }
        })
    }
}

/// One entry of the `custom_tools` option.
pub(crate) struct CustomTool {
    name: String,
    description: String,
    input_schema: Value,
    spelling: Spelling,
}

impl CustomTool {
    /// Reads a tool's description. An error names the option `option_name`.
    pub(crate) fn new(tool: Input, option_name: &str, spelling: Spelling) -> Result<Self> {
        let mut fields = Arguments::new(tool, option_name, spelling)?;
        fields.required::<Function>("call")?;
        let schema = Input::Map(fields.required("input_schema")?);
        let tool = Self {
            name: fields.required("name")?,
            description: fields.required("description")?,
            input_schema: schema.into_json(&spelling.of("input_schema"))?,
            spelling,
        };
        fields.finish()?;
        Ok(tool)
    }

    /// Converts what the tool's function returned.
    fn read_result(&self, returned: Input) -> Result<ToolResult> {
        const NAME: &str = "its result";
        let mut fields = match returned {
            Input::Text(text) => return Ok(ToolResult::text(text)),
            Input::Map(_) => Arguments::new(returned, NAME, self.spelling)?,
            other => return Err(Failure::wrong_type(NAME, "text or a ToolResult", other.kind())),
        };

        let mut result = ToolResult::text(fields.required::<String>("text")?);
        result.is_error = fields.flag("is_error")?;
        result.details = fields.required::<Input>("details")?.into_json("details")?;
        for image in fields.optional::<Vec<Input>>("images")?.unwrap_or_default() {
            let Content(png) = Content::from_input(image, "images")?;
            result.images.push(png);
        }
        fields.finish()?;
        Ok(result)
    }
}

#[async_trait]
impl Tool for CustomTool {
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> &str {
        &self.description
    }

    fn input_schema(&self) -> Value {
        self.input_schema.clone()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> cagekit::Result<ToolResult> {
        let (has_returned_sender, has_returned) = watch::channel(false);
        let context = Object::new(ToolCallContext { context: sandbox.clone(), has_returned });
        let values = vec![self.name.as_str().into(), arguments.into(), context.into()];
        let answer = ask_caller("tool", values).await;
        has_returned_sender.send_replace(true);

        let returned = answer.map_err(Error::tool_failed)?;
        self.read_result(returned).map_err(|failure| Error::tool_failed(failure.message()))
    }
}
