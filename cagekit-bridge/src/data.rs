//! The values that go back to the other language.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use cagekit::audit::Record;
use cagekit::{
    Call, CodeError, CodeOutput, Denial, Diff, Enforcement, Exit, FileInfo, Job, JobOutput, Limit,
    Listing, Match, Matches, Output, Progress, Snapshot, ToolDefinition, ToolResult,
};
use serde_json::{Value, json};

use crate::Object;

/// A value for the other language.
#[derive(Debug)]
#[allow(missing_docs, reason = "plain variants are named for what they hold")]
pub enum Data {
    /// The keys in it are data, and keep their spelling.
    Json(Value),
    Bytes(Vec<u8>),
    Duration(Duration),
    Time(SystemTime),
    List(Vec<Data>),
    /// A type's name, and its fields.
    Record(&'static str, Vec<(&'static str, Data)>),
    Object(Object),
}

/// `record!(Type { field, other: value })`
macro_rules! record {
    ($type:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        Data::Record(
            stringify!($type),
            vec![$((stringify!($field), Data::from(record!(@ $field $($value)?)))),*],
        )
    };
    (@ $field:ident) => { $field };
    (@ $field:ident $value:expr) => { $value };
}
pub(crate) use record;

macro_rules! as_json {
    ($($type:ty),*) => {$(
        impl From<$type> for Data {
            fn from(value: $type) -> Self {
                Self::Json(value.into())
            }
        }
    )*};
}

as_json!((), bool, i32, u16, u32, u64, usize, &str, String, Value);

macro_rules! convert {
    ($(|$value:ident: $type:ty| $data:expr;)*) => {$(
        impl From<$type> for Data {
            fn from($value: $type) -> Self {
                $data
            }
        }
    )*};
}

impl<T: Into<Self>> From<Option<T>> for Data {
    fn from(value: Option<T>) -> Self {
        value.map_or(().into(), Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Data {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

convert! {
    |bytes: Vec<u8>| Self::Bytes(bytes);
    |duration: Duration| Self::Duration(duration);
    |time: SystemTime| Self::Time(time);
    |object: Object| Self::Object(object);
    |limit: Limit| limit.name().into();
    |stored: Record| json!(stored).into();
    |at: SocketAddr| record!(Address { host: at.ip().to_string(), port: at.port() });
    |it: Denial| record!(Denial {
        message: it.to_string(),
        host: it.host,
        port: it.port,
        reason: it.reason,
        rule: it.rule,
    });
    |it: Exit| record!(Exit { exit_code: it.exit_code, signal: it.signal, limit: it.limit });
    |it: Output| record!(Output {
        success: it.success(),
        exit_code: it.exit_code,
        signal: it.signal,
        stdout: it.stdout_text().into_owned(),
        stderr: it.stderr_text().into_owned(),
        stdout_bytes: it.stdout,
        stderr_bytes: it.stderr,
        truncated: it.truncated,
        timed_out: it.timed_out,
        limit: it.limit,
        denials: it.denials,
        duration: it.duration,
    });
    |it: CodeError| record!(CodeError {
        name: it.name,
        message: it.message,
        traceback: it.traceback,
    });
    |it: CodeOutput| record!(CodeOutput {
        success: it.success(),
        stdout: it.stdout,
        stderr: it.stderr,
        value: it.value,
        error: it.error,
        images: it.images,
        truncated: it.truncated,
        timed_out: it.timed_out,
        state_lost: it.state_lost,
        limit: it.limit,
        denials: it.denials,
        duration: it.duration,
    });
    |it: FileInfo| record!(FileInfo {
        path: it.path,
        kind: json!(it.kind),
        size: it.size,
        mode: it.mode,
        modified: it.modified,
    });
    |it: Listing| record!(Bounded { items: it.entries, truncated: it.truncated });
    |it: Match| record!(Match { path: it.path, line: it.line, text: it.text });
    |it: Matches| record!(Bounded { items: it.matches, truncated: it.truncated });
    |it: Job| record!(Job { id: it.id, pid: it.pid, command: it.command, exit: it.exit });
    |it: JobOutput| record!(JobOutput { job: it.job, text: it.text, truncated: it.truncated });
    |it: Snapshot| record!(Snapshot {
        id: it.id,
        sandbox: it.sandbox,
        created: it.created,
        entries: it.entries,
        bytes: it.bytes,
        store: it.store.folder().to_string_lossy().into_owned(),
        damaged: it.damaged,
    });
    |it: Diff| record!(Diff {
        added: it.added,
        changed: it.changed,
        removed: it.removed,
        patch: it.patch,
        truncated: it.truncated,
        complete: it.complete,
        omitted: it.omitted,
    });
    |it: ToolDefinition| record!(ToolDefinition {
        name: it.name,
        description: it.description,
        input_schema: it.input_schema,
    });
    |it: ToolResult| record!(ToolResult {
        text: it.text,
        is_error: it.is_error,
        details: it.details,
        images: it.images,
    });
    |it: Call| record!(Call { sandbox: it.sandbox, tool: it.tool, arguments: it.arguments });
    |it: Progress| record!(Progress {
        phase: json!(it.phase),
        message: it.message,
        layer: it.layer,
        done_bytes: it.bytes.map(|(done, _)| done),
        total_bytes: it.bytes.map(|(_, total)| total),
    });
    |it: &Enforcement| json!(it).into();
}
