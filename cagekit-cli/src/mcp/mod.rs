//! `cagekit mcp`: serves the policy's tools over the Model Context Protocol.
//!
//! `session` handles one client, which gets one sandbox. The transport is standard input and
//! output, or with `--http` the module `http`, whose limits are the flags in `caps`.

mod caps;
mod http;
mod session;

use std::sync::Arc;

use cagekit::{Builder, Result};
use rmcp::ServiceExt;

use crate::exit_code;
use crate::host::{host_error, stop_signal};
use crate::policy_flags::PolicyFlags;
use caps::Caps;
use session::{ServerState, Session, Transport};

#[derive(clap::Args)]
pub(crate) struct McpFlags {
    /// Serve streamable HTTP on this loopback port (0 picks a free one), instead of standard input
    /// and output. Clients must send the bearer token in CAGEKIT_TOKEN. If that is unset, a token
    /// is generated and printed
    #[arg(long, value_name = "PORT")]
    http: Option<u16>,
    #[command(flatten)]
    caps: Caps,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// Serves until a stop signal arrives, or until the client on standard input leaves.
///
/// `./cagekit.toml` is never read, because the MCP client chooses the folder that this starts in.
pub(crate) async fn serve(flags: McpFlags) -> Result<i32> {
    let builder = Builder::from(flags.policy.to_policy()?);
    builder.check()?;
    let transport = if flags.http.is_some() { Transport::Http } else { Transport::Stdio };
    let state = Arc::new(ServerState::new(builder, transport));

    let stop = stop_signal()?;
    let serve_clients = async {
        match flags.http {
            Some(port) => http::serve(port, flags.caps, &state).await,
            None => serve_stdio(&state).await,
        }
    };
    let result = tokio::select! {
        result = serve_clients => result,
        () = stop => Ok(()),
    };

    state.close_all().await;
    result?;
    Ok(exit_code::SUCCESS)
}

async fn serve_stdio(state: &Arc<ServerState>) -> Result<()> {
    let service = Session::new(state)
        .serve(rmcp::transport::stdio())
        .await
        .map_err(host_error("greeting the client"))?;
    service.waiting().await.map_err(host_error("serving"))?;
    Ok(())
}
