//! `audit`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use cagekit::audit::{self, Decision, Event, Filter, Key, Record, Verifier};
use cagekit::policy::IntoDuration;
use cagekit::{Error, Result, json};
use cagekit_core::text::shown;

use crate::{FOUND_A_FAULT, failed, output};

#[derive(clap::Subcommand)]
pub(crate) enum Audit {
    /// List records, a line each
    List {
        #[command(flatten)]
        choice: Choice,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print one record whole, as JSON
    Show { log: PathBuf, seq: u64 },
    /// Check that no record was edited, removed or reordered
    Verify {
        log: PathBuf,
        /// The variable that holds the log's key
        #[arg(long, value_name = "NAME")]
        key_env: Option<String>,
        /// A hash that was printed earlier, to find a cut tail
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
    /// Print records as JSON lines
    Export {
        #[command(flatten)]
        choice: Choice,
        /// Write them to a new file instead, byte for byte, so that a whole log still verifies
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// A .db or .jsonl file
    log: PathBuf,
    /// Only this sandbox's
    #[arg(long, value_name = "ID")]
    sandbox: Option<String>,
    /// Only calls of this tool, and their outcomes
    #[arg(long)]
    tool: Option<String>,
    /// Only calls with this decision
    #[arg(long, value_parser = ["allowed", "denied"])]
    decision: Option<String>,
    /// From this time on: 2h (ago), 2026-01-31, or 2026-01-31T12:00:00Z
    #[arg(long, value_parser = time, value_name = "TIME")]
    since: Option<SystemTime>,
    /// Before this time
    #[arg(long, value_parser = time, value_name = "TIME")]
    until: Option<SystemTime>,
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    let ago = || SystemTime::now().checked_sub(text.into_duration().ok()?);
    let at = |text: &str| humantime::parse_rfc3339_weak(text).ok();
    let time = at(text).or_else(|| at(&format!("{text}T00:00:00Z"))).or_else(ago);
    time.ok_or("write a duration such as 2h, a date, or a time in UTC such as 2026-01-31T12:00:00Z")
}

/// A record's event, tool, decision, and what else there is to say.
fn columns(record: &Record) -> [String; 4] {
    let (event, tool, decision, more) = match record.event() {
        Event::Created { backend, .. } => ("created", "", "", backend.clone()),
        Event::Call { tool, arguments, decision, .. } => match decision {
            Decision::Allowed => ("call", &**tool, "allowed", arguments.to_string()),
            Decision::Denied { reason } => {
                ("call", &**tool, "denied", format!("{arguments} {reason}"))
            }
            _ => ("call", &**tool, "unknown", arguments.to_string()),
        },
        Event::Outcome { call, tool, result, .. } => {
            ("outcome", &**tool, "", format!("of {call}: {result}"))
        }
        Event::Closed { reason, .. } => ("closed", "", "", reason.clone()),
        _ => ("unknown", "", "", String::new()),
    };
    [event.to_owned(), tool.to_owned(), decision.to_owned(), more]
}

impl Choice {
    fn each(&self, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        let filter = self.sandbox.iter().fold(Filter::default(), Filter::sandbox);
        audit::for_each(&self.log, &filter, |record| {
            let [_, tool, decision, _] = columns(&record);
            let is_chosen = self.tool.as_ref().is_none_or(|wanted| *wanted == tool)
                && self.decision.as_ref().is_none_or(|wanted| *wanted == decision)
                && self.since.is_none_or(|since| record.time() >= since)
                && self.until.is_none_or(|until| record.time() < until);
            if is_chosen { visit(&record) } else { Ok(()) }
        })
    }
}

pub(crate) fn audit(command: Audit) -> Result<i32> {
    match command {
        Audit::List { choice, json: false } => table(&choice),
        Audit::List { choice, json: true } => {
            let mut before = '[';
            choice.each(|it| {
                output::print(format!("{}{}", std::mem::replace(&mut before, ','), it.as_json()))
            })?;
            output::print(if before == '[' { "[]" } else { "]" })
        }
        Audit::Show { log, seq } => {
            let missing = || {
                Error::invalid_argument(
                    format!("{} has no record {seq}", shown(&log)),
                    "see `cagekit audit list`",
                )
            };
            output::print(format!("{:#}", json!(find(&log, seq)?.ok_or_else(missing)?)))
        }
        Audit::Verify { log, key_env, head } => return verify(&log, key_env, head),
        Audit::Export { choice, output: None } => choice.each(|it| output::print(it.as_json())),
        Audit::Export { choice, output: Some(path) } => export(&choice, &path),
    }
    .map(|()| 0)
}

fn find(log: &std::path::Path, seq: u64) -> Result<Option<Record>> {
    let mut found = audit::read(log, &Filter::default().from_seq(seq).page(1))?.pop();
    if found.as_ref().is_some_and(|record| record.seq() > seq) {
        // It was removed or moved, and only a look at every record tells which.
        found = None;
        audit::for_each(log, &Filter::default(), |record| {
            if found.is_none() && record.seq() == seq {
                found = Some(record);
            }
            Ok(())
        })?;
    }
    Ok(found)
}

fn table(choice: &Choice) -> Result<()> {
    let row = |cells: [&str; 7]| {
        // A line end in a cell could pass for a record of its own.
        let [seq, time, sandbox, event, tool, decision, more] =
            cells.map(|it| it.replace('\n', "\\n"));
        output::print(format!(
            "{seq:>5}  {time:20}  {sandbox:19}  {event:7}  {tool:15}  {decision:8}  {more:.160}"
        ))
    };
    let mut heading = Some(["SEQ", "TIME", "SANDBOX", "EVENT", "TOOL", "DECISION", "DETAIL"]);
    choice.each(|record| {
        heading.take().map_or(Ok(()), row)?;
        let (seq, time) =
            (record.seq().to_string(), humantime::format_rfc3339_seconds(record.time()));
        let [event, tool, decision, more] = columns(record);
        row([&seq, &time.to_string(), record.sandbox(), &event, &tool, &decision, &more])
    })
}

fn verify(log: &std::path::Path, key_env: Option<String>, head: Option<String>) -> Result<i32> {
    let mut verifier = head.into_iter().fold(Verifier::new(), Verifier::head);
    if let Some(name) = key_env {
        let unset = || {
            Error::config(format!("the variable {name:?} is not set"), "set it to the log's key")
        };
        verifier =
            verifier.key(Key::new(std::env::var_os(&name).ok_or_else(unset)?.as_encoded_bytes()));
    }
    match verifier.file(log) {
        Ok(found) => {
            let head = found.head.as_deref().unwrap_or("none");
            output::print(format!("{} records verify. The head is {head}", found.records))
                .map(|()| 0)
        }
        Err(error) => {
            output::error(&error);
            Ok(FOUND_A_FAULT)
        }
    }
}

/// The file appears whole, and replaces none.
fn export(choice: &Choice, path: &std::path::Path) -> Result<()> {
    let doing = format!("writing {}", shown(path));
    let folder = std::path::absolute(path).map_err(failed(&doing))?.with_file_name("");
    let mut draft =
        BufWriter::new(tempfile::NamedTempFile::new_in(folder).map_err(failed(&doing))?);
    choice.each(|record| writeln!(draft, "{}", record.as_json()).map_err(failed(&doing)))?;
    let draft = draft.into_inner().map_err(failed(&doing))?;
    draft.persist_noclobber(path).map(drop).map_err(|error| failed(&doing)(error.error))
}
