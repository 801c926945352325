//! The flags of `serve`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use cagekit::policy::Size;
use cagekit_http::{
    DEFAULT_CLIENT_TIMEOUT, DEFAULT_IDLE_TIMEOUT, DEFAULT_MAX_CONNECTIONS, DEFAULT_MAX_RATE,
};
use cagekit_server::Limits;
use clap::value_parser;

use crate::arguments::time;
use crate::options::Options;

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// The port, or 0 for any. Clients must send the token in CAGEKIT_TOKEN, or else the one that
    /// is printed
    #[arg(long, default_value_t = 8700)]
    pub(super) port: u16,
    /// The address to listen on. Beyond loopback, put a proxy with TLS in front
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS")]
    pub(super) listen: IpAddr,
    /// A name by which clients reach the server
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = host)]
    pub(super) allow_host: Vec<String>,
    /// A TOML file of tenants and their tokens, instead of CAGEKIT_TOKEN
    #[arg(long, value_name = "FILE")]
    pub(super) tenants: Option<PathBuf>,
    /// Accept that tenants see this of one another, which is otherwise refused
    #[arg(long, value_delimiter = ',', value_name = "WHAT", requires = "tenants")]
    pub(super) tenants_share: Vec<Sharable>,
    /// Let the one token have a workspace that survives a restart
    #[arg(long, conflicts_with = "tenants")]
    pub(super) persistent_workspace: bool,
    /// Where snapshots and persistent workspaces go [default: cagekit/server in your data folder]
    #[arg(long, value_name = "FOLDER")]
    pub(super) data: Option<PathBuf>,
    /// Keep the audit log in PostgreSQL. A URL with a password belongs in the variable
    #[arg(long, env = "CAGEKIT_AUDIT_POSTGRES", hide_env_values = true, value_name = "URL")]
    pub(super) audit_postgres: Option<String>,
    #[command(flatten)]
    pub(super) caps: Caps,
    #[command(flatten)]
    pub(super) options: Options,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub(super) enum Sharable {
    /// The files in a profile's writable mounts
    Mounts,
    /// Command lines, as bare mode shows them
    Processes,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Caps on each tenant")]
pub(super) struct Caps {
    /// Sandboxes at once
    #[arg(long, default_value_t = 256, value_name = "COUNT")]
    max_sandboxes: u32,
    /// Snapshots that are kept
    #[arg(long, default_value_t = 100, value_name = "COUNT")]
    max_snapshots: u32,
    /// Connections at once
    #[arg(long, default_value_t = DEFAULT_MAX_CONNECTIONS, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    max_connections: u32,
    /// Requests in a second
    #[arg(long, default_value_t = DEFAULT_MAX_RATE, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    max_rate: u32,
    /// A JSON body
    #[arg(long, default_value = "8MiB", value_name = "SIZE")]
    max_body: Size,
    /// A body of files
    #[arg(long, default_value = "1GiB", value_name = "SIZE")]
    max_upload: Size,
    /// Close a sandbox that has had no call for this long, unless its profile says when
    #[arg(long, default_value = DEFAULT_IDLE_TIMEOUT, value_name = "TIME", value_parser = time)]
    idle_timeout: Duration,
    /// Drop a client that neither sends nor reads for this long
    #[arg(long, default_value = DEFAULT_CLIENT_TIMEOUT, value_name = "TIME", value_parser = time)]
    client_timeout: Duration,
    /// How long requests get to finish after SIGTERM
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = time)]
    drain: Duration,
}

impl From<Caps> for Limits {
    fn from(caps: Caps) -> Self {
        Self {
            sandboxes: caps.max_sandboxes,
            snapshots: caps.max_snapshots,
            connections: caps.max_connections,
            rate: caps.max_rate,
            body: caps.max_body.bytes(),
            upload: caps.max_upload.bytes(),
            idle_timeout: caps.idle_timeout,
            client_timeout: caps.client_timeout,
            drain: caps.drain,
        }
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    let is_address = text.starts_with('[') && text.ends_with(']');
    let is_fit = !text.is_empty() && (is_name || is_address);
    is_fit.then(|| text.to_owned()).ok_or("write one host's name, with no scheme, port or `*`")
}
