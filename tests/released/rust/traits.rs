//! What only the compiler can check: the standard traits of each type, which futures can move
//! between threads, and that the inner crates still have the items that `cagekit` re-exports.

use std::fmt::Debug;
use std::hash::Hash;

use cagekit::tools::schemars::JsonSchema;
use cagekit::{Manager, SandboxHandle, Snapshot, WriteOptions, audit, backend, json, policy};
use cagekit_core::guard;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Fails to compile unless each type meets the bounds.
macro_rules! implement {
    ([$($bounds:tt)+]: $($type:ty),+ $(,)?) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

implement!([Debug + Send]: cagekit::Run<'_>, cagekit::Spawn, cagekit::RunCode, cagekit::Search<'_>,
    backend::RunRequest<'_>, backend::Datagrams);

implement!([Debug + Send + Sync]: cagekit::Pool, cagekit::Process, cagekit::Busy,
    cagekit::DenialWatch, audit::JsonlSink, audit::SqliteSink, audit::PostgresSink,
    policy::PolicyFile, cagekit_core::HeadAndTail, cagekit_core::text::Utf8Stream);

implement!([Debug + Clone + Send + Sync]: cagekit::Builder, SandboxHandle, cagekit::Error,
    cagekit::Narrowing, cagekit::ToolContext, audit::Draft, audit::Key, audit::MemorySink,
    audit::Recent, audit::Record, audit::Verifier, policy::ResolvedPolicy, policy::ResolvedSecret,
    backend::Options, guard::CommandGuard, cagekit_link::image::UnpackedImage,
    cagekit_docker::Docker, cagekit_gvisor::Gvisor);

implement!([Debug + Copy + Send + Sync]: cagekit::Files<'_>, cagekit::Processes<'_>,
    cagekit_landlock::Landlock);

implement!([Debug + Clone + PartialEq + Send + Sync]: cagekit::Call, cagekit::Policy,
    cagekit::ToolDefinition, cagekit::ToolResult, audit::Event);

implement!([Debug + Clone + Eq + Send + Sync]: cagekit::CodeError, cagekit::CodeOutput,
    cagekit::Decision, cagekit::Denial, cagekit::Diff, cagekit::Enforcement, cagekit::FileError,
    cagekit::FileInfo, cagekit::Job, cagekit::JobOutput, cagekit::Listing, cagekit::Match,
    cagekit::Matches, cagekit::Mount, cagekit::Output, cagekit::Program, cagekit::Progress,
    cagekit::Secret, Snapshot, cagekit::SnapshotStore, cagekit::Status, audit::Filter, audit::Link,
    audit::Verified, policy::FileContent, policy::ResolvedMount, policy::ScopedSecret,
    policy::SecretValue, backend::Command, backend::Ending, backend::Query,
    cagekit_core::PackOptions, cagekit_link::system_view::Entry);

implement!([Debug + Copy + Eq + Send + Sync]: cagekit::Cut, cagekit::Exit, cagekit::Language,
    Manager, cagekit::Phase, WriteOptions, policy::MountPurpose, backend::Edit<'_>,
    backend::ReadOptions, guard::Concern, guard::Severity, cagekit_link::Owner);

implement!([Debug + Copy + Eq + Hash + Send + Sync]: cagekit::FileKind, cagekit::Level,
    cagekit::Limit, cagekit::Protection, policy::BackendKind, policy::LandlockMode, policy::Size,
    policy::Span);

implement!([Ord]: cagekit::Protection, policy::Size, policy::Span, guard::Severity);

implement!([Default]: cagekit::CodeError, cagekit::CodeOutput, cagekit::Diff, cagekit::Matches,
    audit::MemorySink, cagekit_gvisor::Gvisor);

implement!([std::error::Error]: cagekit::Error, cagekit::FileError);

implement!([Serialize]: cagekit::CodeError, cagekit::Exit, cagekit::FileKind, cagekit::JobOutput,
    cagekit::Match, cagekit::Matches, cagekit::ToolResult, WriteOptions, policy::MountPurpose,
    policy::ResolvedMount, policy::ResolvedSecret, policy::ScopedSecret, backend::Edit<'_>,
    backend::Query, backend::ReadOptions, guard::Concern);

implement!([Serialize + DeserializeOwned]: cagekit::Decision, cagekit::Level, cagekit::Status);

implement!([Serialize + DeserializeOwned + JsonSchema]: cagekit::Language, Manager, cagekit::Mount,
    cagekit::Policy, cagekit::Protection, cagekit::Secret, policy::BackendKind, policy::FileContent,
    policy::LandlockMode, policy::Size, policy::Span);

implement!([JsonSchema]: cagekit::Narrowing, policy::ScopedSecret);

#[allow(unused_imports)]
mod inner_paths {
    use cagekit_core::audit::{AuditSink, Decision};
    use cagekit_core::policy::{Mount, Policy, Secret};
    use cagekit_core::tools::{
        MAX_RESULT_BYTES, Tool, ToolContext, ToolDefinition, ToolResult, parse_arguments,
        schema_for,
    };
    use cagekit_core::{
        Approver, Backend, Call, Command, Connection, Cut, Datagrams, Denial, Duplex, Edit,
        Enforcement, Error, Exit, FileError, FileInfo, FileKind, Files, InputStream, Level, Limit,
        Listener, Listing, Loopback, MAX_COMMAND_BYTES, MAX_LISTING, MAX_READ_BYTES, Match,
        Matches, Output, OutputStream, Phase, Process, ProcessControl, Program, Progress,
        Protection, Query, ReadOptions, Result, Run, RunRequest, Sandbox, Search, Spawn, Status,
        WriteOptions,
    };
    use cagekit_link::{Boundary, Ending, MAX_CALLS, Options, connect, guest, layout};
    use cagekit_snapshot::{Diff, Snapshot, SnapshotStore};
}

/// A program may make any call in a spawned task. This is compiled, and never called.
fn _calls_can_be_spawned(sandbox: &SandboxHandle, pool: &cagekit::Pool, snapshot: &Snapshot) {
    fn is_send(_future: impl Future + Send) {}

    is_send(async {
        let builder = cagekit::builder();
        builder.start().await?;
        builder.pool(1).await?;
        pool.acquire().await?;
        pool.close().await?;
        audit::PostgresSink::connect("").await?;
        cagekit::prune(None).await
    });
    is_send(async {
        sandbox.run("").await?;
        let mut process = sandbox.spawn("").await?;
        process.write("").await?;
        process.wait().await?;
        sandbox.run_code("").await?;
        sandbox.install([""], Manager::Pip).await?;
        sandbox.processes().start("").await?;
        sandbox.processes().list().await?;
        sandbox.processes().read(1, "").await?;
        sandbox.processes().kill(1).await?;
        sandbox.forward(1).await?;
        sandbox.call_tool("", json!({})).await?;
        sandbox.audit_log().await?;
        sandbox.audit_page(1, 1).await?;
        sandbox.close_after("").await?;
        sandbox.close().await
    });
    is_send(async {
        let files = sandbox.files();
        files.read("").await?;
        files.read_text("").await?;
        files.read_range("", 0, 0).await?;
        files.read_to("", tokio::io::sink()).await?;
        files.write("", "").await?;
        files.write_from("", tokio::io::empty()).await?;
        files.write_with("", tokio::io::empty(), WriteOptions::default()).await?;
        files.list("").await?;
        files.list_recursive("").await?;
        files.stat("").await?;
        files.lstat("").await?;
        files.remove("").await?;
        files.remove_recursive("").await?;
        files.edit("", "", "").await?;
        files.edit_all("", "", "").await?;
        files.search("").await?;
        files.upload("", "").await?;
        files.download("", "").await
    });
    is_send(async {
        sandbox.snapshot().await?;
        sandbox.restore(snapshot).await?;
        sandbox.diff(snapshot).await?;
        sandbox.fork().await?;
        snapshot.verify().await?;
        snapshot.export("").await?;
        snapshot.delete().await?;
        snapshot.store.get("").await?;
        snapshot.store.list().await?;
        snapshot.store.import("").await?;
        snapshot.store.delete("").await?;
        snapshot.store.reclaim().await
    });
}
