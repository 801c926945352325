//! The tool that runs a model's script in the page.

use async_trait::async_trait;
use cagekit_core::text::inert;
use cagekit_core::tools::{ToolContext, ToolResult, add_note};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tools::browser::events::describe_object;
use crate::tools::browser::failure::{Failure, Step};
use crate::tools::browser::page::Browser;
use crate::tools::browser::slot::Action;
use crate::tools::browser::state::brief;

const MAX_SCRIPT_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 24 * 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Evaluate {
    /// An expression, statements or a function. It may use await.
    script: String,
    /// The ref of an element. The script is then a function of it, such as `e => e.value`.
    r#ref: Option<String>,
}

#[async_trait]
impl Action for Evaluate {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        if self.script.len() > MAX_SCRIPT_BYTES {
            return Err(Failure::explained("the script is over 1 MiB", "serve it as a file"));
        }
        let document = browser.document()?;
        let answer = match &self.r#ref {
            Some(reference) => call_on_element(browser, &self.script, reference).await,
            None => evaluate(browser, &self.script).await,
        };
        let mut result = match answer {
            // The script has sent the tab to another page, which ends the script.
            Err(Failure::Refused(_)) if browser.document()? != document => {
                ToolResult::text("undefined")
            }
            answer => to_result(&answer?),
        };

        browser.settle(None).await?;
        if browser.document()? != document {
            add_note(&mut result.text, "The tab has a new page. See it with browser_snapshot.");
        }
        Ok(result)
    }
}

/// Evaluates a script as the browser's console does, and returns the answer that describes its value.
async fn evaluate(browser: &Browser, script: &str) -> Step<Value> {
    let run = async |expression: &str| {
        let params = json!({
            "expression": expression,
            "replMode": true,
            "userGesture": true,
            "objectGroup": "cagekit",
        });
        browser.call("Runtime.evaluate", params).await
    };

    // A console takes `{a: 1}` for an object, and an unnamed function for a value.
    let trimmed = script.trim();
    let is_value = trimmed.ends_with('}')
        && ["{", "function(", "function (", "async function(", "async function ("]
            .iter()
            .any(|start| trimmed.starts_with(start));
    let mut answer =
        run(&if is_value { format!("({trimmed})") } else { script.to_owned() }).await?;
    if brief(&answer["exceptionDetails"]["exception"]["description"]).contains("Illegal return") {
        answer = run(&format!("async () => {{ {script}\n}}")).await?;
    }

    if answer["exceptionDetails"].is_object() || !answer["result"]["objectId"].is_string() {
        return Ok(answer);
    }
    describe_in_page(browser, &answer["result"], "typeof this === 'function' ? this() : this").await
}

async fn call_on_element(browser: &Browser, function: &str, reference: &str) -> Step<Value> {
    let element = browser.find(reference).await?;
    let node = browser.describe_node(element.world, element.number).await?;
    let params =
        json!({ "backendNodeId": node["backendNodeId"].as_u64(), "objectGroup": "cagekit" });
    let in_page = browser.call("DOM.resolveNode", params).await?;
    let function = function.trim_end().trim_end_matches(';');
    describe_in_page(browser, &in_page["object"], &format!("({function}\n)(this)")).await
}

/// Evaluates `expression` with `object` as `this`, and has the page write the value as bounded text.
async fn describe_in_page(browser: &Browser, object: &Value, expression: &str) -> Step<Value> {
    let declaration = format!(
        "async function () {{ {}\nreturn describeValue(await ({expression}), {MAX_VALUE_BYTES}) }}",
        include_str!("../scripts/values.js"),
    );
    let params = json!({
        "objectId": brief(&object["objectId"]),
        "functionDeclaration": declaration,
        "awaitPromise": true,
        "userGesture": true,
        "objectGroup": "cagekit",
    });
    browser.call("Runtime.callFunctionOn", params).await
}

fn to_result(answer: &Value) -> ToolResult {
    if let Some(details) = answer.get("exceptionDetails") {
        return ToolResult::error(format!(
            "The script threw: {}",
            describe_object(&details["exception"])
        ));
    }
    let text = match answer["result"]["value"].as_str() {
        Some("") => "\"\"",
        Some(text) => text,
        None => return ToolResult::text(describe_object(&answer["result"])),
    };
    let kept = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
    let mut result = ToolResult::text(inert(kept));
    if kept.len() < text.len() {
        add_note(&mut result.text, "The value was cut. Return less at a time.");
    }
    result
}
