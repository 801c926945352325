//! The [`Connect`] builder, which gets a sandbox from a server.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::pin::Pin;
use std::time::SystemTime;

use cagekit_client::Server;
use cagekit_core::policy::{Size, Span};
use cagekit_core::{Error, Result};
use cagekit_proto::{convert, v1};
use cagekit_snapshot::SnapshotStore;

use crate::handle::{RemoteHandle, SandboxHandle};
use crate::start::Narrowing;

const TOKEN_VARIABLE: &str = "CAGEKIT_TOKEN";

/// Returns a [`Connect`] for the `cagekit serve` at this URL, such as `https://sandboxes.example.com`.
pub fn connect(url: impl Into<String>) -> Connect {
    Connect { url: url.into(), token: None, ca_file: None, id: None, new_sandbox: None }
}

/// A sandbox on a server. Awaiting this starts a new one, or with [`id`](Self::id) finds one that is
/// running.
///
/// The result is an ordinary [`SandboxHandle`]. The server's profile is its policy, and the server
/// keeps its audit log and its snapshots.
///
/// ```no_run
/// # async fn example() -> cagekit::Result<()> {
/// let server = cagekit::connect("http://localhost:8700");
/// let sandbox = server.clone().profile("eval").await?;
/// sandbox.run_code("x = 6").await?;
/// sandbox.detach()?;
///
/// // This could be another process, on another machine.
/// let again = server.id(sandbox.id()).await?;
/// assert_eq!(again.run_code("x * 7").await?.value.as_deref(), Some("42"));
/// again.close().await
/// # }
/// ```
#[derive(Clone)]
#[must_use = "nothing is connected until this is awaited"]
pub struct Connect {
    url: String,
    token: Option<String>,
    ca_file: Option<PathBuf>,
    id: Option<String>,
    /// Set by each method that describes a new sandbox.
    new_sandbox: Option<v1::CreateRequest>,
}

/// A sandbox that is running on a server, as [`Connect::list`] describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SandboxInfo {
    /// The id, for [`Connect::id`].
    pub id: String,
    /// The name of the server's profile.
    pub profile: String,
    /// The name of the backend that runs it.
    pub backend: String,
    /// When it started.
    pub created: SystemTime,
    /// Whether it is paused.
    pub is_paused: bool,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
}

impl Connect {
    /// Sets the token. The default is the value of `CAGEKIT_TOKEN`.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Verifies the server with the certificates in this PEM file, instead of the system's.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Connects to a sandbox that is running. Dropping that handle leaves the sandbox running, and
    /// [`close`](SandboxHandle::close) ends it.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Chooses one of the server's profiles. The default is `default`.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.new_sandbox.get_or_insert_default().profile = Some(name.into());
        self
    }

    /// Lowers the profile's limits and permissions, and adds files, variables and labels.
    pub fn narrow(mut self, narrowing: Narrowing) -> Self {
        self.new_sandbox.get_or_insert_default().narrowing = Some(narrowing_to_proto(narrowing));
        self
    }

    /// Starts the sandbox with the files of the server's snapshot that has this id.
    pub fn snapshot(mut self, id: impl Into<String>) -> Self {
        self.new_sandbox.get_or_insert_default().snapshot = Some(id.into());
        self
    }

    /// Gives the sandbox the token's persistent workspace.
    pub fn persistent(mut self, is_persistent: bool) -> Self {
        self.new_sandbox.get_or_insert_default().persistent = is_persistent;
        self
    }

    /// Lists the token's sandboxes, oldest first.
    pub async fn list(&self) -> Result<Vec<SandboxInfo>> {
        let list = cagekit_client::call!(self.server().await?, list, ())?;
        let describe = |sandbox: v1::Sandbox| SandboxInfo {
            id: sandbox.id,
            profile: sandbox.profile,
            backend: sandbox.backend,
            created: convert::time_from_proto(sandbox.created.unwrap_or_default()),
            is_paused: sandbox.state.is_some_and(|state| state.paused),
            labels: sandbox.labels,
        };
        Ok(list.sandboxes.into_iter().map(describe).collect())
    }

    /// Returns the token's snapshots on the server. That store cannot `import` or `reclaim`.
    pub async fn snapshot_store(&self) -> Result<SnapshotStore> {
        Ok(self.server().await?.snapshot_store())
    }

    /// Opens the connection.
    #[doc(hidden)]
    pub async fn server(&self) -> Result<Server> {
        let Some(token) = self.token.clone().or_else(|| std::env::var(TOKEN_VARIABLE).ok()) else {
            let cure = format!("give the server's token, or set {TOKEN_VARIABLE}");
            return Err(Error::config("there is no token", cure));
        };
        Server::connect(&self.url, &token, self.ca_file.as_deref()).await
    }

    async fn open(self) -> Result<SandboxHandle> {
        if self.id.is_some() && self.new_sandbox.is_some() {
            let cause = "`id` names a running sandbox, and the other options describe a new one";
            return Err(Error::config(cause, "leave out one or the other"));
        }
        let server = self.server().await?;
        let sandbox = match self.id {
            Some(id) => server.find(&id).await?,
            None => server.create(self.new_sandbox.unwrap_or_default()).await?,
        };
        Ok(SandboxHandle::new(RemoteHandle::new(sandbox)))
    }
}

fn narrowing_to_proto(narrowing: Narrowing) -> v1::Narrowing {
    let span = |span: Span| convert::duration_to_proto(span.duration());
    let names = |names| v1::Names { names };
    let files = narrowing.files.into_iter().map(|(path, file)| (path, file.as_bytes().to_vec()));
    v1::Narrowing {
        memory_bytes: narrowing.memory.map(Size::bytes),
        cpus: narrowing.cpus,
        processes: narrowing.processes,
        disk_bytes: narrowing.disk.map(Size::bytes),
        call_timeout: narrowing.call_timeout.map(span),
        max_output_bytes: narrowing.max_output.map(Size::bytes),
        lifetime: narrowing.lifetime.map(span),
        idle_timeout: narrowing.idle_timeout.map(span),
        network: narrowing.network.map(names),
        tools: narrowing.tools.map(names),
        deny_network: narrowing.deny_network,
        deny_commands: narrowing.deny_commands,
        deny_syscalls: narrowing.deny_syscalls,
        require: narrowing.require.iter().map(ToString::to_string).collect(),
        files: files.collect(),
        env: narrowing.env,
        labels: narrowing.labels,
    }
}

impl IntoFuture for Connect {
    type Output = Result<SandboxHandle>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}

impl fmt::Debug for Connect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The token is left out, and so are the variables, which are often credentials.
        f.debug_struct("Connect").field("id", &self.id).finish_non_exhaustive()
    }
}
