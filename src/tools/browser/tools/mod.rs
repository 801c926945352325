//! The browser's tools. Each is a struct of arguments that knows how to run itself: `navigating` has
//! those that change the page or the tab, `acting` those that work its elements, `evaluating` the one
//! that runs a script, and `reading` the rest.

mod acting;
mod evaluating;
mod navigating;
mod reading;

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::Result;
use cagekit_core::tools::{Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use cagekit_egress::Gateway;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::slot::{Action, BrowserSlot};

/// Makes the tools of one sandbox, which share its browser.
pub(in crate::tools) fn all(gateway: &Arc<Gateway>) -> Vec<Arc<dyn Tool>> {
    let slot = &Arc::new(BrowserSlot::new(Arc::clone(gateway)));
    vec![
        tool::<navigating::Navigate>(
            slot,
            "browser_navigate",
            "Open a URL in the sandbox's browser, wait for the page to settle, and return its \
             snapshot. Servers in the sandbox are at localhost.",
        ),
        tool::<reading::ReadSnapshot>(
            slot,
            "browser_snapshot",
            "Return the page as an accessibility tree in text. The other browser tools take the \
             refs in it, such as e12. Actions return what they changed, so this is seldom needed \
             after one.",
        ),
        tool::<acting::Click>(slot, "browser_click", "Click an element, and return what changed."),
        tool::<acting::Hover>(
            slot,
            "browser_hover",
            "Move the mouse onto an element, and return what changed.",
        ),
        tool::<acting::Type>(
            slot,
            "browser_type",
            "Type into a field in place of its text, and return what changed.",
        ),
        tool::<acting::Select>(
            slot,
            "browser_select",
            "Choose options in a drop-down list or a list box.",
        ),
        tool::<acting::Upload>(
            slot,
            "browser_upload",
            "Give files from the sandbox to a file input of the page.",
        ),
        tool::<acting::Press>(
            slot,
            "browser_press",
            "Press a key in whatever has the focus, and return what changed.",
        ),
        tool::<acting::Scroll>(
            slot,
            "browser_scroll",
            "Scroll the page, or to an element. A snapshot has the whole page, so this is for \
             screenshots, and for pages that load more as they scroll.",
        ),
        tool::<reading::Wait>(
            slot,
            "browser_wait",
            "Wait for text to appear or to go, or for some seconds, and return what changed.",
        ),
        tool::<navigating::Back>(slot, "browser_back", "Go back to the tab's previous page."),
        tool::<navigating::Tabs>(
            slot,
            "browser_tabs",
            "List the tabs, or open, select or close one.",
        ),
        tool::<navigating::AnswerDialog>(
            slot,
            "browser_dialog",
            "Answer the page's confirm or prompt dialog.",
        ),
        tool::<reading::Screenshot>(
            slot,
            "browser_screenshot",
            "Return a picture of the window, the whole page or one element.",
        ),
        tool::<evaluating::Evaluate>(
            slot,
            "browser_evaluate",
            "Run JavaScript in the page, and return its value as JSON.",
        ),
        tool::<reading::Console>(
            slot,
            "browser_console",
            "Return the console's messages, uncaught errors and failed requests since it was last read.",
        ),
    ]
}

fn tool<A: Action + DeserializeOwned + JsonSchema>(
    slot: &Arc<BrowserSlot>,
    name: &'static str,
    description: &'static str,
) -> Arc<dyn Tool> {
    Arc::new(BrowserTool::<A> { slot: Arc::clone(slot), name, description, action: PhantomData })
}

struct BrowserTool<A> {
    slot: Arc<BrowserSlot>,
    name: &'static str,
    description: &'static str,
    action: PhantomData<fn() -> A>,
}

#[async_trait]
impl<A: Action + DeserializeOwned + JsonSchema> Tool for BrowserTool<A> {
    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        self.description
    }

    fn input_schema(&self) -> Value {
        schema_for::<A>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        self.slot.run(parse_arguments::<A>(arguments)?, sandbox).await
    }
}
