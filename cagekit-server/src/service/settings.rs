//! What the server's owner decides.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cagekit::{AuditSink, Policy};

/// All that a server is made from.
pub struct Settings {
    /// The default profile, with the others in its `profiles`.
    pub policy: Policy,
    /// Who may call.
    pub tenants: Vec<TenantSettings>,
    /// Keeps each tenant's snapshots and persistent workspace.
    pub data: PathBuf,
    /// One log for every sandbox, instead of the policy's `audit`.
    pub audit: Option<Arc<dyn AuditSink>>,
    /// Files that no sandbox may be shown, besides the data folder and the audit logs.
    pub private_files: Vec<PathBuf>,
    /// Files that a sandbox may read, but must not be able to change.
    pub trusted_files: Vec<PathBuf>,
    /// Values that no sandbox's environment may hold, besides the tokens.
    pub private_values: Vec<String>,
    /// What the owner accepts that tenants see of one another.
    pub shared: Shared,
    /// Names that `Host` may have, besides loopback's and the address that was dialled.
    pub hosts: Vec<String>,
    /// They hold for each tenant by itself.
    pub limits: Limits,
}

/// What tenants may see of one another. A set-up that shows them more is refused.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shared {
    /// The files in a profile's writable mounts.
    pub mounts: bool,
    /// Their processes' command lines.
    pub processes: bool,
}

/// One caller.
pub struct TenantSettings {
    /// Its name in logs, metrics and the data folder.
    pub name: String,
    /// What proves that a request is this tenant's.
    pub token: String,
    /// Whether it may have a workspace on the host's disk.
    pub persistent_workspace: bool,
    /// Whether it may read the metrics, which tell of every tenant.
    pub metrics: bool,
    /// Instead of [`Limits::sandboxes`].
    pub max_sandboxes: Option<u32>,
}

/// The caps on a tenant.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Sandboxes at once.
    pub sandboxes: u32,
    /// Snapshots that are kept.
    pub snapshots: u32,
    /// Connections at once, and so requests and streams at once.
    pub connections: u32,
    /// Requests in a second.
    pub rate: u32,
    /// Bytes in a JSON body.
    pub body: u64,
    /// Bytes in a body of files.
    pub upload: u64,
    /// The `idle_timeout` of a profile that has none.
    pub idle_timeout: Duration,
    /// How long a client may neither send nor read, while it is waited for.
    pub client_timeout: Duration,
    /// How long requests get to finish when the server stops.
    pub drain: Duration,
}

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
