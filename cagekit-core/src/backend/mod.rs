//! What a backend implements.

mod enforcement;
mod loopback;
mod progress;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use enforcement::{Enforcement, Level, Protection, Status};
pub use loopback::{Connection, Datagrams, Denial, Duplex, Loopback, OWN_FOLDER};
pub use progress::{Phase, Progress, ProgressListener};

use crate::policy::ResolvedPolicy;
use crate::{
    Command, Edit, Error, FileInfo, Listing, Matches, Output, PackOptions, Process, Query,
    ReadOptions, Result, RunRequest, WriteOptions,
};

/// A way to start sandboxes.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The name that handles, errors and the audit log show.
    fn name(&self) -> &str;

    /// Starts a sandbox, or fails and leaves nothing behind.
    ///
    /// The backend applies the workspace, the mounts, the environment, the limits and
    /// `deny_syscalls`. Its caller checks `require`, writes `files`, and does all that concerns
    /// the network, tools, commands, approval and audit.
    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>>;
}

/// One running sandbox, below the policy: it does what it is asked.
///
/// Programs use the handle around it. Any call may be made while others are under way, dropping a
/// call's future cancels it, and dropping the sandbox closes it. Methods that later releases add
/// will have default bodies.
#[async_trait]
pub trait Sandbox: Send + Sync + 'static {
    /// The workspace's path inside, where relative paths start.
    fn workdir(&self) -> &str;

    /// What was really applied.
    fn enforcement(&self) -> &Enforcement;

    /// Starts a command.
    async fn spawn(&self, command: Command) -> Result<Process>;

    /// Runs a command to its end.
    async fn run(&self, request: RunRequest<'_>) -> Result<Output> {
        request.attend(|command| self.spawn(command)).await
    }

    /// Copies a file to `into`, and returns how many bytes that was.
    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64>;

    /// Copies `from` to a file, making its parent folders, and returns how many bytes that was.
    async fn write_file(
        &self,
        path: &str,
        options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64>;

    /// Lists a folder, following no link below it.
    async fn list(&self, path: &str, recursive: bool) -> Result<Listing>;

    /// Describes a file.
    async fn stat(&self, path: &str, follow_links: bool) -> Result<FileInfo>;

    /// Removes a file, a link or a folder, which must be empty unless `recursive` is set.
    async fn remove(&self, path: &str, recursive: bool) -> Result<()>;

    /// Replaces exact text in a file, and returns in how many places.
    async fn edit(&self, path: &str, edit: Edit<'_>) -> Result<usize> {
        let _ = (path, edit);
        Err(Error::unsupported("edit"))
    }

    /// Finds lines or files.
    async fn search(&self, query: &Query) -> Result<Matches> {
        let _ = query;
        Err(Error::unsupported("search"))
    }

    /// Copies a file or a folder of the host's to `path`.
    async fn upload(&self, source: &Path, path: &str) -> Result<()> {
        let _ = (source, path);
        Err(Error::unsupported("upload"))
    }

    /// Copies a file or a folder to the host, and writes nothing outside `destination`.
    async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        let _ = (path, destination);
        Err(Error::unsupported("download"))
    }

    /// The same, and gives the paths that a guard left out, from the top of the folder.
    #[doc(hidden)]
    async fn download_guarded(&self, path: &str, destination: &Path) -> Result<Vec<PathBuf>> {
        self.download(path, destination).await.map(|()| Vec::new())
    }

    /// Sends a folder in the guest's own archive format, which may change in any release.
    #[doc(hidden)]
    async fn pack(
        &self,
        _: &str,
        _: PackOptions,
        _: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        Err(Error::unsupported("snapshots"))
    }

    /// Applies such an archive to a folder: all of it, or none.
    #[doc(hidden)]
    async fn unpack(&self, _: &str, _: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        Err(Error::unsupported("snapshots"))
    }

    /// Copies another's workspace into its own, before anything has run here.
    #[doc(hidden)]
    async fn fill_from(&self, _: &dyn Sandbox, _: PackOptions) -> Result<()> {
        Err(Error::unsupported("forks"))
    }

    /// Whether it is known to have ended.
    fn has_ended(&self) -> bool {
        false
    }

    /// Its loopback, through which the network is served. Without one, a policy that has `network`
    /// is refused.
    fn loopback(&self) -> Option<Arc<dyn Loopback>> {
        None
    }

    /// Ends every process and frees everything. Closing twice is fine.
    async fn close(&self) -> Result<()>;
}
