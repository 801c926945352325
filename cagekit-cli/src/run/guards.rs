//! Tells the user of the writes that a guard refused, and of those that none could.

use std::cell::RefCell;
use std::path::Path;

use cagekit::policy::{Change, GuardWatch, ResolvedPolicy};
use cagekit_core::text::shown;

use crate::output;

/// A longer line is looked at in parts.
const MAX_LINE_BYTES: usize = 4096;
const MAX_EXPLANATIONS: usize = 8;

/// Looks through a command's error output for writes that a guard refused.
pub(super) struct RefusedWrites<'a> {
    policy: &'a ResolvedPolicy,
    unfinished_line: RefCell<Vec<u8>>,
    explanations: RefCell<Vec<String>>,
}

impl<'a> RefusedWrites<'a> {
    pub(super) fn new(policy: &'a ResolvedPolicy) -> Self {
        Self { policy, unfinished_line: RefCell::default(), explanations: RefCell::default() }
    }

    pub(super) fn look_at(&self, piece: &[u8]) {
        let mut text = self.unfinished_line.take();
        text.extend_from_slice(piece);
        let rest =
            text.iter().rev().take(MAX_LINE_BYTES).take_while(|&&byte| byte != b'\n').count();
        self.unfinished_line.replace(text.split_off(text.len() - rest));
        self.look_at_lines(&text);
    }

    fn look_at_lines(&self, lines: &[u8]) {
        let mut known = self.explanations.borrow_mut();
        for explanation in self.policy.explain_output(&String::from_utf8_lossy(lines)) {
            if known.len() < MAX_EXPLANATIONS && !known.contains(&explanation) {
                known.push(explanation);
            }
        }
    }

    pub(super) fn explain(self) {
        self.look_at_lines(&self.unfinished_line.take());
        self.explanations.take().iter().for_each(output::note);
    }
}

/// Lists the guarded files that have appeared or changed. Call it when the sandbox has closed.
pub(super) fn list_changes(watch: &GuardWatch, workspace: Option<&Path>) {
    let (changes, failure) = watch.changes();
    if !changes.is_empty() {
        let mut text = "programs on the host run what these files say; read them first:".to_owned();
        for (path, change) in &changes {
            let in_workspace = workspace.and_then(|top| path.strip_prefix(top).ok());
            text +=
                &format!("\n  {:<9}  {}", word_for(*change), shown(in_workspace.unwrap_or(path)));
        }
        output::note(text);
    }
    if let Some(error) = failure {
        output::note(format!(
            "not every file that the host's programs run could be checked for changes: {error}"
        ));
    }
}

fn word_for(change: Change) -> &'static str {
    match change {
        Change::Appeared => "appeared",
        Change::Changed => "changed",
        Change::Removed => "removed",
        Change::Unchecked => "unchecked",
    }
}
