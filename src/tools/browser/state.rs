//! What the host knows of the browser: its tabs, and what has happened since the last call.
//!
//! Every string and every collection here has a limit, because pages decide what goes into them.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use serde_json::Value;

pub(super) const MAX_TABS: usize = 16;
const MAX_NOTES: usize = 12;
const MAX_CONSOLE_MESSAGES: usize = 200;
const MAX_TEXT_BYTES: usize = 300;

#[derive(Default)]
pub(super) struct State {
    pub(super) tabs: Vec<Tab>,
    pub(super) opened_tab_count: u64,
    /// The dialogs that wait for the model's answer, oldest first. A tab has at most one.
    pub(super) dialogs: Vec<Dialog>,
    /// The downloads under way, by id.
    pub(super) downloads: HashMap<String, Download>,
    /// What the next result has to mention.
    notes: Vec<String>,
    pub(super) console: VecDeque<ConsoleMessage>,
    pub(super) dropped_console_count: u64,
    /// How many errors the console has had since the last result, and the first of them.
    pub(super) new_errors: Option<(u64, String)>,
    /// The hosts that pages have asked for since the last result.
    pub(super) requested_hosts: BTreeSet<String>,
    pub(super) proxy_login: Option<(String, String)>,
    pub(super) has_exited: bool,
}

#[derive(Default)]
pub(super) struct Tab {
    /// The number by which the model knows the tab, counting from 1.
    pub(super) number: u64,
    /// The id of the target, which is also that of its main frame.
    pub(super) target_id: String,
    pub(super) session_id: String,
    /// How many documents the tab has shown.
    pub(super) document_count: u64,
    /// The request for the next document. Until it ends, the page answers no command.
    pub(super) navigation_request: Option<String>,
    /// When the page began to load, if it is still loading.
    pub(super) loading_since: Option<Instant>,
    /// The requests that may change the page, by id.
    pub(super) requests: HashMap<String, Request>,
    pub(super) http_status: Option<u64>,
    /// Why the last navigation failed, such as `net::ERR_CONNECTION_REFUSED`.
    pub(super) navigation_error: Option<String>,
    /// The file input that has asked for files, and when it did.
    pub(super) file_chooser: Option<(u64, Instant)>,
    pub(super) has_crashed: bool,
}

/// A frame's isolated world, by the id of its execution context.
#[derive(Clone, Copy)]
pub(super) struct World(pub(super) u64);

pub(super) struct Request {
    pub(super) started: Instant,
    pub(super) url: String,
    pub(super) frame_id: String,
}

pub(super) struct Dialog {
    pub(super) session_id: String,
    /// `confirm` or `prompt`.
    pub(super) kind: String,
    pub(super) message: String,
    pub(super) default_answer: String,
}

pub(super) struct Download {
    pub(super) name: String,
    pub(super) started: Instant,
}

pub(super) struct ConsoleMessage {
    pub(super) is_error: bool,
    pub(super) line: String,
}

impl State {
    pub(super) fn tab(&self, number: u64) -> Option<&Tab> {
        self.tabs.iter().find(|tab| tab.number == number)
    }

    pub(super) fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(super) fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    pub(super) fn log(&mut self, message: ConsoleMessage) {
        if message.is_error {
            let first = || (0, cut(&message.line, MAX_TEXT_BYTES));
            self.new_errors.get_or_insert_with(first).0 += 1;
        }
        if self.console.len() == MAX_CONSOLE_MESSAGES {
            self.console.pop_front();
            self.dropped_console_count += 1;
        }
        self.console.push_back(message);
    }
}

/// Returns a string from the browser on one short line. Any other value gives an empty string.
pub(super) fn brief(value: &Value) -> String {
    cut(value.as_str().unwrap_or_default(), MAX_TEXT_BYTES)
}

/// Returns the start of a page's text on one line, so that it cannot pass for a note of cagekit's.
pub(super) fn cut(text: &str, max_bytes: usize) -> String {
    let start = &text[..text.floor_char_boundary(max_bytes)];
    let is_break =
        |character: char| character.is_control() || matches!(character, '\u{2028}' | '\u{2029}');
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    start.replace(is_break, " ") + ellipsis
}
