//! Shows the progress of image pulls and builds: as bars on a terminal, and otherwise as plain
//! lines.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};

use cagekit::{Builder, Progress, Result, SandboxHandle};
use cagekit_core::sync::lock;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::output;

const BAR_TEMPLATE: &str = "{prefix:12} {msg:18!} [{wide_bar}] {bytes}/{total_bytes}";

/// Starts a sandbox while showing its progress. The bars are cleared before this returns.
pub(crate) async fn start_sandbox(builder: Builder) -> Result<SandboxHandle> {
    let display = Arc::new(Mutex::new(ProgressDisplay::default()));
    let listener_display = Arc::clone(&display);
    let builder = builder.on_progress(move |progress| lock(&listener_display).show(progress));

    let result = builder.start().await;
    lock(&display).clear();
    result
}

#[derive(Default)]
struct ProgressDisplay {
    multi_progress: Option<MultiProgress>,
    bars_by_layer: BTreeMap<String, ProgressBar>,
}

impl ProgressDisplay {
    fn show(&mut self, progress: &Progress) {
        let message = output::escape(progress.message.trim_end());
        let multi_progress = self.multi_progress.get_or_insert_with(MultiProgress::new);
        let is_terminal = io::stderr().is_terminal();

        // Byte counts are shown only in bars, and never as lines.
        if progress.bytes.is_some() && !is_terminal {
            return;
        }
        let Some(layer) = &progress.layer else {
            multi_progress.suspend(|| output::note(message));
            return;
        };
        if !is_terminal {
            output::note(format!("{layer}: {message}"));
            return;
        }

        let bar = self
            .bars_by_layer
            .entry(layer.clone())
            .or_insert_with(|| multi_progress.add(new_bar(layer)));
        if let Some((done, total)) = progress.bytes {
            bar.set_length(total);
            bar.set_position(done);
        }
        bar.set_message(message);
    }

    fn clear(&mut self) {
        for bar in self.bars_by_layer.values() {
            bar.finish_and_clear();
        }
        self.bars_by_layer.clear();
    }
}

fn new_bar(layer: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(BAR_TEMPLATE)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .progress_chars("=> ");
    ProgressBar::new(0).with_style(style).with_prefix(output::escape(layer))
}
