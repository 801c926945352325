//! Applies the browser's events to the state, and answers those that hold a page up.

use std::time::Instant;

use cagekit_core::text::quoted;
use serde_json::{Value, json};

use super::state::{ConsoleMessage, Dialog, Download, MAX_TABS, Request, State, Tab, brief, cut};

pub(super) const WINDOW_SIZE: (u32, u32) = (1280, 720);
const MAX_REQUESTS: usize = 256;
const MAX_HOSTS: usize = 256;
const MAX_DOWNLOADS: usize = 32;
const MAX_CONSOLE_LINE_BYTES: usize = 1000;

/// The kinds of request whose answer can change a page. An event stream never ends, and an image
/// counts towards the page's load already.
const AWAITED_REQUESTS: [&str; 5] = ["Document", "Fetch", "Script", "Stylesheet", "XHR"];

/// A command for the browser, or with a `session` for one of its tabs.
pub(super) struct Command {
    pub(super) session: Option<String>,
    pub(super) method: &'static str,
    pub(super) params: Value,
}

/// Applies one event, and returns the commands that answer it.
pub(super) fn apply(state: &mut State, event: &Value) -> Vec<Command> {
    let params = &event["params"];
    let session = brief(&event["sessionId"]);
    let reply = |method, params| {
        vec![Command { session: Some(session.clone()).filter(|id| !id.is_empty()), method, params }]
    };

    match event["method"].as_str().unwrap_or_default() {
        "Target.attachedToTarget" => return add_tab(state, params),
        "Target.detachedFromTarget" => {
            let session = brief(&params["sessionId"]);
            state.tabs.retain(|tab| tab.session_id != session);
            state.dialogs.retain(|dialog| dialog.session_id != session);
        }
        "Fetch.requestPaused" => {
            return reply(
                "Fetch.continueRequest",
                json!({ "requestId": brief(&params["requestId"]) }),
            );
        }
        "Fetch.authRequired" => {
            return reply("Fetch.continueWithAuth", answer_login(state, params));
        }
        "Page.javascriptDialogOpening" => {
            if !hold_dialog(state, &session, params) {
                return reply("Page.handleJavaScriptDialog", json!({ "accept": true }));
            }
        }
        "Page.javascriptDialogClosed" => {
            state.dialogs.retain(|dialog| dialog.session_id != session)
        }
        "Browser.downloadWillBegin" | "Browser.downloadProgress" => follow_download(state, params),
        "Runtime.consoleAPICalled" | "Runtime.exceptionThrown" | "Log.entryAdded" => {
            if let Some(message) = console_message(params) {
                state.log(message);
            }
        }
        method => {
            let url = params["request"]["url"].as_str().or(params["url"].as_str());
            if method.starts_with("Network.") && state.requested_hosts.len() < MAX_HOSTS {
                state.requested_hosts.extend(url.and_then(host_of));
            }
            let is_new_page =
                method == "Page.frameNavigated" && params["frame"]["parentId"].is_null();
            if is_new_page && !state.console.is_empty() {
                let line = format!("[Opened {}]", brief(&params["frame"]["url"]));
                state.log(ConsoleMessage { is_error: false, line });
            }
            if let Some(tab) = state.tabs.iter_mut().find(|tab| tab.session_id == session) {
                apply_to_tab(tab, method, params);
            }
        }
    }
    Vec::new()
}

pub(super) fn host_of(url: &str) -> Option<String> {
    let url = url::Url::parse(&url[..url.floor_char_boundary(1024)]).ok()?;
    Some(url.host_str()?.to_owned())
}

/// Sets up a new tab, which waits until it is told to run.
fn add_tab(state: &mut State, params: &Value) -> Vec<Command> {
    let target_id = brief(&params["targetInfo"]["targetId"]);
    let session_id = brief(&params["sessionId"]);
    let to_tab = |method, params| Command { session: Some(session_id.clone()), method, params };
    let run = to_tab("Runtime.runIfWaitingForDebugger", json!({}));
    if state.tabs.len() >= MAX_TABS {
        state.note(format!("A new tab was closed, because {MAX_TABS} are open."));
        let params = json!({ "targetId": target_id });
        return vec![run, Command { session: None, method: "Target.closeTarget", params }];
    }

    state.opened_tab_count += 1;
    let is_popup = params["targetInfo"]["openerId"].is_string();
    state.tabs.push(Tab {
        number: state.opened_tab_count,
        target_id,
        session_id: session_id.clone(),
        loading_since: is_popup.then(Instant::now),
        ..Tab::default()
    });
    let preparation =
        concat!("(() => {", include_str!("scripts/prepare.js"), "preparePage(); })()");
    vec![
        to_tab("Page.enable", json!({})),
        to_tab("Inspector.enable", json!({})),
        to_tab("Runtime.enable", json!({})),
        to_tab("Log.enable", json!({})),
        // The browser need not keep any body for the host.
        to_tab("Network.enable", json!({ "maxTotalBufferSize": 0, "maxPostDataSize": 1 })),
        // A cached script would make an edit to the model's own app seem to have no effect.
        to_tab("Network.setCacheDisabled", json!({ "cacheDisabled": true })),
        to_tab("Page.setInterceptFileChooserDialog", json!({ "enabled": true })),
        to_tab("Page.addScriptToEvaluateOnNewDocument", json!({ "source": preparation })),
        to_tab("Emulation.setFocusEmulationEnabled", json!({ "enabled": true })),
        to_tab("Emulation.setDeviceMetricsOverride", window_metrics(WINDOW_SIZE)),
        run,
    ]
}

pub(super) fn window_metrics((width, height): (u32, u32)) -> Value {
    json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false })
}

fn apply_to_tab(tab: &mut Tab, method: &str, params: &Value) {
    let is_main_frame = params["frameId"] == tab.target_id;
    let request_id = brief(&params["requestId"]);
    let is_navigation = tab.navigation_request.as_ref() == Some(&request_id);
    match method {
        "Inspector.targetCrashed" => tab.has_crashed = true,
        "Page.fileChooserOpened" => {
            tab.file_chooser = params["backendNodeId"].as_u64().map(|node| (node, Instant::now()))
        }
        "Page.frameStartedLoading" if is_main_frame => tab.loading_since = Some(Instant::now()),
        "Page.frameRequestedNavigation"
            if is_main_frame && params["disposition"] == "currentTab" =>
        {
            tab.loading_since = Some(Instant::now());
        }
        "Page.frameStoppedLoading" if is_main_frame => {
            tab.loading_since = None;
            tab.navigation_request = None;
        }
        "Page.frameNavigated" if params["frame"]["id"] == tab.target_id => {
            tab.document_count += 1;
            tab.navigation_request = None;
            tab.file_chooser = None;
            tab.requests.clear();
            tab.loading_since = Some(Instant::now());
        }
        "Network.requestWillBeSent" if is_main_frame && params["type"] == "Document" => {
            tab.navigation_request = Some(request_id);
            tab.navigation_error = None;
            tab.http_status = None;
        }
        "Network.requestWillBeSent" => {
            // A worker's script has no loader, and its end is reported only to the worker.
            let is_awaited = AWAITED_REQUESTS.iter().any(|kind| params["type"] == *kind)
                && params["loaderId"] != "";
            if is_awaited && tab.requests.len() < MAX_REQUESTS {
                let url = brief(&params["request"]["url"]);
                let frame_id = brief(&params["frameId"]);
                tab.requests.insert(request_id, Request { started: Instant::now(), url, frame_id });
            }
        }
        // The frame is gone, or has moved to another process, so its requests will report no end.
        "Page.frameDetached" => {
            tab.requests.retain(|_, request| params["frameId"] != request.frame_id)
        }
        "Network.responseReceived" if is_navigation => {
            tab.http_status = params["response"]["status"].as_u64();
        }
        "Network.loadingFailed" if is_navigation => {
            tab.navigation_request = None;
            // A download, and a navigation that another replaces, both count as cancelled.
            if params["canceled"] != true {
                tab.navigation_error = Some(brief(&params["errorText"]));
            }
        }
        "Network.loadingFailed" | "Network.loadingFinished" => {
            drop(tab.requests.remove(&request_id))
        }
        _ => {}
    }
}

/// Gives the gateway's password to the gateway, and to no web site.
fn answer_login(state: &State, params: &Value) -> Value {
    let response = match &state.proxy_login {
        Some((user, password)) if params["authChallenge"]["source"] == "Proxy" => {
            json!({ "response": "ProvideCredentials", "username": user, "password": password })
        }
        _ => json!({ "response": "Default" }),
    };
    json!({ "requestId": brief(&params["requestId"]), "authChallengeResponse": response })
}

/// Keeps a dialog for the model if it asks a question, and returns whether it was kept.
fn hold_dialog(state: &mut State, session: &str, params: &Value) -> bool {
    let kind = brief(&params["type"]);
    let message = brief(&params["message"]);
    if kind == "beforeunload" {
        state.note("The page warned of unsaved changes, and was left all the same.".to_owned());
        return false;
    }
    if kind == "alert" || state.dialogs.len() >= MAX_TABS {
        state.note(format!("The page showed an alert, which was closed: {}", quoted(&message)));
        return false;
    }
    let default_answer = brief(&params["defaultPrompt"]);
    state.dialogs.push(Dialog { session_id: session.to_owned(), kind, message, default_answer });
    true
}

fn follow_download(state: &mut State, params: &Value) {
    let id = brief(&params["guid"]);
    if params["suggestedFilename"].is_string() && state.downloads.len() < MAX_DOWNLOADS {
        let name = brief(&params["suggestedFilename"]);
        state.downloads.insert(id, Download { name, started: Instant::now() });
    } else if params["state"] != "inProgress"
        && let Some(download) = state.downloads.remove(&id)
    {
        // The browser may have changed the name, to keep an earlier file.
        let saved_name = params["filePath"].as_str().and_then(|path| path.rsplit('/').next());
        let path = quoted(&format!(
            "~/Downloads/{}",
            saved_name.map_or(download.name, |name| cut(name, 255))
        ));
        state.note(if params["state"] == "completed" {
            format!("Downloaded {path}.")
        } else {
            format!(
                "The download of {path} failed. The server may have stopped, or the disk is full."
            )
        });
    }
}

/// Writes a call of `console`, an uncaught exception or the browser's own message as one line.
fn console_message(params: &Value) -> Option<ConsoleMessage> {
    let (level, text, url) = if let Some(entry) = params.get("entry") {
        let url = entry["url"].as_str().unwrap_or_default();
        if url.ends_with("/favicon.ico") || entry["level"] == "verbose" {
            return None;
        }
        (brief(&entry["level"]), describe_value(&entry["text"]), url)
    } else if let Some(details) = params.get("exceptionDetails") {
        let text =
            format!("{} {}", brief(&details["text"]), describe_object(&details["exception"]));
        ("error".to_owned(), text, "")
    } else {
        (brief(&params["type"]), format_arguments(params["args"].as_array()?), "")
    };

    let place = if url.is_empty() { String::new() } else { format!(" ({})", cut(url, 200)) };
    let line = format!("{level}: {}{place}", cut(&text, MAX_CONSOLE_LINE_BYTES));
    Some(ConsoleMessage { is_error: level == "error" || level == "assert", line })
}

/// Joins the arguments of a `console` call, and fills in any placeholders such as `%s` in the first.
fn format_arguments(arguments: &[Value]) -> String {
    let mut rest = arguments.iter().take(32).map(describe_object);
    let first = rest.next().unwrap_or_default();
    let mut pieces = first.split('%');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let after_letter = piece.strip_prefix(['c', 'd', 'f', 'i', 'o', 'O', 's']);
        match after_letter.and_then(|after| Some((rest.next()?, after))) {
            // The argument of `%c` is a style.
            Some((_, after)) if piece.starts_with('c') => text += after,
            Some((argument, after)) => text += &format!("{argument}{after}"),
            None => text += &format!("%{piece}"),
        }
    }
    [text].into_iter().chain(rest).collect::<Vec<_>>().join(" ")
}

/// Writes the protocol's description of a JavaScript value as a console would.
pub(super) fn describe_object(object: &Value) -> String {
    if let Some(value) = object.get("value") {
        return describe_value(value);
    }
    let properties =
        object["preview"]["properties"].as_array().filter(|_| object["subtype"] != "error");
    let Some(properties) = properties else {
        return describe_value(object.get("description").unwrap_or(&object["type"]));
    };

    let is_array = object["subtype"] == "array";
    let describe = |property: &Value| {
        let value = brief(&property["value"]);
        if is_array { value } else { format!("{}: {value}", brief(&property["name"])) }
    };
    let mut members: Vec<String> = properties.iter().take(32).map(describe).collect();
    if object["preview"]["overflow"] == true || properties.len() > members.len() {
        members.push("...".to_owned());
    }
    if is_array {
        format!("[{}]", members.join(", "))
    } else {
        format!("{{{}}}", members.join(", "))
    }
}

fn describe_value(value: &Value) -> String {
    match value {
        Value::String(text) => cut(text, MAX_CONSOLE_LINE_BYTES),
        other => cut(&other.to_string(), MAX_CONSOLE_LINE_BYTES),
    }
}
