//! Holds a sandbox's browser: starts it when it is needed, runs one call at a time within the
//! timeout, and brings it back to a usable state after a page has hung or crashed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use cagekit_core::tools::{ToolContext, ToolResult, add_note};
use cagekit_core::{Error, Result, deadline};
use cagekit_egress::Gateway;
use serde_json::json;
use tokio::sync::Mutex;

use super::failure::{Failure, Step};
use super::launch::{FONT_CURE, launch};
use super::page::Browser;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const NAVIGATION_TIMEOUT: Duration = Duration::from_secs(30);
const RESTART_CURE: &str = "call browser_navigate to start a new one, which has no tabs or cookies";

/// The steps of one tool call.
#[async_trait]
pub(super) trait Action: Send + 'static {
    /// Whether the tool works while a dialog is open, or while the current tab is crashed or closed.
    const WORKS_WITHOUT_PAGE: bool = false;

    async fn run(self, browser: &mut Browser, sandbox: &ToolContext) -> Step<ToolResult>;
}

pub(super) struct BrowserSlot {
    gateway: Arc<Gateway>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    browser: Option<Box<Browser>>,
    /// Refs go on counting in the next browser, so that an old one stays stale.
    used_refs: u64,
}

impl BrowserSlot {
    pub(super) fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, contents: Mutex::default() }
    }

    pub(super) async fn run<A: Action>(
        &self,
        action: A,
        sandbox: &ToolContext,
    ) -> Result<ToolResult> {
        let timeout = sandbox.policy().call_timeout;
        let Some(mut contents) = deadline::within(timeout.duration(), self.contents.lock()).await
        else {
            return Err(Error::exhausted("the browser is busy with another call", "call again"));
        };
        if sandbox.is_paused() {
            return Err(Error::SandboxPaused);
        }

        let had_ended =
            contents.browser.take_if(|browser| browser.connection().state().borrow().has_exited);
        contents.used_refs = had_ended.as_ref().map_or(contents.used_refs, |old| old.next_ref);
        let browser = match contents.browser.take() {
            Some(browser) => browser,
            None => Box::new(self.start(sandbox, contents.used_refs).await?),
        };
        let browser = contents.browser.insert(browser);
        if had_ended.is_some() {
            browser.note(
                "The browser had ended, and was started again with no tabs or cookies.".into(),
            );
        }

        let process = Arc::clone(&browser.connection().process);
        let steps = run_and_recover(action, browser, sandbox);
        let error = match deadline::within_running_time(timeout.duration(), &*process, steps).await
        {
            Some(Ok(mut result)) => {
                browser.add_notes(&mut result);
                return Ok(result);
            }
            Some(Err(Failure::Explained(error))) => return Err(error),
            Some(Err(_)) => browser.launched.explain_exit(sandbox.policy(), RESTART_CURE).await,
            None => {
                let cause = format!("the browser did not finish in {timeout}, and was ended");
                Error::exhausted(cause, RESTART_CURE)
            }
        };
        contents.used_refs = browser.next_ref;
        contents.browser = None;
        Err(error)
    }

    async fn start(&self, sandbox: &ToolContext, used_refs: u64) -> Result<Browser> {
        let policy = sandbox.policy();
        let mut browser = Browser {
            denials: self.gateway.watch_denials(),
            launched: launch(sandbox, &self.gateway).await?,
            current_tab: 0,
            last_reported_tab: 0,
            snapshot: None,
            next_ref: used_refs.max(1),
            call_started: Instant::now(),
            answer_timeout: policy.call_timeout.duration(),
            navigation_timeout: NAVIGATION_TIMEOUT,
            stopped_tab: None,
        };

        let process = Arc::clone(&browser.connection().process);
        let limit = policy.call_timeout.duration().min(NAVIGATION_TIMEOUT * 2);
        match deadline::within_running_time(limit, &*process, prepare(&mut browser, sandbox)).await
        {
            Some(Ok(())) => Ok(browser),
            Some(Err(Failure::Explained(error))) => Err(error),
            _ => {
                let cure = "end other processes and call again, or have the user raise \
                            `processes`, `memory` or `call_timeout`";
                Err(browser.launched.explain_exit(policy, cure).await)
            }
        }
    }
}

/// Waits for a new browser's first tab, and checks that it can draw text.
async fn prepare(browser: &mut Browser, sandbox: &ToolContext) -> Step<()> {
    browser.launched.configure(sandbox).await?;
    let first_tab = browser.connection().wait_for(|state| match state.tabs.first() {
        _ if state.has_exited => Some(Err(Failure::BrowserExited)),
        tab => Some(Ok(tab?.number)),
    });
    browser.current_tab = first_tab.await?;
    browser.last_reported_tab = browser.current_tab;

    // Without fonts, Chromium draws pages with no text, and says nothing.
    let measure = "document.createElement('canvas').getContext('2d').measureText('Text').width";
    let width = browser.call("Runtime.evaluate", json!({ "expression": measure })).await?;
    if width["result"]["value"].as_f64() == Some(0.0) {
        return Err(Error::config("the browser has no fonts", FONT_CURE).into());
    }
    Ok(())
}

/// Runs a call. A failure of the page becomes a result, so an `Err` means that the browser is lost.
async fn run_and_recover<A: Action>(
    action: A,
    browser: &mut Browser,
    sandbox: &ToolContext,
) -> Step<ToolResult> {
    // The limits leave time to recover within the call.
    let call_timeout = sandbox.policy().call_timeout.duration();
    browser.answer_timeout = ANSWER_TIMEOUT.min(call_timeout / 3);
    browser.navigation_timeout = NAVIGATION_TIMEOUT.min(call_timeout / 2);
    browser.call_started = Instant::now();

    let had_dialog = !browser.connection().state().borrow().dialogs.is_empty();
    if had_dialog && !A::WORKS_WITHOUT_PAGE {
        return Ok(ToolResult::error("Nothing was done, because the page waits for an answer."));
    }

    let mut failure = match action.run(browser, sandbox).await {
        Ok(result) => return Ok(result),
        Err(failure) => failure,
    };
    if matches!(failure, Failure::NoAnswer) {
        failure = recover_from_silence(browser).await?;
    }
    match failure {
        Failure::Explained(error @ (Error::SandboxClosed | Error::SandboxLost { .. })) => {
            Err(error.into())
        }
        Failure::Explained(error) => {
            Ok(ToolResult::error(error.to_string()).with_details(json!({ "error": error.code() })))
        }
        Failure::Dialog => {
            Ok(ToolResult::text("A dialog has interrupted this, so any later step was not done."))
        }
        Failure::Refused(message) => Ok(ToolResult::error(format!(
            "The browser refused: {message}. The page may have changed, so call browser_snapshot."
        ))),
        Failure::TabCrashed => Ok(ToolResult::error(format!(
            "The page has crashed, perhaps for lack of memory (the sandbox has {}). Call \
             browser_navigate to load it again, or to load another.",
            sandbox.policy().memory
        ))),
        Failure::TabClosed => {
            let mut result = ToolResult::error("The tab has closed.");
            let last = browser.newest_tab();
            match last {
                Some(number) => browser.switch_to(number).await?,
                None => browser.open_tab().await?,
            }
            let note = format!(
                "Tab {} is now the current one. See it with browser_snapshot.",
                browser.current_tab
            );
            add_note(&mut result.text, &note);
            Ok(result)
        }
        Failure::NoAnswer | Failure::BrowserExited => Err(failure),
    }
}

/// Finds out why the page has not answered, and makes the tab usable again. Returns what to report.
async fn recover_from_silence(browser: &mut Browser) -> Step<Failure> {
    if browser.is_navigating() {
        return Ok(browser.give_up_navigation().await);
    }
    let seconds = browser.answer_timeout.as_secs_f64();
    if browser.is_responsive().await {
        let cause = format!("the page did not finish that in {seconds:.0} s");
        return Ok(Error::exhausted(cause, "call browser_snapshot to see its state").into());
    }

    // A page that hangs a second time will go on doing so.
    let was_stopped_before =
        browser.stopped_tab.replace(browser.current_tab) == Some(browser.current_tab);
    if !was_stopped_before
        && let Ok(stop) = browser.command("Runtime.terminateExecution", json!({}))
    {
        browser.connection().notify(stop).await;
        if browser.is_responsive().await {
            let cause = format!(
                "a script of the page ran for {seconds:.0} s without a break, and was stopped"
            );
            let cure = "it may have an endless loop; call browser_snapshot to see what is left";
            return Ok(Error::exhausted(cause, cure).into());
        }
    }
    browser.replace_tab().await?;
    let cause = "the page has hung, so its tab was closed";
    Ok(Error::exhausted(cause, "it may have an endless loop; navigate to another page").into())
}
