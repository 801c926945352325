//! Tells the user which writes a guard refused, and which guarded files changed all the same.

use std::cell::RefCell;
use std::path::Path;

use cagekit::SandboxHandle;
use cagekit::policy::{Change, GuardWatch, ResolvedPolicy};
use cagekit_core::text::shown;

use crate::output;

const MAX_EXPLANATIONS: usize = 8;

/// Scans a command's error output for writes that a guard refused, and collects an explanation of
/// each.
pub(super) struct RefusedWrites<'a> {
    policy: &'a ResolvedPolicy,
    explanations: RefCell<Vec<String>>,
}

impl<'a> RefusedWrites<'a> {
    pub(super) fn new(policy: &'a ResolvedPolicy) -> Self {
        Self { policy, explanations: RefCell::default() }
    }

    pub(super) fn scan_lines(&self, lines: &[u8]) {
        let mut explanations = self.explanations.borrow_mut();
        for explanation in self.policy.explain_output(&String::from_utf8_lossy(lines)) {
            if explanations.len() < MAX_EXPLANATIONS && !explanations.contains(&explanation) {
                explanations.push(explanation);
            }
        }
    }

    /// Prints the explanations.
    pub(super) fn report(self) {
        for explanation in self.explanations.take() {
            output::note(explanation);
        }
    }
}

/// Says which changes to git's settings did not reach the host, and keeps the watch from reporting
/// those that did. Call this after the sandbox has closed.
pub(super) fn report_write_backs(sandbox: &SandboxHandle, watch: &mut GuardWatch) {
    for write_back in sandbox.take_git_write_backs() {
        watch.accept(&write_back);
        for note in write_back.notes() {
            output::note(note);
        }
    }
}

/// Lists the guarded files that have appeared or changed. Call this after the sandbox has closed.
pub(super) fn report_changes(watch: &GuardWatch, workspace: Option<&Path>) {
    let (changes, scan_error) = watch.changes();
    if !changes.is_empty() {
        let mut text = "programs on the host run what these files say; read them first:".to_owned();
        for (path, change) in &changes {
            let relative_path = workspace.and_then(|workspace| path.strip_prefix(workspace).ok());
            let path = shown(relative_path.unwrap_or(path));
            text += &format!("\n  {:<9}  {path}", change_label(*change));
        }
        output::note(text);
    }

    if let Some(error) = scan_error {
        output::note(format!(
            "not every file that the host's programs run could be checked for changes: {error}"
        ));
    }
}

fn change_label(change: Change) -> &'static str {
    match change {
        Change::Appeared => "appeared",
        Change::Changed => "changed",
        Change::Removed => "removed",
        Change::Unchecked => "unchecked",
    }
}
