//! The tools that work a page's elements. Each waits for the page to settle, and says what changed.

use async_trait::async_trait;
use cagekit_core::FileKind;
use cagekit_core::text::quoted;
use cagekit_core::tools::{ToolContext, ToolResult, add_note};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::tools::browser::failure::{Failure, Step};
use crate::tools::browser::keys::Key;
use crate::tools::browser::launch::real_path;
use crate::tools::browser::page::{Browser, Element};
use crate::tools::browser::slot::Action;
use crate::tools::browser::state::brief;

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_FILES: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Click {
    /// The element's ref in a snapshot, such as e12.
    r#ref: String,
    /// Some text in that element to aim at, if that text has no ref of its own.
    text: Option<String>,
    /// With `y`, the pixel to aim at from the element's top left corner, as on a canvas.
    x: Option<f64>,
    y: Option<f64>,
    /// Whether to click twice.
    double_click: Option<bool>,
    /// Whether to use the right button.
    right_click: Option<bool>,
}

#[async_trait]
impl Action for Click {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        let mut element = browser.find(&self.r#ref).await?;
        element.spot = json!({ "text": self.text, "x": self.x, "y": self.y });
        let button = if self.right_click.unwrap_or(false) { "right" } else { "left" };
        let count = if self.double_click.unwrap_or(false) { 2 } else { 1 };
        browser.click(&element, button, count).await?;
        browser
            .finish_action(format!("Clicked {}.", element.description), Some(element.world))
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Hover {
    /// The element's ref in a snapshot, such as e12.
    r#ref: String,
    /// Some text in that element to aim at, if that text has no ref of its own.
    text: Option<String>,
}

#[async_trait]
impl Action for Hover {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        let mut element = browser.find(&self.r#ref).await?;
        element.spot = json!({ "text": self.text });
        browser.move_mouse_to(&element).await?;
        let done = format!("The mouse is on {}.", element.description);
        browser.finish_action(done, Some(element.world)).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Type {
    /// The field's ref in a snapshot, such as e12.
    r#ref: String,
    /// The field's new text. A date is written as 2030-12-31.
    text: String,
    /// Whether to press Enter afterwards.
    submit: Option<bool>,
}

#[async_trait]
impl Action for Type {
    async fn run(self, browser: &mut Browser, sandbox: &ToolContext) -> Step<ToolResult> {
        if self.text.len() > MAX_TEXT_BYTES {
            return Err(Failure::explained("the text is over 1 MiB", "upload it as a file"));
        }
        let element = browser.find(&self.r#ref).await?;
        let field =
            browser.run(element.world, "beginTyping", json!([element.number, self.text])).await?;
        if field == "file" {
            return upload(browser, sandbox, Some(element), &[self.text]).await;
        }
        if field == "text" {
            browser.type_text(&self.text).await?;
        }

        let mut done = format!("Typed into {}", element.description);
        if self.submit.unwrap_or(false) {
            browser.press(&Key::parse("Enter")?).await?;
            done += ", and pressed Enter";
        }
        browser.finish_action(done + ".", Some(element.world)).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Select {
    /// The list's ref in a snapshot, such as e12.
    r#ref: String,
    /// The options to choose, each by its text or its value.
    values: Vec<String>,
}

#[async_trait]
impl Action for Select {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        let element = browser.find(&self.r#ref).await?;
        browser.run(element.world, "select", json!([element.number, self.values])).await?;
        browser
            .finish_action(format!("Chose in {}.", element.description), Some(element.world))
            .await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Upload {
    /// The files' paths in the sandbox.
    paths: Vec<String>,
    /// The ref of the file input, or of the button that asks for files. Leave it out if the page has
    /// asked already.
    r#ref: Option<String>,
}

#[async_trait]
impl Action for Upload {
    async fn run(self, browser: &mut Browser, sandbox: &ToolContext) -> Step<ToolResult> {
        let element = match &self.r#ref {
            Some(reference) => Some(browser.find(reference).await?),
            None => None,
        };
        upload(browser, sandbox, element, &self.paths).await
    }
}

async fn upload(
    browser: &mut Browser,
    sandbox: &ToolContext,
    element: Option<Element>,
    paths: &[String],
) -> Step<ToolResult> {
    if !(1..=MAX_FILES).contains(&paths.len()) {
        let cause = format!("there are {} paths", paths.len());
        return Err(Failure::explained(cause, format!("give 1 to {MAX_FILES}")));
    }
    let mut files = Vec::new();
    for path in paths {
        // The browser would take a missing file, and send it as an empty one.
        if sandbox.files().stat(path).await?.kind != FileKind::File {
            return Err(Failure::explained(
                format!("{} is not a file", quoted(path)),
                "name a file",
            ));
        }
        files.push(real_path(sandbox, path).await?);
    }

    let Some(node_id) = find_file_input(browser, element.as_ref()).await? else {
        let cure = "give the `ref` of a file input, or of the button that opens one";
        return Err(Failure::explained("the page has not asked for a file", cure));
    };
    let input = browser.call("DOM.describeNode", json!({ "backendNodeId": node_id })).await?;
    let mut attributes = input["node"]["attributes"].as_array().into_iter().flatten().step_by(2);
    if files.len() > 1 && !attributes.any(|name| name == "multiple") {
        return Err(Failure::explained("that input takes one file", "give one path"));
    }

    browser
        .call("DOM.setFileInputFiles", json!({ "backendNodeId": node_id, "files": files }))
        .await?;
    take_file_chooser(browser);
    let done = format!("Gave the page {} file(s).", files.len());
    browser.finish_action(done, element.map(|element| element.world)).await
}

/// Returns the node of the file input that `element` is or opens, or of the one that has asked.
async fn find_file_input(browser: &Browser, element: Option<&Element>) -> Step<Option<u64>> {
    if let Some(element) = element {
        if browser.run(element.world, "isFileInput", json!([element.number])).await? == true {
            let node = browser.describe_node(element.world, element.number).await?;
            return Ok(node["backendNodeId"].as_u64());
        }
        take_file_chooser(browser);
        browser.click(element, "left", 1).await?;
        browser.settle(Some(element.world)).await?;
    }
    browser.tab(|tab| tab.file_chooser.map(|(node, _)| node))
}

fn take_file_chooser(browser: &Browser) {
    browser.connection().state().send_modify(|state| {
        for tab in &mut state.tabs {
            tab.file_chooser = None;
        }
    });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Press {
    /// A key such as Enter, Escape, ArrowDown, a or Control+a.
    key: String,
}

#[async_trait]
impl Action for Press {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        browser.press(&Key::parse(&self.key)?).await?;
        let mut result =
            browser.finish_action(format!("Pressed {}.", quoted(&self.key)), None).await?;
        // An inner frame comes later, and knows better than the frame around it.
        for frame in browser.snapshot.iter().flat_map(|snapshot| snapshot.frames.iter().rev()) {
            if let Ok(focus) = browser.run(frame.world, "describeFocus", json!([])).await
                && focus.is_string()
            {
                add_note(&mut result.text, &format!("The focus is on {}.", brief(&focus)));
                break;
            }
        }
        Ok(result)
    }
}

#[derive(Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Direction {
    Down,
    Up,
    Left,
    Right,
    Top,
    Bottom,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scroll {
    /// The default is down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Direction")]
    direction: Option<Direction>,
    /// How far. The default is most of a window.
    pixels: Option<u32>,
    /// An element to scroll to. With a direction, the box around it is scrolled instead.
    r#ref: Option<String>,
}

#[async_trait]
impl Action for Scroll {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        let (world, number) = match &self.r#ref {
            Some(reference) => {
                let element = browser.find(reference).await?;
                (element.world, Some(element.number))
            }
            None => (browser.main_world().await?, None),
        };
        let done =
            browser.run(world, "scroll", json!([number, self.direction, self.pixels])).await?;
        browser.finish_action(brief(&done), Some(world)).await
    }
}
