//! `mcp`.

mod caps;
mod connection;
mod http;

use std::sync::Arc;

use cagekit::{Builder, Result};
use rmcp::ServiceExt;

use crate::options::Options;
use crate::{failed, stop_signal};
use caps::Caps;
use connection::{Connection, Shared};

#[derive(clap::Args)]
pub(crate) struct Mcp {
    /// Serve streamable HTTP on this port of loopback (0 for any), instead of standard input and
    /// output. Clients must send the bearer token in CAGEKIT_TOKEN, or else the one that is printed
    #[arg(long, value_name = "PORT")]
    http: Option<u16>,
    #[command(flatten)]
    caps: Caps,
    #[command(flatten)]
    options: Options,
}

/// It never looks for a policy file, since the client chooses the folder that it starts in.
pub(crate) async fn serve(Mcp { http, caps, options }: Mcp) -> Result<i32> {
    let builder = Builder::from(options.over(&options.named_file()?)?);
    builder.check()?;
    let shared = Arc::new(Shared::new(builder, http.is_some()));
    let stop = stop_signal()?;
    let serving = async {
        match http {
            Some(port) => http::serve(port, caps, &shared).await,
            None => {
                let connection = Connection::new(&shared).serve(rmcp::transport::stdio()).await;
                connection
                    .map_err(failed("greeting the client"))?
                    .waiting()
                    .await
                    .map(drop)
                    .map_err(failed("serving"))
            }
        }
    };
    let served = tokio::select! {
        served = serving => served,
        () = stop => Ok(()),
    };
    shared.close_all().await;
    served.map(|()| 0)
}
