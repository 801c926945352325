//! Joins each call of the API to its handler.
//!
//! A handler is a function of the caller and the request. What it returns is sent as it is.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use cagekit_proto::v1::sandboxes_server::Sandboxes;
use cagekit_proto::{CHUNK_BYTES, v1};

use super::{code, commands, files, ports, sandboxes, snapshots, spawn};
use crate::http::extract;
use crate::service::caller::Caller;
use crate::service::failure::Result;
use crate::service::tenant::MAX_RESERVED_BY_REPLY;

#[derive(Clone)]
pub(super) struct Calls;

/// Implements the service from two tables: of the calls with one reply, and of those with a stream.
macro_rules! calls {
    (
        one_reply { $($name:ident($request:ty) -> $reply:ty = $handler:path;)* }
        streams { $($stream_name:ident($stream_request:ty) -> $stream:ident<$item:ty> = $streamer:path;)* }
    ) => {
        #[tonic::async_trait]
        impl Sandboxes for Calls {
            $(async fn $name(&self, request: Request<$request>) -> Result<Response<$reply>, Status> {
                let caller = extract::caller(request.extensions())?;
                let reply: $reply = $handler(&caller, request.into_inner()).await?;
                count_large_reply(&caller, &reply)?;
                Ok(Response::new(reply))
            })*

            $(
                type $stream = BoxStream<'static, Result<$item, Status>>;

                async fn $stream_name(
                    &self,
                    request: Request<$stream_request>,
                ) -> Result<Response<Self::$stream>, Status> {
                    let caller = extract::caller(request.extensions())?;
                    let replies = $streamer(&caller, request).await?;
                    Ok(Response::new(replies.map_err(Status::from).boxed()))
                }
            )*
        }
    };
}

calls! {
    one_reply {
        create(v1::CreateRequest) -> v1::Sandbox = sandboxes::create;
        get(v1::SandboxId) -> v1::Sandbox = sandboxes::get;
        list(()) -> v1::SandboxList = sandboxes::list;
        fork(v1::ScopeRequest) -> v1::Sandbox = sandboxes::fork;
        pause(v1::SandboxId) -> () = sandboxes::pause;
        resume(v1::SandboxId) -> () = sandboxes::resume;
        get_usage(v1::SandboxId) -> v1::Usage = sandboxes::get_usage;
        close_after(v1::CloseAfterRequest) -> () = sandboxes::close_after;
        close(v1::SandboxId) -> () = sandboxes::close;
        read_log(v1::ReadLogRequest) -> v1::LogPage = sandboxes::read_log;

        start_process(v1::StartProcessRequest) -> v1::Job = commands::start_process;
        list_processes(v1::SandboxId) -> v1::JobList = commands::list_processes;
        read_process(v1::ReadProcessRequest) -> v1::JobOutput = commands::read_process;
        kill_process(v1::KillProcessRequest) -> v1::Job = commands::kill_process;

        run_code(v1::RunCodeRequest) -> v1::CodeOutput = code::run_code;
        close_context(v1::CloseContextRequest) -> () = code::close_context;
        install(v1::InstallRequest) -> v1::Output = code::install;
        call_tool(v1::CallToolRequest) -> v1::ToolResult = code::call_tool;

        write_file(Streaming<v1::WriteFileRequest>) -> v1::WriteFileReply = files::write;
        list_files(v1::ListFilesRequest) -> v1::Listing = files::list;
        stat(v1::StatRequest) -> v1::FileInfo = files::stat;
        remove(v1::RemoveRequest) -> () = files::remove;
        rename(v1::RenameRequest) -> () = files::rename;
        make_dir(v1::PathRequest) -> () = files::make_dir;
        edit(v1::EditRequest) -> v1::EditReply = files::edit;
        search(v1::SearchRequest) -> v1::Matches = files::search;
        upload(Streaming<v1::UploadRequest>) -> () = files::upload;

        open_port(v1::PortRequest) -> v1::PortAddress = ports::open;

        take_snapshot(v1::ScopeRequest) -> v1::Snapshot = snapshots::take;
        restore(v1::SandboxAndSnapshot) -> () = snapshots::restore;
        diff(v1::SandboxAndSnapshot) -> v1::Changes = snapshots::diff;
        list_snapshots(()) -> v1::SnapshotList = snapshots::list;
        get_snapshot(v1::SnapshotId) -> v1::Snapshot = snapshots::get;
        verify_snapshot(v1::SnapshotId) -> () = snapshots::verify;
        delete_snapshot(v1::SnapshotId) -> v1::DeleteSnapshotReply = snapshots::delete;
    }
    streams {
        watch(Streaming<v1::WatchRequest>) -> WatchStream<v1::WatchEvent> = sandboxes::watch;
        run(v1::RunRequest) -> RunStream<v1::CommandEvent> = commands::run;
        spawn(Streaming<v1::SpawnRequest>) -> SpawnStream<v1::CommandEvent> = spawn::spawn;
        attach(Streaming<v1::SpawnRequest>) -> AttachStream<v1::CommandEvent> = spawn::attach;
        read_file(v1::ReadFileRequest) -> ReadFileStream<v1::Chunk> = files::read;
        download(v1::PathRequest) -> DownloadStream<v1::TreePiece> = files::download;
        tunnel(Streaming<v1::TunnelRequest>) -> TunnelStream<v1::Chunk> = ports::tunnel;
        export_snapshot(v1::SnapshotId) -> ExportSnapshotStream<v1::Chunk> = snapshots::export;
    }
}

/// Counts a reply against the tenant's memory budget until the client has read it. The cap on calls
/// at once bounds the small ones.
fn count_large_reply(caller: &Caller, reply: &impl Message) -> Result<()> {
    let bytes = reply.encoded_len();
    if bytes <= CHUNK_BYTES {
        return Ok(());
    }
    caller.reserve_memory(bytes.min(MAX_RESERVED_BY_REPLY))
}
