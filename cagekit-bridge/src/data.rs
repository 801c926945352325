//! The values that go back to the other language.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use cagekit::audit::Record;
use cagekit::policy::ResolvedPolicy;
use cagekit::{
    Call, CodeError, CodeOutput, Denial, Diff, Enforcement, Error, Exit, FileInfo, Job, JobOutput,
    Limit, Listing, Match, Matches, MimeData, Output, Policy, Progress, RichResult, SandboxInfo,
    Snapshot, ToolDefinition, ToolResult, Usage,
};
use serde_json::{Value, json};

use crate::{Failure, Object, Spelling};

/// A value for the other language.
#[derive(Debug)]
#[allow(missing_docs, reason = "plain variants are named for what they hold")]
pub enum Data {
    /// Plain JSON. Its keys are data, so a binding leaves their spelling alone.
    Json(Value),
    Bytes(Vec<u8>),
    Duration(Duration),
    Time(SystemTime),
    List(Vec<Data>),
    /// A struct: the name of its type, and its fields. A binding respells the fields' names.
    Record(&'static str, Vec<(&'static str, Data)>),
    Object(Object),
}

/// Builds a [`Data::Record`] from what looks like a struct literal:
/// `record!(Type { field, other: value })`.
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

/// Implements `From<$type> for Data` for types that convert to JSON.
macro_rules! as_json {
    ($($type:ty),*) => {$(
        impl From<$type> for Data {
            fn from(value: $type) -> Self {
                Self::Json(value.into())
            }
        }
    )*};
}

as_json!((), bool, i32, u16, u32, u64, usize, f64, &str, String, Value);

/// Implements `From<$type> for Data` for each closure in a list.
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
        match value {
            Some(value) => value.into(),
            None => Self::Json(Value::Null),
        }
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
    |record: Record| json!(record).into();
    |address: SocketAddr| record!(Address {
        host: address.ip().to_string(),
        port: address.port(),
    });
    |denial: Denial| record!(Denial {
        message: denial.to_string(),
        host: denial.host,
        port: denial.port,
        reason: denial.reason,
        rule: denial.rule,
    });
    |exit: Exit| record!(Exit {
        exit_code: exit.exit_code,
        signal: exit.signal,
        limit: exit.limit,
    });
    |output: Output| record!(Output {
        success: output.success(),
        exit_code: output.exit_code,
        signal: output.signal,
        stdout: output.stdout_text().into_owned(),
        stderr: output.stderr_text().into_owned(),
        stdout_bytes: output.stdout,
        stderr_bytes: output.stderr,
        truncated: output.truncated,
        timed_out: output.timed_out,
        limit: output.limit,
        denials: output.denials,
        duration: output.duration,
    });
    |error: CodeError| record!(CodeError {
        name: error.name,
        message: error.message,
        traceback: error.traceback,
    });
    |data: MimeData| match data {
        MimeData::Text(text) => text.into(),
        MimeData::Bytes(bytes) => bytes.into(),
        MimeData::Json(value) => value.into(),
        _ => ().into(),
    };
    // A record's names are fixed, so the forms travel as pairs, of which the binding makes a table.
    |result: RichResult| {
        let to_pair = |(mime_type, data): (String, MimeData)| vec![Data::from(mime_type), data.into()];
        record!(RichResult { forms: result.into_iter().map(to_pair).collect::<Vec<_>>() })
    };
    |output: CodeOutput| record!(CodeOutput {
        success: output.success(),
        stdout: output.stdout,
        stderr: output.stderr,
        value: output.value,
        error: output.error,
        results: output.results,
        images: output.images,
        truncated: output.truncated,
        timed_out: output.timed_out,
        state_lost: output.state_lost,
        limit: output.limit,
        denials: output.denials,
        duration: output.duration,
    });
    |info: FileInfo| record!(FileInfo {
        path: info.path,
        kind: json!(info.kind),
        size: info.size,
        mode: info.mode,
        modified: info.modified,
    });
    |listing: Listing| record!(Bounded { items: listing.entries, truncated: listing.truncated });
    |found: Match| record!(Match { path: found.path, line: found.line, text: found.text });
    |found: Matches| record!(Bounded { items: found.matches, truncated: found.truncated });
    |job: Job| record!(Job { id: job.id, pid: job.pid, command: job.command, exit: job.exit });
    |output: JobOutput| record!(JobOutput {
        job: output.job,
        text: output.text,
        truncated: output.truncated,
    });
    |snapshot: Snapshot| record!(Snapshot {
        id: snapshot.id,
        sandbox: snapshot.sandbox,
        created: snapshot.created,
        entries: snapshot.entries,
        bytes: snapshot.bytes,
        store: snapshot.store.folder().to_string_lossy().into_owned(),
        damaged: snapshot.damaged,
        scope: snapshot.scope.as_str(),
    });
    |info: SandboxInfo| record!(SandboxInfo {
        id: info.id,
        profile: info.profile,
        backend: info.backend,
        created: info.created,
        is_paused: info.is_paused,
        labels: json!(info.labels),
    });
    |diff: Diff| record!(Diff {
        added: diff.added,
        changed: diff.changed,
        removed: diff.removed,
        patch: diff.patch,
        truncated: diff.truncated,
        complete: diff.complete,
        omitted: diff.omitted,
    });
    |definition: ToolDefinition| record!(ToolDefinition {
        name: definition.name,
        description: definition.description,
        input_schema: definition.input_schema,
    });
    |result: ToolResult| record!(ToolResult {
        text: result.text,
        is_error: result.is_error,
        details: result.details,
        images: result.images,
    });
    |call: Call| record!(Call {
        sandbox: call.sandbox,
        tool: call.tool,
        arguments: call.arguments,
    });
    |progress: Progress| record!(Progress {
        phase: json!(progress.phase),
        message: progress.message,
        layer: progress.layer,
        done_bytes: progress.bytes.map(|(done, _)| done),
        total_bytes: progress.bytes.map(|(_, total)| total),
    });
    |usage: Usage| record!(Usage {
        cpu_seconds: usage.cpu_seconds,
        memory_bytes: usage.memory_bytes,
        peak_memory_bytes: usage.peak_memory_bytes,
        disk_bytes: usage.disk_bytes,
        processes: usage.processes,
        bytes_sent: usage.bytes_sent,
        bytes_received: usage.bytes_received,
    });
    |enforcement: &Enforcement| json!(enforcement).into();
    |policy: &ResolvedPolicy| json!(policy).into();
}

impl Failure {
    /// Converts the failure to a record, from which the binding makes its exception.
    pub fn into_data(self, spelling: Spelling) -> Data {
        let mut message = self.message();
        for key in Policy::KEYS.iter().chain(&["ca_file"]) {
            message = message.replace(&format!("`{key}`"), &format!("`{}`", spelling.of(key)));
        }

        let code = match &self {
            Self::Library(error) => error.code(),
            Self::Type(_) => "InvalidArgument",
            Self::Option(_) => "ConfigError",
            Self::Inherited => Error::SandboxClosed.code(),
        };
        let is_type_error = matches!(self, Self::Type(_) | Self::Option(_));
        let is_server_error = matches!(self, Self::Library(Error::Server { .. }));

        let mut errno = None;
        let mut path: Option<String> = None;
        let mut output = None;
        match self {
            Self::Library(Error::File(file_error)) => {
                errno = Some(file_error.errno());
                path = Some(file_error.path().into());
            }
            Self::Library(Error::CommandFailed(failed)) => output = Some(*failed),
            _ => {}
        }
        record!(Failure { code, message, is_type_error, is_server_error, errno, path, output })
    }
}
