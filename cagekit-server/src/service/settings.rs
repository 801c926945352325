//! The server's configuration.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cagekit::{AuditSink, Policy};
use cagekit_http::Tls;

use super::ports::PortOrigin;

/// The configuration of a [`Server`](crate::Server). The [crate's overview](crate) has an example.
pub struct Settings {
    /// The default profile. The other profiles are in its `profiles`.
    pub policy: Policy,
    /// The tenants that may call the server.
    pub tenants: Vec<TenantSettings>,
    /// The folder for each tenant's snapshots and persistent workspace.
    pub data_folder: PathBuf,
    /// One audit log for every sandbox, to use instead of the policy's `audit` file.
    pub audit: Option<Arc<dyn AuditSink>>,
    /// Files that no sandbox may read, in addition to the data folder and the audit logs.
    pub private_files: Vec<PathBuf>,
    /// Files that a sandbox may read, but must not be able to change.
    pub trusted_files: Vec<PathBuf>,
    /// Values that must not appear in any sandbox's environment, in addition to the tokens.
    pub private_values: Vec<String>,
    /// What tenants are allowed to see of each other.
    pub sharing: Sharing,
    /// Names to accept in the `Host` header. Loopback names, and the address that the client
    /// connected to, are always accepted.
    pub allowed_hosts: Vec<String>,
    /// Where sandboxes' ports are served. The default is below `localhost`.
    pub port_origin: Option<PortOrigin>,
    /// The certificate with which to serve TLS.
    pub tls: Option<Tls>,
    /// The most that `memory` may add up to, over the sandboxes of all tenants.
    pub max_memory_bytes: Option<u64>,
    /// Limits for each tenant.
    pub limits: Limits,
}

/// What tenants may see of each other. The server refuses to start if a profile would show more.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sharing {
    /// Whether tenants may share the files in a profile's writable mounts.
    pub mounts: bool,
    /// Whether tenants may see the command lines of each other's processes.
    pub processes: bool,
}

/// The configuration of one tenant: a token, and what its holder may do.
pub struct TenantSettings {
    /// The tenant's name in logs, in metrics and in the data folder.
    pub name: String,
    /// The bearer token that authenticates the tenant's requests.
    pub token: String,
    /// Whether the tenant may have a workspace on the host's disk.
    pub persistent_workspace: bool,
    /// Whether the tenant may read the metrics, which cover every tenant.
    pub metrics: bool,
    /// Overrides [`Limits::max_sandboxes`] for this tenant.
    pub max_sandboxes: Option<u32>,
    /// The only profiles that the tenant may pick, if it may not pick all.
    pub profiles: Option<Vec<String>>,
}

/// Limits that apply to each tenant separately, and the server's timeouts.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How many sandboxes may run at once.
    pub max_sandboxes: u32,
    /// How many snapshots may be stored.
    pub max_snapshots: u32,
    /// The most that `disk` may add up to, over the running sandboxes that keep their files on disk.
    pub max_disk_bytes: u64,
    /// The size of the persistent workspace.
    pub max_workspace_bytes: u64,
    /// How many connections may be open at once. This also limits concurrent requests and streams.
    pub max_connections: u32,
    /// How many requests may be made in a second.
    pub max_rate: u32,
    /// The size of the largest JSON body.
    pub max_body_bytes: u64,
    /// The size of the largest file upload.
    pub max_upload_bytes: u64,
    /// The `idle_timeout` for profiles that do not set one.
    pub idle_timeout: Duration,
    /// How long the server waits for a client that neither sends nor reads.
    pub client_timeout: Duration,
    /// How long requests get to finish when the server stops.
    pub drain_timeout: Duration,
}

impl Limits {
    /// How many requests may be under way at once over HTTP/2, which carries many on one connection.
    pub(crate) fn max_streams(&self) -> u32 {
        self.max_connections.saturating_mul(2)
    }
}

// These two are written by hand to leave out the tokens and other private values.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("tenants", &self.tenants).finish_non_exhaustive()
    }
}

impl fmt::Debug for TenantSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TenantSettings").field("name", &self.name).finish_non_exhaustive()
    }
}
