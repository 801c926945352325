//! One MCP client's session, and the sandbox that its tool calls run in.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::{Builder, Error, SandboxHandle, ToolResult};
use cagekit_core::sync::lock;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::watch;

const MAX_SANDBOXES: usize = 64;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub(super) enum Transport {
    Stdio,
    Http,
}

/// The state that all sessions share.
pub(super) struct ServerState {
    builder: Builder,
    transport: Transport,
    /// The sandboxes, by session id. An entry is `None` while its sandbox starts, so that it counts
    /// towards [`MAX_SANDBOXES`] already.
    sandboxes: Mutex<BTreeMap<u64, Option<SandboxHandle>>>,
    next_session_id: AtomicU64,
}

impl ServerState {
    pub(super) fn new(builder: Builder, transport: Transport) -> Self {
        Self { builder, transport, sandboxes: Mutex::default(), next_session_id: AtomicU64::new(1) }
    }

    pub(super) async fn close_all(&self) {
        let sandboxes = std::mem::take(&mut *lock(&self.sandboxes));
        for sandbox in sandboxes.into_values().flatten() {
            close(&sandbox).await;
        }
    }

    /// Counts a session's sandbox against [`MAX_SANDBOXES`], before that sandbox starts.
    fn reserve_sandbox(&self, session_id: u64) -> cagekit::Result<()> {
        let mut sandboxes = lock(&self.sandboxes);
        if sandboxes.len() >= MAX_SANDBOXES && !sandboxes.contains_key(&session_id) {
            let cause = format!("{MAX_SANDBOXES} clients have a sandbox, the most allowed");
            return Err(Error::exhausted(cause, "try again once one has left"));
        }
        sandboxes.insert(session_id, None);
        Ok(())
    }
}

/// Handles the requests of one client.
pub(super) struct Session {
    state: Arc<ServerState>,
    id: u64,
    /// The sandbox starts at the first tool call, so that a slow image pull has a request to report
    /// its progress on.
    sandbox: tokio::sync::Mutex<Option<SandboxHandle>>,
}

impl Session {
    pub(super) fn new(state: &Arc<ServerState>) -> Self {
        let id = state.next_session_id.fetch_add(1, Ordering::Relaxed);
        Self { state: Arc::clone(state), id, sandbox: Default::default() }
    }

    /// Starts this session's sandbox, and sends its progress messages to `status`.
    async fn start_sandbox(&self, status: watch::Sender<String>) -> cagekit::Result<SandboxHandle> {
        self.state.reserve_sandbox(self.id)?;

        let builder = self.state.builder.clone().on_progress(move |progress| {
            let _ = status.send(progress.message.clone());
        });
        let result = builder.start().await;

        match &result {
            Ok(sandbox) => lock(&self.state.sandboxes).insert(self.id, Some(sandbox.clone())),
            Err(_) => lock(&self.state.sandboxes).remove(&self.id),
        };
        result
    }

    /// Returns the session's sandbox, and starts one if there is none.
    ///
    /// If the sandbox has closed, returns `None` once, so that the model learns that its files are
    /// gone. The next call then starts a new one.
    async fn get_or_start_sandbox(
        &self,
        status: &watch::Sender<String>,
    ) -> cagekit::Result<Option<SandboxHandle>> {
        let mut current = self.sandbox.lock().await;
        match &*current {
            None => *current = Some(self.start_sandbox(status.clone()).await?),
            Some(sandbox) if sandbox.is_closed() => *current = None,
            Some(_) => {}
        }
        Ok(current.clone())
    }

    async fn run_tool(
        &self,
        request: CallToolRequestParams,
        status: &watch::Sender<String>,
    ) -> cagekit::Result<ToolResult> {
        let Some(sandbox) = self.get_or_start_sandbox(status).await? else {
            return Ok(ToolResult::error(
                "the sandbox has ended, and its private files with it; call again for a new one",
            ));
        };
        status.send_replace(format!("running {}", request.name));
        sandbox.call_tool(&request.name, request.arguments.unwrap_or_default()).await
    }
}

impl Drop for Session {
    /// Closes the sandbox in a new task. If that task cannot run, [`ServerState::close_all`] closes
    /// the sandbox when the server stops.
    fn drop(&mut self) {
        let state = Arc::clone(&self.state);
        let id = self.id;
        let sandbox = self.sandbox.get_mut().take();

        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                if let Some(sandbox) = sandbox {
                    close(&sandbox).await;
                }
                lock(&state.sandboxes).remove(&id);
            });
        }
    }
}

impl ServerHandler for Session {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("cagekit", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                "These tools work in one sandbox, which lasts as long as this connection.",
            )
    }

    /// Over HTTP, offers only the versions that have sessions. In the later ones, nothing would tie
    /// a call to its client's sandbox.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        let mut versions = ProtocolVersion::KNOWN_VERSIONS.to_vec();
        if self.state.transport == Transport::Http {
            versions.retain(|version| *version < ProtocolVersion::NO_INITIALIZE);
        }
        versions.into()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let definitions = self
            .state
            .builder
            .tool_definitions()
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;

        let tools = definitions.into_iter().map(|tool| {
            let schema = tool.input_schema.as_object().cloned().unwrap_or_default();
            Tool::new(tool.name, tool.description, schema)
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let status = watch::Sender::new("starting the sandbox".to_owned());
        let result = tokio::select! {
            result = self.run_tool(request, &status) => result,
            never = report_progress(&context, &status) => match never {},
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("cancelled", None)),
        };

        let result = result.unwrap_or_else(|error| ToolResult::error(error.to_string()));
        Ok(to_mcp_result(result).into())
    }
}

fn to_mcp_result(result: ToolResult) -> CallToolResult {
    let mut content = vec![ContentBlock::text(result.text)];
    for png in &result.images {
        content.push(ContentBlock::image(BASE64_STANDARD.encode(png), "image/png"));
    }
    if result.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
}

/// Sends `status` to the client at each interval, if the client has asked for progress. The
/// progress value is the number of seconds so far. Never returns.
async fn report_progress(
    context: &RequestContext<RoleServer>,
    status: &watch::Sender<String>,
) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut seconds = 0.0;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        seconds += PROGRESS_INTERVAL.as_secs_f64();

        let notification = ProgressNotificationParam::new(token.clone(), seconds)
            .with_message(status.borrow().clone());
        let _ = context.peer.notify_progress(notification).await;
    }
}

/// Closes a session's sandbox, and says which changes to git's settings did not reach the host.
async fn close(sandbox: &SandboxHandle) {
    let _ = sandbox.close().await;
    for write_back in sandbox.take_git_write_backs() {
        for note in write_back.notes() {
            crate::output::note(note);
        }
    }
}
