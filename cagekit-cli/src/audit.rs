//! `cagekit audit`: lists, shows, verifies and exports the records of an audit log.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cagekit::audit::{self, Decision, Event, Filter, Key, Record, Verifier};
use cagekit::policy::IntoDuration;
use cagekit::{Error, Result, json};
use cagekit_core::text::shown;
use tempfile::NamedTempFile;

use crate::host::host_error;
use crate::{exit_code, output};

#[derive(clap::Subcommand)]
pub(crate) enum AuditCommand {
    /// List records, one per line
    List {
        #[command(flatten)]
        selection: Selection,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print one record in full, as JSON
    Show {
        /// The audit log: a .db or .jsonl file
        log: PathBuf,
        /// The record's sequence number
        seq: u64,
    },
    /// Check that no record was edited, removed or reordered
    Verify {
        /// The audit log: a .db or .jsonl file
        log: PathBuf,
        /// The environment variable that holds the log's key
        #[arg(long, value_name = "NAME")]
        key_env: Option<String>,
        /// The head hash that an earlier run printed, to detect records removed from the end
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
    /// Print records as JSON lines
    Export {
        #[command(flatten)]
        selection: Selection,
        /// Write the records to a new file instead, byte for byte, so that a whole log still
        /// verifies
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

/// A log, and the filters that select records from it.
#[derive(clap::Args)]
pub(crate) struct Selection {
    /// The audit log: a .db or .jsonl file
    log: PathBuf,
    /// Only records of this sandbox
    #[arg(long, value_name = "ID")]
    sandbox: Option<String>,
    /// Only calls of this tool, and their outcomes
    #[arg(long)]
    tool: Option<String>,
    /// Only calls with this decision
    #[arg(long, value_parser = ["allowed", "denied"])]
    decision: Option<String>,
    /// Only records from this time on: 2h (ago), 2026-01-31, or 2026-01-31T12:00:00Z
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// Only records before this time
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<SystemTime>,
}

/// Parses a time in UTC, a date, or a duration that means "this long ago".
fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let as_timestamp = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    let as_date = || as_timestamp(&format!("{text}T00:00:00Z"));
    let as_time_ago = || SystemTime::now().checked_sub(text.into_duration().ok()?);

    let time = as_timestamp(text).or_else(as_date).or_else(as_time_ago);
    time.ok_or("write a duration such as 2h, a date, or a time in UTC such as 2026-01-31T12:00:00Z")
}

impl Selection {
    /// Calls `visit` on each selected record, in order.
    fn for_each(&self, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        let mut filter = Filter::default();
        if let Some(sandbox) = &self.sandbox {
            filter = filter.sandbox(sandbox);
        }

        audit::for_each(&self.log, &filter, |record| {
            let Summary { tool, decision, .. } = Summary::of(&record);
            let is_selected = self.tool.as_ref().is_none_or(|wanted| wanted == tool)
                && self.decision.as_ref().is_none_or(|wanted| wanted == decision)
                && self.since.is_none_or(|since| record.time() >= since)
                && self.until.is_none_or(|until| record.time() < until);
            if is_selected { visit(&record) } else { Ok(()) }
        })
    }
}

/// The columns of the table that depend on a record's event. A column that does not apply is empty.
#[derive(Default)]
struct Summary<'a> {
    event: &'static str,
    tool: &'a str,
    decision: &'static str,
    detail: String,
}

impl<'a> Summary<'a> {
    fn of(record: &'a Record) -> Self {
        match record.event() {
            Event::Created { backend, .. } => {
                Self { event: "created", detail: backend.clone(), ..Self::default() }
            }
            Event::Call { tool, arguments, decision, .. } => {
                let (decision, detail) = match decision {
                    Decision::Allowed => ("allowed", arguments.to_string()),
                    Decision::Denied { reason } => ("denied", format!("{arguments} {reason}")),
                    _ => ("unknown", arguments.to_string()),
                };
                Self { event: "call", tool, decision, detail }
            }
            Event::Outcome { call, tool, result, .. } => {
                let detail = format!("of {call}: {result}");
                Self { event: "outcome", tool, detail, ..Self::default() }
            }
            Event::Closed { reason, .. } => {
                Self { event: "closed", detail: reason.clone(), ..Self::default() }
            }
            _ => Self { event: "unknown", ..Self::default() },
        }
    }
}

pub(crate) fn audit(command: AuditCommand) -> Result<i32> {
    match command {
        AuditCommand::List { selection, json: false } => print_table(&selection)?,
        AuditCommand::List { selection, json: true } => print_json_array(&selection)?,
        AuditCommand::Show { log, seq } => show(&log, seq)?,
        AuditCommand::Verify { log, key_env, head } => return verify(&log, key_env, head),
        AuditCommand::Export { selection, output: None } => {
            selection.for_each(|record| output::print(record.as_json()))?;
        }
        AuditCommand::Export { selection, output: Some(path) } => export(&selection, &path)?,
    }
    Ok(exit_code::SUCCESS)
}

/// Prints the records as a table. If none is selected, prints nothing, not even the heading.
fn print_table(selection: &Selection) -> Result<()> {
    let mut is_first = true;
    selection.for_each(|record| {
        if is_first {
            is_first = false;
            print_row(["SEQ", "TIME", "SANDBOX", "EVENT", "TOOL", "DECISION", "DETAIL"])?;
        }

        let seq = record.seq().to_string();
        let time = humantime::format_rfc3339_seconds(record.time()).to_string();
        let Summary { event, tool, decision, detail } = Summary::of(record);
        print_row([&seq, &time, record.sandbox(), event, tool, decision, &detail])
    })
}

fn print_row(cells: [&str; 7]) -> Result<()> {
    // Escape line breaks, or the text in a cell could pass for another record.
    let [seq, time, sandbox, event, tool, decision, detail] =
        cells.map(|cell| cell.replace('\n', "\\n"));
    output::print(format!(
        "{seq:>5}  {time:20}  {sandbox:19}  {event:7}  {tool:15}  {decision:8}  {detail:.160}"
    ))
}

/// Prints the records as a JSON array, one to a line, without holding them all in memory.
fn print_json_array(selection: &Selection) -> Result<()> {
    let mut is_empty = true;
    selection.for_each(|record| {
        let prefix = if is_empty { '[' } else { ',' };
        is_empty = false;
        output::print(format!("{prefix}{}", record.as_json()))
    })?;
    output::print(if is_empty { "[]" } else { "]" })
}

fn show(log: &Path, seq: u64) -> Result<()> {
    let Some(record) = find_record(log, seq)? else {
        let cause = format!("{} has no record {seq}", shown(log));
        return Err(Error::invalid_argument(cause, "see `cagekit audit list`"));
    };
    output::print(format!("{:#}", json!(record)))
}

fn find_record(log: &Path, seq: u64) -> Result<Option<Record>> {
    let candidate = audit::read(log, &Filter::default().from_seq(seq).page(1))?.pop();
    if candidate.as_ref().is_none_or(|record| record.seq() <= seq) {
        return Ok(candidate);
    }

    // A later record is in its place, so the record was removed or moved. Only a scan of the whole
    // log tells which.
    let mut found = None;
    audit::for_each(log, &Filter::default(), |record| {
        if found.is_none() && record.seq() == seq {
            found = Some(record);
        }
        Ok(())
    })?;
    Ok(found)
}

fn verify(log: &Path, key_env: Option<String>, head: Option<String>) -> Result<i32> {
    let mut verifier = Verifier::new();
    if let Some(head) = head {
        verifier = verifier.head(head);
    }
    if let Some(name) = key_env {
        let Some(key) = std::env::var_os(&name) else {
            let cause = format!("the variable {name:?} is not set");
            return Err(Error::config(cause, "set it to the log's key"));
        };
        verifier = verifier.key(Key::new(key.as_encoded_bytes()));
    }

    match verifier.file(log) {
        Ok(report) => {
            let head = report.head.as_deref().unwrap_or("none");
            output::print(format!("{} records verify. The head is {head}", report.records))?;
            Ok(exit_code::SUCCESS)
        }
        Err(error) => {
            output::error(&error);
            Ok(exit_code::CHECK_FAILED)
        }
    }
}

/// Writes the records to a new file. The file appears atomically, and never replaces another.
fn export(selection: &Selection, path: &Path) -> Result<()> {
    let action = format!("writing {}", shown(path));
    let folder = std::path::absolute(path).map_err(host_error(&action))?.with_file_name("");
    let temp_file = NamedTempFile::new_in(folder).map_err(host_error(&action))?;

    let mut writer = BufWriter::new(temp_file);
    selection
        .for_each(|record| writeln!(writer, "{}", record.as_json()).map_err(host_error(&action)))?;
    let temp_file = writer.into_inner().map_err(host_error(&action))?;

    temp_file
        .persist_noclobber(path)
        .map_err(|failure| failure.error)
        .map_err(host_error(&action))?;
    Ok(())
}
