//! The tools that read a page: as text, as a picture, or from its console.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::tools::{
    PAGE_BYTES, Picture, ToolContext, ToolResult, add_note, bounded_timeout,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tools::browser::events::{WINDOW_SIZE, window_metrics};
use crate::tools::browser::failure::{Failure, Step};
use crate::tools::browser::page::Browser;
use crate::tools::browser::slot::Action;
use crate::tools::browser::snapshot::{find_lines, line_matcher};

const DEFAULT_WAIT_SECONDS: f64 = 10.0;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The longest side of a screenshot. A longer one would be scaled down until it could not be read.
const MAX_SCREENSHOT_SIDE: f64 = 4000.0;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadSnapshot {
    /// Which page of a long snapshot to return, counting from 1.
    page: Option<usize>,
    /// Return only the lines that have this text, with those around them.
    find: Option<String>,
    /// Return only this element and what is in it.
    r#ref: Option<String>,
}

#[async_trait]
impl Action for ReadSnapshot {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        // Later pages come from the same reading as the first, so that no line falls between two.
        let page = self.page.unwrap_or(1);
        let document = browser.document()?;
        let is_current =
            browser.snapshot.as_ref().is_some_and(|snapshot| snapshot.document == document);
        if page == 1 || !is_current {
            browser.refresh_snapshot().await?;
        }

        let snapshot = browser.snapshot.as_ref().ok_or(Failure::TabClosed)?;
        let mut part = None;
        if let Some(reference) = &self.r#ref {
            part = Some(snapshot.subtree(browser.find(reference).await?.number));
        }
        if let Some(text) = &self.find {
            part = Some(find_lines(part.as_ref().unwrap_or(&snapshot.text), text));
        }
        let text = browser.show_page(snapshot, part.as_ref().unwrap_or(&snapshot.text), page)?;
        Ok(ToolResult::text(text).with_details(browser.page_details()?))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    /// Text to wait for.
    text: Option<String>,
    /// Text whose disappearance to wait for.
    text_gone: Option<String>,
    /// How long to wait. With a text, this is the limit, and the default is 10.
    seconds: Option<f64>,
}

#[async_trait]
impl Action for Wait {
    async fn run(self, browser: &mut Browser, sandbox: &ToolContext) -> Step<ToolResult> {
        let has_condition = self.text.is_some() || self.text_gone.is_some();
        let seconds =
            self.seconds.unwrap_or(if has_condition { DEFAULT_WAIT_SECONDS } else { 1.0 });
        let limit = bounded_timeout(
            Some(seconds.max(0.001)),
            sandbox.policy().call_timeout.duration() / 2,
        )?;
        if !has_condition {
            tokio::time::sleep(limit).await;
            return browser.finish_action(format!("Waited {limit:?}."), None).await;
        }

        let started = Instant::now();
        let is_met = loop {
            let page = match browser.take_snapshot().await {
                Ok(snapshot) => Some(snapshot.text),
                // The page is being replaced by the next.
                Err(Failure::Refused(_)) => None,
                Err(failure) => return Err(failure),
            };
            let is_met = page.is_some_and(|page| {
                let shows = |text: &String| {
                    page.lines()
                        .filter(|line| !line.contains("[transparent]"))
                        .any(line_matcher(text))
                };
                self.text.as_ref().is_none_or(shows) && !self.text_gone.as_ref().is_some_and(shows)
            });
            if is_met || started.elapsed() >= limit {
                break is_met;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };

        let done = if is_met {
            "The wait is over.".to_owned()
        } else {
            format!("That did not happen in {limit:?}.")
        };
        let mut result = browser.report_page(done).await?;
        result.is_error |= !is_met;
        Ok(result)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Screenshot {
    /// Whether to show the whole page, and not only the window.
    full_page: Option<bool>,
    /// The ref of one element to show.
    r#ref: Option<String>,
    /// A new width for the window, in pixels. It is 1280 at first.
    width: Option<u32>,
    /// A new height for the window. It is 720 at first.
    height: Option<u32>,
}

#[async_trait]
impl Action for Screenshot {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        if self.width.is_some() || self.height.is_some() {
            let size = (self.width.unwrap_or(WINDOW_SIZE.0), self.height.unwrap_or(WINDOW_SIZE.1));
            if ![size.0, size.1].iter().all(|side| (100..=4000).contains(side)) {
                return Err(Failure::explained(
                    "the window cannot have that size",
                    "give 100 to 4000",
                ));
            }
            browser.call("Emulation.setDeviceMetricsOverride", window_metrics(size)).await?;
            browser.settle(None).await?;
        }

        let mut params = json!({ "format": "png" });
        let mut is_cut = false;
        if let Some([x, y, width, height]) = self.area(browser).await? {
            is_cut = width.max(height) > MAX_SCREENSHOT_SIDE;
            let side = |length: f64| length.clamp(1.0, MAX_SCREENSHOT_SIDE);
            params["clip"] =
                json!({ "x": x, "y": y, "width": side(width), "height": side(height), "scale": 1 });
            params["captureBeyondViewport"] = true.into();
        }
        let captured = browser.call("Page.captureScreenshot", params).await?;
        let png = BASE64_STANDARD.decode(captured["data"].as_str().unwrap_or_default());
        let picture = Picture::from_file(png.unwrap_or_default()).await?;

        let mut result = ToolResult::text(format!("[Screenshot, {}]", picture.describe_size()));
        if is_cut {
            add_note(
                &mut result.text,
                "It stops at 4000 pixels. Scroll to see the rest in the window.",
            );
        }
        result.images.push(picture.png);
        Ok(result)
    }
}

impl Screenshot {
    /// Returns the left, top, width and height of the part to show, or `None` for the window.
    async fn area(&self, browser: &Browser) -> Step<Option<[f64; 4]>> {
        let number = |value: &Value| value.as_f64().unwrap_or_default();
        let Some(reference) = &self.r#ref else {
            if !self.full_page.unwrap_or(false) {
                return Ok(None);
            }
            let size = &browser.call("Page.getLayoutMetrics", json!({})).await?["cssContentSize"];
            return Ok(Some([0.0, 0.0, number(&size["width"]), number(&size["height"])]));
        };

        let element = browser.find(reference).await?;
        let node = browser.describe_node(element.world, element.number).await?;
        let node = json!({ "backendNodeId": node["backendNodeId"].as_u64() });
        browser.call("DOM.scrollIntoViewIfNeeded", node.clone()).await?;
        let model = &browser.call("DOM.getBoxModel", node).await?["model"];
        let window = &browser.call("Page.getLayoutMetrics", json!({})).await?["cssLayoutViewport"];
        let left = number(&model["border"][0]) + number(&window["pageX"]);
        let top = number(&model["border"][1]) + number(&window["pageY"]);
        Ok(Some([left, top, number(&model["width"]), number(&model["height"])]))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Console {
    /// Whether to leave out everything but errors.
    errors_only: Option<bool>,
}

#[async_trait]
impl Action for Console {
    const WORKS_WITHOUT_PAGE: bool = true;

    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        let errors_only = self.errors_only.unwrap_or(false);
        let mut text = String::new();
        browser.connection().state().send_modify(|state| {
            state.new_errors = None;
            if let dropped @ 1.. = std::mem::take(&mut state.dropped_console_count) {
                text += &format!("[{dropped} earlier messages were dropped.]\n");
            }
            while text.len() < PAGE_BYTES * 3 / 4
                && let Some(message) = state.console.pop_front()
            {
                if message.is_error || !errors_only {
                    text += &format!("{}\n", message.line);
                }
            }
            if !state.console.is_empty() {
                add_note(&mut text, "There are more. Call again for them.");
            }
        });
        Ok(ToolResult::text(if text.is_empty() { "[no messages]".to_owned() } else { text }))
    }
}
