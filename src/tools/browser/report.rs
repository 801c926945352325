//! Writes a call's result: what has changed on the page, and what else has happened in the browser.

use cagekit_core::Denial;
use cagekit_core::text::quoted;
use cagekit_core::tools::{ToolResult, add_note};
use serde_json::json;

use super::failure::{Failure, Step};
use super::page::Browser;
use super::snapshot::{Snapshot, pages};
use super::state::{Dialog, World};

const MAX_SHOWN_DENIALS: usize = 5;
/// How many times to read a page whose document is replaced while it is being read.
const SNAPSHOT_ATTEMPTS: usize = 3;

impl Browser {
    /// Waits for the page to settle after an action, and says what has changed. `done` describes the
    /// action. If the action opened a tab, that becomes the current one.
    pub(super) async fn finish_action(
        &mut self,
        done: String,
        acted_in: Option<World>,
    ) -> Step<ToolResult> {
        self.settle(acted_in).await?;
        let newest = self.newest_tab();
        if let Some(number) = newest.filter(|number| *number > self.last_reported_tab) {
            self.note(format!(
                "That opened tab {number}, which is now the current one. To go back to tab {}, use \
                 browser_tabs.",
                self.current_tab
            ));
            self.switch_to(number).await?;
            self.last_reported_tab = number;
            self.settle(None).await?;
        }
        self.report_page(done).await
    }

    pub(super) async fn switch_to(&mut self, number: u64) -> Step<()> {
        self.current_tab = number;
        self.connection().notify(self.command("Page.bringToFront", json!({}))?).await;
        Ok(())
    }

    /// Reads the page again. Returns the reading before, which this one replaces.
    pub(super) async fn refresh_snapshot(&mut self) -> Step<Option<Snapshot>> {
        for _ in 1..SNAPSHOT_ATTEMPTS {
            match self.take_snapshot().await {
                Err(Failure::Refused(_)) => self.wait_for_document().await?,
                result => return Ok(self.snapshot.replace(result?)),
            }
        }
        let snapshot = self.take_snapshot().await?;
        Ok(self.snapshot.replace(snapshot))
    }

    /// Returns `done`, and then the page: its changes, or its first part if it is a new one.
    pub(super) async fn report_page(&mut self, done: String) -> Step<ToolResult> {
        let earlier = self.refresh_snapshot().await?;
        let snapshot = self.snapshot.as_ref().ok_or(Failure::TabClosed)?;
        let earlier = earlier.filter(|earlier| earlier.document == snapshot.document);
        let mut text = done;
        if !text.is_empty() {
            text.push('\n');
        }

        // After a link within a long page, the model wants the place that it leads to.
        let page = snapshot.page_of_target();
        let comparable =
            earlier.as_ref().filter(|earlier| page == 1 || earlier.url == snapshot.url);
        match comparable.and_then(|earlier| Some((earlier, snapshot.changes_since(earlier)?))) {
            Some((earlier, changes)) => {
                let has_moved = earlier.url != snapshot.url || earlier.title != snapshot.title;
                if has_moved {
                    text += &heading(snapshot);
                }
                text += &changes;
                if changes.is_empty() && !has_moved {
                    text += "The page's content is unchanged.";
                }
            }
            None => text += &self.show_page(snapshot, &snapshot.text, page)?,
        }

        let mut result = ToolResult::text(text).with_details(self.page_details()?);
        if earlier.is_none()
            && let Some(error) = self.tab(|tab| tab.navigation_error.clone())?
        {
            result.text = format!("The page did not load: {error}.{}", navigation_advice(&error));
            result.is_error = true;
        }
        Ok(result)
    }

    /// Formats one page of `text`, which is all or part of `snapshot`. Pages count from 1.
    pub(super) fn show_page(&self, snapshot: &Snapshot, text: &str, number: usize) -> Step<String> {
        let pages = pages(text);
        let count = pages.len();
        let Some(page) = number.checked_sub(1).and_then(|index| pages.get(index)) else {
            let cause = format!("the snapshot has no page {number}");
            return Err(Failure::explained(cause, format!("ask for 1 to {count}")));
        };

        let mut shown = heading(snapshot);
        if let Some(status @ 400..) = self.tab(|tab| tab.http_status)? {
            shown += &format!("HTTP status: {status}\n");
        }
        shown += if page.is_empty() { "[nothing to show]" } else { page };
        if number < count {
            let next = number + 1;
            let note = format!(
                "Page {number} of {count}. Call browser_snapshot with page={next}, or narrow it \
                 with `find` or `ref`."
            );
            add_note(&mut shown, &note);
        } else if count > 1 {
            add_note(&mut shown, &format!("Page {number} of {count}."));
        }
        if number == count && snapshot.is_cut {
            let note =
                "The page has more than a snapshot can hold. Read the rest with browser_evaluate.";
            add_note(&mut shown, note);
        }
        Ok(shown)
    }

    pub(super) fn page_details(&self) -> Step<serde_json::Value> {
        let url = self.snapshot.as_ref().map(|snapshot| snapshot.url.clone());
        self.tab(|tab| json!({ "tab": tab.number, "url": url, "status": tab.http_status }))
    }

    /// Adds a note on each thing that has happened since the last result.
    pub(super) fn add_notes(&mut self, result: &mut ToolResult) {
        let mut notes = Vec::new();
        let mut hosts = Default::default();
        self.launched.connection.state().send_modify(|state| {
            notes = state.take_notes();
            for tab in state.tabs.iter().filter(|tab| tab.number > self.last_reported_tab) {
                notes.push(format!("Tab {} has opened. To see it, use browser_tabs.", tab.number));
            }
            self.last_reported_tab = state.opened_tab_count;
            if let Some((count, first)) = state.new_errors.take() {
                notes.push(format!("{count} new error(s) in browser_console, first: {first}"));
            }
            let tab = state.tab(self.current_tab);
            if tab
                .and_then(|tab| tab.file_chooser)
                .is_some_and(|(_, opened)| opened >= self.call_started)
            {
                notes.push("The page asks for a file. Give it with browser_upload.".to_owned());
            }
            notes.extend(state.dialogs.first().map(describe_dialog));
            hosts = std::mem::take(&mut state.requested_hosts);
        });
        for note in notes {
            add_note(&mut result.text, &note);
        }

        // The gateway cannot tell the browser's denials from those of other commands.
        let mut denials = self.denials.take();
        denials.retain(|denial| hosts.iter().any(|host| is_about(denial, host)));
        for denial in denials.iter().take(MAX_SHOWN_DENIALS) {
            result.text = format!("{}\n{}", result.text.trim_end(), denial.advice());
        }
        if let Some(more @ 1..) = denials.len().checked_sub(MAX_SHOWN_DENIALS) {
            add_note(&mut result.text, &format!("Network: {more} more were refused."));
        }
        if !denials.is_empty() {
            // For plain HTTP, the gateway's refusal arrives as a page.
            let host = result.details["url"].as_str().and_then(super::events::host_of);
            let is_refusal_page =
                host.is_some_and(|host| denials.iter().any(|denial| is_about(denial, &host)));
            result.is_error |= is_refusal_page && result.details["status"] == 403;
            result.details["denials"] = json!(denials);
        }
    }
}

fn is_about(denial: &Denial, host: &str) -> bool {
    denial.host.trim_matches(['[', ']']) == host.trim_matches(['[', ']', '.'])
}

fn heading(snapshot: &Snapshot) -> String {
    let title = if snapshot.title.is_empty() {
        String::new()
    } else {
        format!("Title: {}\n", snapshot.title)
    };
    format!("URL: {}\n{title}", snapshot.url)
}

fn describe_dialog(dialog: &Dialog) -> String {
    let Dialog { kind, message, .. } = dialog;
    format!("A {kind} dialog is open: {}. Answer it with browser_dialog.", quoted(message))
}

fn navigation_advice(error: &str) -> &'static str {
    if error.contains("CONNECTION_REFUSED") {
        " Nothing listens there. If it is your server, start it with process_start and check its port."
    } else if error.contains("ERR_CERT") {
        " The browser does not trust the server's certificate. For your own server, use http://."
    } else if error.contains("UNSAFE_PORT") {
        " Browsers refuse that port. Serve on another, such as 8000."
    } else if ["ACCESS_DENIED", "DISCONNECTED", "NOT_RESOLVED"]
        .iter()
        .any(|code| error.contains(code))
    {
        " Check that the server is running. Any host but localhost needs a rule in `network`."
    } else {
        ""
    }
}
