//! The implementation of [`Sandbox`] that every backend returns.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{
    Command, Edit, EditReport, Enforcement, Error, FileInfo, Files, ImageConfig, Listing, Loopback,
    Matches, Output, PackOptions, Process, Query, ReadOptions, Result, RunRequest, Sandbox, Usage,
    WorkspaceSharing, WriteOptions,
};
use tokio::io::{AsyncRead, AsyncWrite};

use super::loopback::LinkedLoopback;
use super::process::StartMode;
use super::transfer::Transfer;
use super::{download, files, pause, process, search, upload};
use crate::mux::connection::Link;

/// A sandbox that is reached through a [`Link`]. Dropping it kills the sandbox.
pub(crate) struct LinkedSandbox {
    pub(crate) link: Arc<Link>,
    pub(crate) workdir: String,
    pub(crate) image_config: ImageConfig,
    pub(crate) enforcement: Enforcement,
    pub(crate) max_download_bytes: u64,
    pub(crate) policy: Arc<ResolvedPolicy>,
    pub(crate) image_id: Option<String>,
    pub(crate) workspace_sharing: WorkspaceSharing,
    pub(crate) is_bare: bool,
    pub(crate) is_in_pod: bool,
}

impl LinkedSandbox {
    fn transfer(&self) -> Transfer<'_> {
        Transfer {
            sandbox: self,
            policy: &self.policy,
            paths: &self.link.paths,
            max_download_bytes: self.max_download_bytes,
        }
    }
}

#[async_trait]
impl Sandbox for LinkedSandbox {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    fn image_config(&self) -> ImageConfig {
        self.image_config.clone()
    }

    fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        let command = process::check_user(command, self.policy.user)?;
        process::start(&self.link, command, StartMode::Confirmed).await
    }

    async fn run(&self, mut request: RunRequest<'_>) -> Result<Output> {
        request.command = process::check_user(request.command, self.policy.user)?;
        request
            .run_to_end(|command| process::start(&self.link, command, StartMode::Unconfirmed))
            .await
    }

    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        files::read(&self.link, path, options, into).await
    }

    async fn write_file(
        &self,
        path: &str,
        options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64> {
        files::write(&self.link, path, options, from).await
    }

    async fn list(&self, path: &str, recursive: bool) -> Result<Listing> {
        files::list(&self.link, path, recursive).await
    }

    async fn stat(&self, path: &str, follow_links: bool) -> Result<FileInfo> {
        files::stat(&self.link, path, follow_links).await
    }

    async fn remove(&self, path: &str, recursive: bool) -> Result<()> {
        files::remove(&self.link, path, recursive).await
    }

    async fn rename(&self, path: &str, new_path: &str) -> Result<()> {
        files::rename(&self.link, path, new_path).await
    }

    async fn make_dir(&self, path: &str) -> Result<()> {
        files::make_dir(&self.link, path).await
    }

    async fn edit(&self, path: &str, edit: Edit<'_>) -> Result<usize> {
        edit.apply(Files::new(self), path).await
    }

    async fn edit_many(&self, path: &str, edits: &[Edit<'_>]) -> Result<Vec<EditReport>> {
        Edit::apply_all(edits, Files::new(self), path).await
    }

    async fn search(&self, query: &Query) -> Result<Matches> {
        search::search(self, query).await
    }

    async fn upload(&self, source: &Path, path: &str) -> Result<()> {
        upload::upload(self.transfer(), source, path).await
    }

    async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        self.download_guarded(path, destination).await?;
        Ok(())
    }

    async fn download_guarded(&self, path: &str, destination: &Path) -> Result<Vec<PathBuf>> {
        download::download(self.transfer(), path, destination).await
    }

    fn download_options(&self, path: &str) -> Result<PackOptions> {
        download::pack_options(self.transfer(), path)
    }

    async fn pack(
        &self,
        path: &str,
        options: PackOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        files::pack(&self.link, path, options, into).await
    }

    async fn fill_from(&self, source: &dyn Sandbox, options: PackOptions) -> Result<()> {
        files::fill_from(&self.link, source, options).await
    }

    async fn unpack(&self, path: &str, from: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        files::unpack(&self.link, path, from).await
    }

    fn internal_folder(&self) -> String {
        self.link.paths.path_map.real_path(cagekit_core::INTERNAL_FOLDER)
    }

    fn image_id(&self) -> Option<&str> {
        self.image_id.as_deref()
    }

    fn workspace_sharing(&self) -> WorkspaceSharing {
        self.workspace_sharing
    }

    fn real_path(&self, path: &str) -> String {
        self.link.paths.path_map.real_path(path)
    }

    async fn while_still(
        &self,
        work: Pin<&mut (dyn Future<Output = ()> + Send + '_)>,
    ) -> Result<()> {
        pause::while_still(&self.link, work).await
    }

    async fn pause(&self) -> Result<()> {
        pause::set_paused(&self.link, true).await
    }

    async fn resume(&self) -> Result<()> {
        pause::set_paused(&self.link, false).await
    }

    fn is_paused(&self) -> bool {
        self.link.pauses.is_paused()
    }

    async fn usage(&self) -> Result<Usage> {
        pause::usage(&self.link).await
    }

    fn has_ended(&self) -> bool {
        self.link.has_ended()
    }

    fn end_reason(&self) -> Option<Error> {
        self.link.end_reason()
    }

    fn loopback(&self) -> Option<Arc<dyn Loopback>> {
        Some(Arc::new(LinkedLoopback {
            link: Arc::clone(&self.link),
            is_private: !self.is_bare,
            resolves_over_tcp: self.is_in_pod,
        }))
    }

    async fn close(&self) -> Result<()> {
        self.link.roll_back_unfinished_calls().await;
        self.link.end(Error::SandboxClosed);
        self.link.remove_boundary().await
    }
}

impl Drop for LinkedSandbox {
    fn drop(&mut self) {
        self.link.end(Error::SandboxClosed);
    }
}
