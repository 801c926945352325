//! `cagekit ls`: prints the token's sandboxes, as a table or as JSON.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cagekit::{Result, SandboxInfo, json};
use serde_json::Value;

use super::ServerFlags;
use crate::{exit_code, output};

const HEADINGS: [&str; 6] = ["ID", "PROFILE", "BACKEND", "STATE", "CREATED", "LABELS"];

/// Padding a longer cell would only make every row wrap.
const MAX_COLUMN_WIDTH: usize = 64;

/// The last second of the year 9999, which is the latest that RFC 3339 can express.
const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

#[derive(clap::Args)]
pub(crate) struct ListFlags {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerFlags,
}

pub(super) async fn list(flags: ListFlags) -> Result<i32> {
    let sandboxes = flags.server.to_connect()?.list().await?;
    if flags.json {
        let array: Value = sandboxes.iter().map(to_json).collect();
        output::print(format!("{array:#}"))?;
    } else {
        print_table(&sandboxes)?;
    }
    Ok(exit_code::SUCCESS)
}

fn to_json(sandbox: &SandboxInfo) -> Value {
    json!({
        "id": sandbox.id,
        "profile": sandbox.profile,
        "backend": sandbox.backend,
        "paused": sandbox.is_paused,
        "created": timestamp(sandbox.created),
        "labels": sandbox.labels,
    })
}

fn print_table(sandboxes: &[SandboxInfo]) -> Result<()> {
    let mut rows = vec![HEADINGS.map(str::to_owned)];
    rows.extend(sandboxes.iter().map(to_row));

    let mut widths = [0; HEADINGS.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, MAX_COLUMN_WIDTH);
        }
    }

    for row in &rows {
        let padded: Vec<String> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        output::print(padded.join("  ").trim_end())?;
    }
    Ok(())
}

fn to_row(sandbox: &SandboxInfo) -> [String; HEADINGS.len()] {
    let state = if sandbox.is_paused { "paused" } else { "running" };
    let created = timestamp(sandbox.created);
    let labels: Vec<String> =
        sandbox.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let labels = labels.join(",");

    // Escape line breaks and tabs too, or the text in a cell could pass for another row or column.
    [&*sandbox.id, &sandbox.profile, &sandbox.backend, state, &created, &labels]
        .map(|cell| output::escape(cell).replace('\n', "\\n").replace('\t', "\\t"))
}

/// Formats a time that the server sent. humantime would panic on one that is out of its range.
fn timestamp(time: SystemTime) -> String {
    let time = time.clamp(UNIX_EPOCH, UNIX_EPOCH + LATEST_TIME);
    humantime::format_rfc3339_seconds(time).to_string()
}
