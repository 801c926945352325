//! `cagekit kill`: closes sandboxes on a server.

use cagekit::Result;
use cagekit_core::Sandbox;
use cagekit_core::text::quoted;

use super::ServerFlags;
use crate::{exit_code, output};

#[derive(clap::Args)]
pub(crate) struct KillFlags {
    /// The sandboxes, as `cagekit ls` lists them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    server: ServerFlags,
}

/// Closes each sandbox. A failure is reported, and does not spare the sandboxes after it.
pub(super) async fn kill(flags: KillFlags) -> Result<i32> {
    let server = flags.server.to_connect()?.server().await?;
    let mut code = exit_code::SUCCESS;
    for id in &flags.ids {
        let closing = async { server.find(id).await?.close().await };
        if let Err(error) = closing.await {
            output::error(format!("cannot close {}: {error}", quoted(id)));
            code = exit_code::CAGEKIT_FAILED;
        }
    }
    Ok(code)
}
