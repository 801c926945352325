//! An approver, a sink and a tool that are functions in the other language.

use std::error::Error as StdError;
use std::time::Duration;

use cagekit::{
    Approver, AuditSink, Call, Decision, Error, Tool, ToolContext, ToolResult, Value, async_trait,
};
use tokio::sync::watch;

use crate::arguments::{Arguments, Content, FromInput, Function};
use crate::object::{Answer, Held};
use crate::task::{Asker, Task};
use crate::{Data, Failure, Input, Object, Result, Spelling};

/// While a record waits for the callback, so does every call.
const AUDIT_TIME: Duration = Duration::from_secs(60);

pub(crate) async fn ask_caller(name: &'static str, values: Vec<Data>) -> Answer {
    Asker::caller()?.ask(name, values).await
}

pub(crate) struct Approve;

#[async_trait]
impl Approver for Approve {
    async fn approve(&self, call: &Call) -> Result<Decision, Box<dyn StdError + Send + Sync>> {
        match ask_caller("approve", vec![call.clone().into()]).await? {
            Input::Bool(true) => Ok(Decision::Allowed),
            Input::Bool(false) => Ok(Decision::Denied { reason: "it gave no reason".to_owned() }),
            Input::Text(reason) => Ok(Decision::Denied { reason }),
            other => Err(format!("it returned {}, not a boolean or a reason", other.kind()).into()),
        }
    }
}

/// Records also come between calls, so the binding is first handed a task of their own to attend.
pub(crate) async fn audit_sink() -> Result<impl AuditSink> {
    let (asker, records) = Task::of_questions();
    let attending = ask_caller("attend", vec![Object::new(Held::Task(records)).into()]).await;
    attending.map_err(|cause| Error::audit_failed(cause, "try again"))?;
    Ok(cagekit::audit::from_fn(move |record| {
        let asker = asker.clone();
        async move {
            let delivered =
                tokio::time::timeout(AUDIT_TIME, asker.ask("audit", vec![record.into()]));
            delivered.await.map_err(|_| format!("the callback took over {AUDIT_TIME:?}"))??;
            Ok(())
        }
    }))
}

pub(crate) struct CustomTool {
    name: String,
    description: String,
    input_schema: Value,
    spelling: Spelling,
}

impl CustomTool {
    pub(crate) fn new(tool: Input, name: &str, spelling: Spelling) -> Result<Self> {
        let mut fields = Arguments::new(tool, name, spelling)?;
        fields.required::<Function>("call")?;
        let schema = Input::Map(fields.required("input_schema")?);
        let tool = Self {
            name: fields.required("name")?,
            description: fields.required("description")?,
            input_schema: schema.into_json(&spelling.of("input_schema"))?,
            spelling,
        };
        fields.finish().map(|()| tool)
    }

    fn read_result(&self, returned: Input) -> Result<ToolResult> {
        let mut fields = match returned {
            Input::Text(text) => return Ok(ToolResult::text(text)),
            Input::Map(_) => Arguments::new(returned, "its result", self.spelling)?,
            other => {
                return Err(Failure::wrong_type(
                    "its result",
                    "text or a ToolResult",
                    other.kind(),
                ));
            }
        };
        let mut result = ToolResult::text(fields.required::<String>("text")?);
        result.is_error = fields.flag("is_error")?;
        result.details = fields.required::<Input>("details")?.into_json("details")?;
        for image in fields.optional::<Vec<Input>>("images")?.unwrap_or_default() {
            result.images.push(Content::from_input(image, "images")?.0);
        }
        fields.finish().map(|()| result)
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
        let (finishing, has_returned) = watch::channel(false);
        let context = Object::new(Held::Context(sandbox.clone(), has_returned));
        let values = vec![self.name.as_str().into(), arguments.into(), context.into()];
        let returned = ask_caller("tool", values).await;
        finishing.send_replace(true);
        let returned = returned.map_err(Error::tool_failed)?;
        self.read_result(returned).map_err(|failure| Error::tool_failed(failure.message()))
    }
}
