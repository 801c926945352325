//! The tools that change which page is on show, and the one that answers a dialog.

use async_trait::async_trait;
use cagekit_core::text::quoted;
use cagekit_core::tools::{ToolContext, ToolResult, bounded_timeout};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::tools::browser::events::Command;
use crate::tools::browser::failure::{Failure, Step};
use crate::tools::browser::launch::real_path;
use crate::tools::browser::page::Browser;
use crate::tools::browser::slot::Action;
use crate::tools::browser::state::{MAX_TABS, Tab, brief};

const MAX_URL_BYTES: usize = 2 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Navigate {
    /// A URL, or the path of a file in the sandbox. The page is always loaded afresh.
    url: String,
    /// Seconds to wait for the server to answer. The default is 30.
    timeout: Option<f64>,
}

#[async_trait]
impl Action for Navigate {
    const WORKS_WITHOUT_PAGE: bool = true;

    async fn run(self, browser: &mut Browser, sandbox: &ToolContext) -> Step<ToolResult> {
        let url = to_url(self.url.trim(), sandbox).await?;
        if self.timeout.is_some() {
            let max_timeout = sandbox.policy().call_timeout.duration().mul_f64(0.75);
            browser.navigation_timeout = bounded_timeout(self.timeout, max_timeout)?;
        }
        make_tab_usable(browser).await?;
        navigate(browser, &url).await
    }
}

/// Reads an address as a browser's address bar would.
async fn to_url(address: &str, sandbox: &ToolContext) -> Step<Url> {
    let invalid = || {
        let cure = "give an http:// or https:// URL, or the path of a file that exists";
        Failure::explained(format!("{} is not a URL to open", quoted(address)), cure)
    };
    if address.is_empty() || address.len() > MAX_URL_BYTES {
        return Err(invalid());
    }
    let url = Url::parse(address).ok();
    if let Some(url) =
        url.as_ref().filter(|url| ["http", "https", "about", "data"].contains(&url.scheme()))
    {
        return Ok(url.clone());
    }

    let file_path =
        url.as_ref().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
    let before_query = address.split(['?', '#']).next().unwrap_or(address);
    let suffix = &address[before_query.len()..];
    // A file's name may itself have a `?` or a `#`.
    let readings = match file_path.as_ref().and_then(|path| path.to_str()) {
        Some(path) => vec![(path, suffix)],
        None => vec![(address, ""), (before_query, suffix)],
    };
    for (path, suffix) in readings {
        if sandbox.files().stat(path).await.is_ok() {
            let file =
                Url::from_file_path(real_path(sandbox, path).await?).map_err(|()| invalid())?;
            return file.join(suffix).map_err(|_| invalid());
        }
    }

    let plain = Url::parse(&format!("http://{address}")).map_err(|_| invalid())?;
    let name = plain.domain().unwrap_or("localhost");
    let is_local = plain.port().is_some() || name == "localhost";
    let is_like_a_file =
        !name.contains('.') || [".htm", ".html", ".svg"].iter().any(|end| name.ends_with(end));
    if address.starts_with(['/', '.', '~'])
        || address.contains("://")
        || is_like_a_file && !is_local
    {
        return Err(invalid());
    }
    if is_local {
        Ok(plain)
    } else {
        Url::parse(&format!("https://{address}")).map_err(|_| invalid())
    }
}

/// Gets the current tab out of a dialog, a crash or a hang, so that it can leave its page.
async fn make_tab_usable(browser: &mut Browser) -> Step<()> {
    if answer_dialog(browser, false, None).await? {
        browser.note("The open dialog was cancelled.".to_owned());
    }
    if browser.is_navigating() {
        browser.stop_loading().await?;
    }
    if browser.is_responsive().await { Ok(()) } else { browser.replace_tab().await }
}

async fn navigate(browser: &mut Browser, url: &Url) -> Step<ToolResult> {
    forget_last_load(browser);
    let document = browser.document()?;
    let limit = browser.navigation_timeout;
    let answer =
        browser.call_within(limit, "Page.navigate", json!({ "url": url.as_str() })).await?;
    // A URL with a fragment only scrolls if its page is open already, but the files may have changed.
    if url.fragment().is_some() && answer["loaderId"].is_null() && answer["errorText"].is_null() {
        browser.call("Page.reload", json!({})).await?;
        let has_reloaded = |tab: &Tab| (tab.number, tab.document_count) != document;
        let reloads = browser.wait_in_tab(|_, tab| has_reloaded(tab));
        browser.connection().within(limit, reloads).await.ok_or(Failure::NoAnswer)??;
    }
    browser.settle(None).await?;

    if answer["isDownload"] == true {
        return Ok(ToolResult::text("That is a download, so the page stays as it was."));
    }
    if answer["errorText"] == "net::ERR_ABORTED" && browser.document()? == document {
        return Ok(ToolResult::error("The server sent no page, so the tab stays as it was."));
    }
    browser.snapshot = None;
    browser.report_page(String::new()).await
}

fn forget_last_load(browser: &Browser) {
    browser.connection().state().send_modify(|state| {
        for tab in state.tabs.iter_mut().filter(|tab| tab.number == browser.current_tab) {
            tab.http_status = None;
            tab.navigation_error = None;
        }
    });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Back {}

#[async_trait]
impl Action for Back {
    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        let history = browser.call("Page.getNavigationHistory", json!({})).await?;
        let index = history["currentIndex"].as_u64().and_then(|index| usize::try_from(index).ok());
        let previous = index.and_then(|index| history["entries"].get(index.checked_sub(1)?));
        let Some(previous) = previous.filter(|entry| entry["url"] != "about:blank") else {
            return Err(Failure::explained("this tab has no earlier page", "use browser_navigate"));
        };
        forget_last_load(browser);
        browser
            .call("Page.navigateToHistoryEntry", json!({ "entryId": previous["id"].as_i64() }))
            .await?;
        browser.finish_action("Went back.".to_owned(), None).await
    }
}

#[derive(Deserialize, JsonSchema, Default, PartialEq)]
#[serde(rename_all = "snake_case")]
enum TabAction {
    #[default]
    List,
    New,
    Select,
    Close,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Tabs {
    /// The default is `new` with a `url`, `select` with a `tab`, and otherwise `list`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "TabAction")]
    action: Option<TabAction>,
    /// The tab's number. The default is the current tab.
    tab: Option<u64>,
    /// The URL for a new tab.
    url: Option<String>,
}

#[async_trait]
impl Action for Tabs {
    const WORKS_WITHOUT_PAGE: bool = true;

    async fn run(self, browser: &mut Browser, sandbox: &ToolContext) -> Step<ToolResult> {
        let number = self.tab.unwrap_or(browser.current_tab);
        let (exists, count) = {
            let state = browser.connection().state().borrow();
            (state.tab(number).is_some(), state.tabs.len())
        };
        if self.tab.is_some() && !exists {
            let cure = format!("choose one of these:\n{}", list_tabs(browser).await?);
            return Err(Failure::explained(format!("there is no tab {number}"), cure));
        }

        let implied = match (&self.url, self.tab) {
            (Some(_), _) => TabAction::New,
            (None, Some(_)) => TabAction::Select,
            (None, None) => TabAction::List,
        };
        match self.action.unwrap_or(implied) {
            TabAction::List => {}
            TabAction::New if count >= MAX_TABS => {
                return Err(Failure::explained(
                    format!("{MAX_TABS} tabs are open"),
                    "close one first",
                ));
            }
            TabAction::New => {
                let url =
                    to_url(self.url.as_deref().unwrap_or("about:blank").trim(), sandbox).await?;
                browser.open_tab().await?;
                browser.note(format!("This is tab {}.", browser.current_tab));
                return navigate(browser, &url).await;
            }
            TabAction::Select => {
                browser.switch_to(number).await?;
                browser.snapshot = None;
                return browser.report_page(format!("Tab {number} is now the current one.")).await;
            }
            TabAction::Close => {
                browser.close_tab(number).await?;
                let last = browser.newest_tab();
                match last {
                    None => browser.open_tab().await?,
                    Some(last) if number == browser.current_tab => {
                        browser.switch_to(last).await?;
                        let tabs = list_tabs(browser).await?;
                        return browser.report_page(tabs).await;
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(ToolResult::text(list_tabs(browser).await?))
    }
}

async fn list_tabs(browser: &mut Browser) -> Step<String> {
    let targets = browser.connection().call_browser("Target.getTargets", json!({})).await?;
    let infos = targets["targetInfos"].as_array().map(Vec::as_slice).unwrap_or_default();
    let state = browser.launched.connection.state().borrow();
    browser.last_reported_tab = state.opened_tab_count;

    let mut lines = Vec::new();
    for tab in &state.tabs {
        let info =
            infos.iter().find(|info| info["targetId"] == tab.target_id).unwrap_or(&Value::Null);
        let current = if tab.number == browser.current_tab { " (current)" } else { "" };
        let crashed = if tab.has_crashed { " (crashed)" } else { "" };
        let title = quoted(&brief(&info["title"]));
        lines.push(format!(
            "Tab {}{current}{crashed}: {title} {}",
            tab.number,
            brief(&info["url"])
        ));
    }
    Ok(lines.join("\n"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerDialog {
    /// True for OK, and false for Cancel.
    accept: bool,
    /// The answer to a prompt.
    text: Option<String>,
}

#[async_trait]
impl Action for AnswerDialog {
    const WORKS_WITHOUT_PAGE: bool = true;

    async fn run(self, browser: &mut Browser, _: &ToolContext) -> Step<ToolResult> {
        if !answer_dialog(browser, self.accept, self.text).await? {
            let cure = "for a dialog that is part of the page, click its button";
            return Err(Failure::explained("no dialog is open", cure));
        }
        let done = if self.accept { "Accepted the dialog." } else { "Cancelled the dialog." };
        browser.finish_action(done.to_owned(), None).await
    }
}

/// Answers the oldest dialog, and returns whether there was one.
async fn answer_dialog(browser: &Browser, accept: bool, text: Option<String>) -> Step<bool> {
    let connection = browser.connection();
    let mut oldest = None;
    connection.state().send_modify(|state| {
        oldest = (!state.dialogs.is_empty()).then(|| state.dialogs.remove(0));
    });
    let Some(dialog) = oldest else { return Ok(false) };

    let params = json!({ "accept": accept, "promptText": text.unwrap_or(dialog.default_answer) });
    let command =
        Command { session: Some(dialog.session_id), method: "Page.handleJavaScriptDialog", params };
    connection.call(command, browser.answer_timeout, |_| None).await?;
    Ok(true)
}
