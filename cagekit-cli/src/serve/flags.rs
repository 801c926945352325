//! The flags of `cagekit serve`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use cagekit::policy::Size;
use cagekit_http::{
    DEFAULT_CLIENT_TIMEOUT, DEFAULT_IDLE_TIMEOUT, DEFAULT_MAX_CONNECTIONS, DEFAULT_MAX_RATE,
};
use cagekit_server::{Limits, PortOrigin};
use clap::value_parser;

use crate::arguments::parse_duration;
use crate::policy_flags::PolicyFlags;

#[derive(clap::Args)]
pub(crate) struct ServeFlags {
    /// The port to listen on (0 picks a free one). Clients must send the bearer token in
    /// CAGEKIT_TOKEN. If that is unset, a token is generated and printed
    #[arg(long, default_value_t = 8700)]
    pub(super) port: u16,
    /// The address to listen on. Unless it is loopback, use --tls-cert or a proxy with TLS
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS")]
    pub(super) listen: IpAddr,
    /// Serve TLS with the certificate in this PEM file, followed by any intermediate ones
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Serve the ports inside sandboxes at names below this one, such as
    /// https://sandboxes.example.com [default: localhost, at this server's port]
    #[arg(long, value_name = "URL")]
    pub(super) port_origin: Option<PortOrigin>,
    /// The most that `memory` may add up to, over the sandboxes of all tenants [default: no cap]
    #[arg(long, value_name = "SIZE")]
    pub(super) max_memory: Option<Size>,
    /// Accept this name in the Host header, such as the name of a proxy
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = parse_host)]
    pub(super) allow_host: Vec<String>,
    /// A TOML file of tenants and their tokens, instead of CAGEKIT_TOKEN
    #[arg(long, value_name = "FILE")]
    pub(super) tenants: Option<PathBuf>,
    /// Allow tenants to see this of each other. Otherwise the server refuses to start if they could
    #[arg(long, value_delimiter = ',', value_name = "WHAT", requires = "tenants")]
    pub(super) tenants_share: Vec<SharedResource>,
    /// Give the default tenant a workspace that survives a restart
    #[arg(long, conflicts_with = "tenants")]
    pub(super) persistent_workspace: bool,
    /// The folder for snapshots and persistent workspaces [default: cagekit/server in your data
    /// folder]
    #[arg(long, value_name = "FOLDER")]
    pub(super) data: Option<PathBuf>,
    /// Keep the audit log in PostgreSQL. If the URL has a password, use the variable, not the flag
    #[arg(long, env = "CAGEKIT_AUDIT_POSTGRES", hide_env_values = true, value_name = "URL")]
    pub(super) audit_postgres: Option<String>,
    #[command(flatten)]
    pub(super) caps: Caps,
    #[command(flatten)]
    pub(super) policy: PolicyFlags,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub(super) enum SharedResource {
    /// The files in a profile's writable mounts
    Mounts,
    /// The command lines of their processes, which bare mode shows
    Processes,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Caps on each tenant")]
pub(super) struct Caps {
    /// How many sandboxes may run at once
    #[arg(long, default_value_t = 256, value_name = "COUNT")]
    max_sandboxes: u32,
    /// How many snapshots may be stored
    #[arg(long, default_value_t = 100, value_name = "COUNT")]
    max_snapshots: u32,
    /// The most that `disk` may add up to, over the sandboxes whose `storage` is `disk`
    #[arg(long, default_value = "100GiB", value_name = "SIZE")]
    max_disk: Size,
    /// The size of the persistent workspace
    #[arg(long, default_value = "10GiB", value_name = "SIZE")]
    max_workspace: Size,
    /// How many connections may be open at once
    #[arg(long, default_value_t = DEFAULT_MAX_CONNECTIONS, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    max_connections: u32,
    /// How many requests may be made in a second
    #[arg(long, default_value_t = DEFAULT_MAX_RATE, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    max_rate: u32,
    /// The size of the largest JSON body or gRPC message
    #[arg(long, default_value = "8MiB", value_name = "SIZE")]
    max_body: Size,
    /// The size of the largest file upload
    #[arg(long, default_value = "1GiB", value_name = "SIZE")]
    max_upload: Size,
    /// Close a sandbox that has had no call for this long, unless its profile sets `idle_timeout`
    #[arg(long, default_value = DEFAULT_IDLE_TIMEOUT, value_name = "TIME", value_parser = parse_duration)]
    idle_timeout: Duration,
    /// Disconnect a client that neither sends nor reads for this long
    #[arg(long, default_value = DEFAULT_CLIENT_TIMEOUT, value_name = "TIME", value_parser = parse_duration)]
    client_timeout: Duration,
    /// How long requests get to finish after SIGTERM
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = parse_duration)]
    drain: Duration,
}

impl From<Caps> for Limits {
    fn from(caps: Caps) -> Self {
        Self {
            max_sandboxes: caps.max_sandboxes,
            max_snapshots: caps.max_snapshots,
            max_disk_bytes: caps.max_disk.bytes(),
            max_workspace_bytes: caps.max_workspace.bytes(),
            max_connections: caps.max_connections,
            max_rate: caps.max_rate,
            max_body_bytes: caps.max_body.bytes(),
            max_upload_bytes: caps.max_upload.bytes(),
            idle_timeout: caps.idle_timeout,
            client_timeout: caps.client_timeout,
            drain_timeout: caps.drain,
        }
    }
}

/// Checks that a value of `--allow-host` is a host name, or an IPv6 address in brackets.
fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    let is_ipv6 = text.starts_with('[') && text.ends_with(']');
    if text.is_empty() || !(is_name || is_ipv6) {
        return Err("write one host's name, with no scheme, port or `*`");
    }
    Ok(text.to_owned())
}
