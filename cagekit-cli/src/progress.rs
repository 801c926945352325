//! Shows pulls and builds: bars on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};

use cagekit::{Builder, Progress, Result, SandboxHandle};
use cagekit_core::sync::lock;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::output;

/// Starts a sandbox. The bars are gone when this returns.
pub(crate) async fn start(builder: Builder) -> Result<SandboxHandle> {
    let bars = Arc::new(Mutex::new(Bars::default()));
    let for_listener = Arc::clone(&bars);
    let started = builder.on_progress(move |news| lock(&for_listener).show(news)).start().await;
    std::mem::take(&mut lock(&bars).by_layer).values().for_each(ProgressBar::finish_and_clear);
    started
}

#[derive(Default)]
struct Bars {
    all: Option<MultiProgress>,
    by_layer: BTreeMap<String, ProgressBar>,
}

impl Bars {
    fn show(&mut self, news: &Progress) {
        let message = output::inert(news.message.trim_end());
        let all = self.all.get_or_insert_with(MultiProgress::new);
        match (&news.layer, news.bytes) {
            (_, Some(_)) if !io::stderr().is_terminal() => {}
            (Some(layer), bytes) if io::stderr().is_terminal() => {
                let bar = self.by_layer.entry(layer.clone()).or_insert_with(|| all.add(bar(layer)));
                if let Some((done, total)) = bytes {
                    bar.set_length(total);
                    bar.set_position(done);
                }
                bar.set_message(message);
            }
            (Some(layer), _) => output::note(format!("{layer}: {message}")),
            (None, _) => all.suspend(|| output::note(message)),
        }
    }
}

fn bar(layer: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix:12} {msg:18!} [{wide_bar}] {bytes}/{total_bytes}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    ProgressBar::new(0).with_style(style).with_prefix(output::inert(layer))
}
