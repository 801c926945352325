//! The traits that a backend implements, and the values that it reports.
//!
//! A [`Backend`] starts sandboxes, and a [`Sandbox`] is one that is running.
//!
//! - `enforcement` is the report of which protections a sandbox really has.
//! - `image_config` is how an image says that its containers start.
//! - `loopback` gives the host sockets inside a sandbox, through which the gateway serves the
//!   network.
//! - `denial` describes a connection or a lookup that the network policy refused.
//! - `progress` reports the steps of a slow start, such as pulling an image.
//! - `usage` is what a sandbox has used.

mod denial;
mod enforcement;
mod image_config;
mod loopback;
mod progress;
mod usage;

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use denial::Denial;
pub use enforcement::{Enforcement, Level, Protection, Status};
pub use image_config::ImageConfig;
pub use loopback::{Connection, Datagrams, Duplex, INTERNAL_FOLDER, Loopback};
pub use progress::{Phase, Progress, ProgressListener};
pub use usage::Usage;

use crate::policy::ResolvedPolicy;
use crate::{
    Command, Edit, Error, FileInfo, Listing, Matches, Output, PackOptions, Process, Query,
    ReadOptions, Result, RunRequest, WriteOptions,
};

/// A way to start sandboxes.
///
/// # Example
///
/// This backend wraps another one, and prints how long each start took. Pass it to the builder's
/// `custom_backend` method.
///
/// ```
/// # use async_trait::async_trait;
/// # use cagekit_core::{Backend, Result, Sandbox, policy::ResolvedPolicy};
/// use std::sync::Arc;
/// use std::time::Instant;
///
/// struct Timed<B>(B);
///
/// #[async_trait]
/// impl<B: Backend> Backend for Timed<B> {
///     fn name(&self) -> &str {
///         self.0.name()
///     }
///
///     async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
///         let started = Instant::now();
///         let sandbox = self.0.start(policy).await?;
///         eprintln!("started in {:?}", started.elapsed());
///         Ok(sandbox)
///     }
/// }
/// ```
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The backend's name, as it appears in sandbox handles, errors and the audit log.
    fn name(&self) -> &str;

    /// Starts a sandbox, or fails and leaves nothing behind.
    ///
    /// The backend applies the workspace, the mounts, the environment, the limits and
    /// `deny_syscalls`. The caller of this method checks `require` and writes `files`. The caller
    /// also applies the policy's rules for the network, tools, commands, approval and audit.
    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>>;

    /// Whether the policy's sandbox would run in bare mode, which has no mounts. Finding out may
    /// cost as much as a start.
    #[doc(hidden)]
    async fn would_use_bare_mode(&self, _policy: &ResolvedPolicy) -> bool {
        false
    }
}

/// How far a sandbox's workspace shares a snapshot's files.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WorkspaceSharing {
    /// The workspace has none of them.
    #[default]
    None,
    /// The workspace shares them.
    Files,
    /// The sandbox can also tell which it has changed, so that a fork can share the others.
    FilesAndForks,
}

/// One running sandbox, as a backend provides it. It does not check calls against the policy.
///
/// Programs use the `SandboxHandle` that wraps it, which does check them. Calls may run
/// concurrently. Dropping a call's future cancels the call, and dropping the sandbox closes it.
/// Methods that later releases add will have default bodies.
///
/// # Example
///
/// ```
/// # use cagekit_core::{Command, Result, RunRequest, Sandbox, WriteOptions};
/// async fn count_words(sandbox: &dyn Sandbox, text: &str) -> Result<String> {
///     sandbox.write_file("input.txt", WriteOptions::default(), &mut text.as_bytes()).await?;
///
///     let command = Command::new("wc -w < input.txt");
///     let output = sandbox.run(RunRequest::new(command)).await?;
///     Ok(output.stdout_text().into_owned())
/// }
/// ```
#[async_trait]
pub trait Sandbox: Send + Sync + 'static {
    /// The workspace's path inside the sandbox. Relative paths start there.
    fn workdir(&self) -> &str;

    /// Reports which protections were really applied.
    fn enforcement(&self) -> &Enforcement;

    /// What the sandbox's image says about its containers. It is empty if there is no image.
    fn image_config(&self) -> ImageConfig {
        ImageConfig::default()
    }

    /// Starts a command.
    async fn spawn(&self, command: Command) -> Result<Process>;

    /// Runs a command to its end.
    async fn run(&self, request: RunRequest<'_>) -> Result<Output> {
        request.run_to_end(|command| self.spawn(command)).await
    }

    /// Copies a file to `into`, and returns the number of bytes copied.
    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64>;

    /// Copies `from` to a file, and returns the number of bytes copied. Missing parent folders are
    /// created.
    async fn write_file(
        &self,
        path: &str,
        options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64>;

    /// Lists a folder. Symlinks below it are not followed.
    async fn list(&self, path: &str, recursive: bool) -> Result<Listing>;

    /// Returns a file's metadata.
    async fn stat(&self, path: &str, follow_links: bool) -> Result<FileInfo>;

    /// Removes a file, a symlink or a folder. A folder must be empty unless `recursive` is set.
    async fn remove(&self, path: &str, recursive: bool) -> Result<()>;

    /// Gives a file, a symlink or a folder another path. Missing parent folders are created.
    async fn rename(&self, path: &str, new_path: &str) -> Result<()> {
        let _ = (path, new_path);
        Err(Error::unsupported("rename"))
    }

    /// Makes a folder, and any missing folders above it.
    async fn make_dir(&self, path: &str) -> Result<()> {
        let _ = path;
        Err(Error::unsupported("make_dir"))
    }

    /// Replaces exact text in a file, and returns the number of replacements.
    async fn edit(&self, path: &str, edit: Edit<'_>) -> Result<usize> {
        let _ = (path, edit);
        Err(Error::unsupported("edit"))
    }

    /// Makes several edits in one file, or none if one is refused.
    #[doc(hidden)]
    async fn edit_many(&self, path: &str, edits: &[Edit<'_>]) -> Result<Vec<crate::EditReport>> {
        match edits {
            [edit] => {
                let count = self.edit(path, *edit).await?;
                Ok(vec![crate::EditReport { count, lines: Vec::new() }])
            }
            _ => Err(Error::unsupported("several edits in one call")),
        }
    }

    /// Searches for lines by regular expression, or for files by name.
    async fn search(&self, query: &Query) -> Result<Matches> {
        let _ = query;
        Err(Error::unsupported("search"))
    }

    /// Copies a file or a folder from the host to `path`.
    async fn upload(&self, source: &Path, path: &str) -> Result<()> {
        let _ = (source, path);
        Err(Error::unsupported("upload"))
    }

    /// Copies a file or a folder to the host, and writes nothing outside `destination`.
    async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        let _ = (path, destination);
        Err(Error::unsupported("download"))
    }

    /// Like [`download`](Self::download), and returns the paths that the guards on host folders
    /// left out. They are relative to the downloaded folder.
    #[doc(hidden)]
    async fn download_guarded(&self, path: &str, destination: &Path) -> Result<Vec<PathBuf>> {
        self.download(path, destination).await?;
        Ok(Vec::new())
    }

    /// Returns the options with which to [`pack`](Self::pack) a folder for a download. Fails if the
    /// folder may not be downloaded.
    #[doc(hidden)]
    fn download_options(&self, _path: &str) -> Result<PackOptions> {
        Err(Error::unsupported("download"))
    }

    /// Writes a folder as an archive in the guest's own format, which may change in any release.
    #[doc(hidden)]
    async fn pack(
        &self,
        _: &str,
        _: PackOptions,
        _: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        Err(Error::unsupported("snapshots"))
    }

    /// Applies an archive from [`pack`](Self::pack) to a folder, either completely or not at all.
    #[doc(hidden)]
    async fn unpack(&self, _: &str, _: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        Err(Error::unsupported("snapshots"))
    }

    /// Copies another sandbox's workspace into this one's. Nothing may have run in this one yet.
    #[doc(hidden)]
    async fn fill_from(&self, _: &dyn Sandbox, _: PackOptions) -> Result<()> {
        Err(Error::unsupported("forks"))
    }

    /// The path by which programs in the sandbox reach [`INTERNAL_FOLDER`]. It differs from that only
    /// in bare mode.
    #[doc(hidden)]
    fn internal_folder(&self) -> String {
        INTERNAL_FOLDER.to_owned()
    }

    /// Like [`internal_folder`](Self::internal_folder), for any absolute path of a policy.
    #[doc(hidden)]
    fn real_path(&self, path: &str) -> String {
        path.to_owned()
    }

    /// Identifies the content of the sandbox's image, if the backend knows it.
    #[doc(hidden)]
    fn image_id(&self) -> Option<&str> {
        None
    }

    /// What the backend has made of the policy's shared files.
    #[doc(hidden)]
    fn workspace_sharing(&self) -> WorkspaceSharing {
        WorkspaceSharing::None
    }

    /// Does `work` while no process runs, if the backend can stop them. New commands wait meanwhile.
    #[doc(hidden)]
    async fn while_still(
        &self,
        work: Pin<&mut (dyn Future<Output = ()> + Send + '_)>,
    ) -> Result<()> {
        work.await;
        Ok(())
    }

    /// Stops every process, and returns once all have stopped. Until [`resume`](Self::resume), a new
    /// command fails with [`Error::SandboxPaused`], and the timeouts of running ones stand still.
    async fn pause(&self) -> Result<()> {
        Err(Error::unsupported("pause"))
    }

    /// Continues the processes that [`pause`](Self::pause) has stopped.
    async fn resume(&self) -> Result<()> {
        Err(Error::unsupported("resume"))
    }

    /// Whether the sandbox is paused.
    fn is_paused(&self) -> bool {
        false
    }

    /// Measures what the sandbox has used. The caller fills in the network's bytes.
    async fn usage(&self) -> Result<Usage> {
        Err(Error::unsupported("usage"))
    }

    /// Whether the sandbox is known to have ended.
    fn has_ended(&self) -> bool {
        false
    }

    /// The error that every call gets now, if the sandbox has ended and the backend knows why.
    #[doc(hidden)]
    fn end_reason(&self) -> Option<Error> {
        None
    }

    /// The sandbox's loopback interface, through which the gateway serves the network. If there is
    /// none, a policy that sets `network` is refused.
    fn loopback(&self) -> Option<Arc<dyn Loopback>> {
        None
    }

    /// Ends every process and frees every resource. Closing twice is harmless.
    async fn close(&self) -> Result<()>;
}
