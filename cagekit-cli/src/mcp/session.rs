//! One client, and its sandbox.

use std::borrow::Cow;
use std::collections::BTreeMap;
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

const MOST_SANDBOXES: usize = 64;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What all connections share.
pub(super) struct Shared {
    builder: Builder,
    needs_sessions: bool,
    /// By connection. A place is empty while its sandbox starts.
    open: Mutex<BTreeMap<u64, Option<SandboxHandle>>>,
    last_number: Mutex<u64>,
}

impl Shared {
    pub(super) fn new(builder: Builder, needs_sessions: bool) -> Self {
        Self { builder, needs_sessions, open: Mutex::default(), last_number: Mutex::default() }
    }

    pub(super) async fn close_all(&self) {
        let open = std::mem::take(&mut *lock(&self.open));
        for sandbox in open.into_values().flatten() {
            let _ = sandbox.close().await;
        }
    }
}

pub(super) struct Connection {
    shared: Arc<Shared>,
    number: u64,
    /// It starts with the first call, so that a slow pull has a request to report on.
    sandbox: tokio::sync::Mutex<Option<SandboxHandle>>,
}

impl Connection {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let mut last = lock(&shared.last_number);
        *last += 1;
        Self { shared: Arc::clone(shared), number: *last, sandbox: Default::default() }
    }

    async fn start(&self, status: watch::Sender<String>) -> cagekit::Result<SandboxHandle> {
        {
            let mut open = lock(&self.shared.open);
            if open.len() >= MOST_SANDBOXES && !open.contains_key(&self.number) {
                let cause = format!("{MOST_SANDBOXES} clients have a sandbox, the most allowed");
                return Err(Error::exhausted(cause, "try again once one has left"));
            }
            open.insert(self.number, None);
        }
        let builder = self.shared.builder.clone();
        let started =
            builder.on_progress(move |news| drop(status.send(news.message.clone()))).start().await;
        match &started {
            Ok(sandbox) => lock(&self.shared.open).insert(self.number, Some(sandbox.clone())),
            Err(_) => lock(&self.shared.open).remove(&self.number),
        };
        started
    }

    async fn call(
        &self,
        request: CallToolRequestParams,
        status: &watch::Sender<String>,
    ) -> cagekit::Result<ToolResult> {
        let sandbox = match &mut *self.sandbox.lock().await {
            place @ None => place.insert(self.start(status.clone()).await?).clone(),
            Some(sandbox) if !sandbox.is_closed() => sandbox.clone(),
            ended => {
                *ended = None;
                let news = "the sandbox has ended, and its private files with it; call again for a new one";
                return Ok(ToolResult::error(news));
            }
        };
        status.send_replace(format!("running {}", request.name));
        sandbox.call_tool(&request.name, request.arguments.unwrap_or_default()).await
    }
}

/// Its sandbox is closed properly, or at the latest when the server ends.
impl Drop for Connection {
    fn drop(&mut self) {
        let (shared, number, sandbox) =
            (Arc::clone(&self.shared), self.number, self.sandbox.get_mut().take());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                if let Some(sandbox) = sandbox {
                    let _ = sandbox.close().await;
                }
                lock(&shared.open).remove(&number);
            });
        }
    }
}

impl ServerHandler for Connection {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("cagekit", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                "These tools work in one sandbox, which lasts as long as this connection.",
            )
    }

    /// Later versions have no sessions over HTTP, so nothing would tie a call to its sandbox.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        let has_sessions = |version: &ProtocolVersion| *version < ProtocolVersion::NO_INITIALIZE;
        let known = ProtocolVersion::KNOWN_VERSIONS.iter();
        known.filter(|it| !self.shared.needs_sessions || has_sessions(it)).cloned().collect()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let definitions = self.shared.builder.tool_definitions();
        let tools =
            definitions.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let tools = tools.into_iter().map(|tool| {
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
            result = self.call(request, &status) => result,
            never = report(&context, &status) => match never {},
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("cancelled", None)),
        };
        let result = result.unwrap_or_else(|error| ToolResult::error(error.to_string()));
        let images = result
            .images
            .iter()
            .map(|png| ContentBlock::image(BASE64_STANDARD.encode(png), "image/png"));
        let content = [ContentBlock::text(result.text.clone())].into_iter().chain(images).collect();
        Ok(if result.is_error {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        }
        .into())
    }
}

/// Tells a client that asked what is going on. Its progress is the number of seconds.
async fn report(
    context: &RequestContext<RoleServer>,
    status: &watch::Sender<String>,
) -> std::convert::Infallible {
    let mut seconds = 0.0;
    while let Some(token) = context.meta.get_progress_token() {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        seconds += PROGRESS_INTERVAL.as_secs_f64();
        let news =
            ProgressNotificationParam::new(token, seconds).with_message(status.borrow().clone());
        let _ = context.peer.notify_progress(news).await;
    }
    std::future::pending().await
}
