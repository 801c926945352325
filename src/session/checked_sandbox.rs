//! The `Sandbox` that programs and tools call.
//!
//! Every method has the same shape: it has the call admitted, passes it to the backend's sandbox,
//! and records the outcome.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::tools::ToolContext;
use cagekit_core::{
    Command, Edit, EditReport, Enforcement, Error, FileInfo, ImageConfig, Listing, Matches, Output,
    PackOptions, Process, Program, Query, ReadOptions, Result, RunRequest, Sandbox, WriteOptions,
    check_path, escape_path,
};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use super::admission::Caller;
use super::audit::AdmittedCall;
use super::lifecycle::Session;

/// A session's sandbox, as one kind of caller may use it.
pub(crate) struct CheckedSandbox {
    session: Arc<Session>,
    caller: Caller,
}

impl CheckedSandbox {
    pub(crate) fn new(session: &Arc<Session>, caller: Caller) -> Arc<Self> {
        Arc::new(Self { session: Arc::clone(session), caller })
    }

    /// The context in which a tool, or cagekit itself, carries out a call that has been admitted.
    pub(crate) fn tool_context(session: &Arc<Session>, caller: Caller) -> ToolContext {
        ToolContext::new(Self::new(session, caller), Arc::clone(&session.policy))
    }

    /// Admits a command. `arguments` has what to record besides the command itself.
    async fn admit_command(
        &self,
        name: &str,
        command: &Command,
        mut arguments: Value,
    ) -> Result<AdmittedCall> {
        arguments["command"] = match &command.program {
            Program::Shell(script) | Program::Bash(script) => json!(script),
            Program::Argv(argv) => json!(argv),
            other => json!(format!("{other:?}")),
        };
        if let Some(cwd) = &command.cwd {
            arguments["cwd"] = json!(cwd);
        }
        if let Some(user) = &command.user {
            arguments["user"] = json!(user);
        }
        if !command.env.is_empty() {
            // Only the names are recorded, because the values are often credentials.
            arguments["env"] = command.env.keys().cloned().collect();
        }
        let admission = &self.session.admission;
        let verdict = admission.check_command(self.caller, command);
        admission.admit(self.caller, name, &arguments, verdict).await
    }

    /// Admits a file call. `arguments` has what to record besides the path.
    async fn admit_file_call(
        &self,
        name: &str,
        path: &str,
        mut arguments: Value,
    ) -> Result<AdmittedCall> {
        arguments["path"] = json!(path);
        self.session.admission.admit(self.caller, name, &arguments, check_path(path)).await
    }

    /// Adds the variables for git and for the gateway, unless the call sets them itself.
    fn add_cagekit_variables(&self, command: &mut Command) {
        for (name, value) in &self.session.git.variables {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        for (name, value) in self.session.gateway.env() {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    /// If a guard on a host folder refused a write, makes the error say which guard.
    fn explain_guard_error<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.session.policy.explain_file_error(error))
    }

    fn unchecked(&self) -> &dyn Sandbox {
        &*self.session.unchecked
    }
}

#[async_trait]
impl Sandbox for CheckedSandbox {
    fn workdir(&self) -> &str {
        self.unchecked().workdir()
    }

    fn image_config(&self) -> ImageConfig {
        self.unchecked().image_config()
    }

    fn enforcement(&self) -> &Enforcement {
        self.unchecked().enforcement()
    }

    async fn run(&self, mut request: RunRequest<'_>) -> Result<Output> {
        request.timeout.get_or_insert(self.session.policy.call_timeout.duration());
        request.max_output.get_or_insert(self.session.policy.max_output.bytes());
        let mut arguments = json!({});
        if !request.stdin.is_empty() {
            arguments["stdin_bytes"] = json!(request.stdin.len());
        }
        let call = self.admit_command("run", &request.command, arguments).await?;

        self.add_cagekit_variables(&mut request.command);
        let denials = self.session.gateway.watch_denials();
        let mut result = self.unchecked().run(request).await;
        if let Ok(output) = &mut result {
            output.denials = denials.take();
        }
        call.finish(result, Output::summary).await
    }

    async fn spawn(&self, mut command: Command) -> Result<Process> {
        let mut arguments = json!({});
        if command.terminal.is_some() {
            arguments["pty"] = json!(true);
        }
        let mut call = self.admit_command("spawn", &command, arguments).await?;

        self.add_cagekit_variables(&mut command);
        let closed_record_delay = self.session.delay_closed_record();
        let process = match self.unchecked().spawn(command).await {
            Ok(process) => process,
            Err(error) => return call.finish(Err(error), |_| Value::Null).await,
        };

        // A background process does not keep the sandbox from being idle.
        call.busy = None;
        // The outcome of a spawn is the process's exit, which a task waits for.
        let control = process.control();
        tokio::spawn(async move {
            let exit = control.wait().await;
            let _ = call.finish(exit, |exit| json!(exit)).await;
            drop(closed_record_delay);
        });
        Ok(process)
    }

    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        let call = self.admit_file_call("files.read", path, json!(options)).await?;
        let result = self.unchecked().read_file(path, options, into).await;
        call.finish(result, |bytes| json!({ "bytes": bytes })).await
    }

    async fn write_file(
        &self,
        path: &str,
        options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64> {
        let call = self.admit_file_call("files.write", path, json!(options)).await?;
        let result = self.unchecked().write_file(path, options, from).await;
        call.finish(self.explain_guard_error(result), |bytes| json!({ "bytes": bytes })).await
    }

    async fn list(&self, path: &str, recursive: bool) -> Result<Listing> {
        let arguments = json!({ "recursive": recursive });
        let call = self.admit_file_call("files.list", path, arguments).await?;
        let result = self.unchecked().list(path, recursive).await;
        call.finish(result, |listing| json!({ "entries": listing.len() })).await
    }

    async fn stat(&self, path: &str, follow_links: bool) -> Result<FileInfo> {
        let call = self.admit_file_call("files.stat", path, json!({})).await?;
        let result = self.unchecked().stat(path, follow_links).await;
        call.finish(result, |info| json!({ "kind": info.kind, "size": info.size })).await
    }

    async fn remove(&self, path: &str, recursive: bool) -> Result<()> {
        let arguments = json!({ "recursive": recursive });
        let call = self.admit_file_call("files.remove", path, arguments).await?;
        let result = self.unchecked().remove(path, recursive).await;
        call.finish(self.explain_guard_error(result), |()| json!({})).await
    }

    async fn rename(&self, path: &str, new_path: &str) -> Result<()> {
        let arguments = json!({ "path": path, "new_path": new_path });
        let verdict = check_path(path).and(check_path(new_path));
        let admission = &self.session.admission;
        let call = admission.admit(self.caller, "files.rename", &arguments, verdict).await?;
        let result = self.unchecked().rename(path, new_path).await;
        call.finish(self.explain_guard_error(result), |()| json!({})).await
    }

    async fn make_dir(&self, path: &str) -> Result<()> {
        let call = self.admit_file_call("files.make_dir", path, json!({})).await?;
        let result = self.unchecked().make_dir(path).await;
        call.finish(self.explain_guard_error(result), |()| json!({})).await
    }

    async fn edit(&self, path: &str, edit: Edit<'_>) -> Result<usize> {
        let call = self.admit_file_call("files.edit", path, json!(edit)).await?;
        let _edit_guard = self.session.edit_lock.lock().await;
        let result = self.explain_guard_error(self.unchecked().edit(path, edit).await);
        call.finish(result, |count| json!({ "replacements": count })).await
    }

    async fn edit_many(&self, path: &str, edits: &[Edit<'_>]) -> Result<Vec<EditReport>> {
        let call = self.admit_file_call("files.edit", path, json!({ "edits": edits })).await?;
        let _edit_guard = self.session.edit_lock.lock().await;
        let timeout = self.session.policy.call_timeout;
        let editing = self.unchecked().edit_many(path, edits);
        let result = match tokio::time::timeout(timeout.duration(), editing).await {
            Ok(result) => self.explain_guard_error(result),
            Err(_) => {
                let cause = format!("the edits took over {timeout}");
                Err(Error::exhausted(cause, "read the file, and make fewer at a time"))
            }
        };
        call.finish(result, |reports| json!({ "edits": reports.len() })).await
    }

    async fn search(&self, query: &Query) -> Result<Matches> {
        let call = self.admit_file_call("files.search", &query.path, json!(query)).await?;
        let timeout = self.session.policy.call_timeout;
        let search = self.unchecked().search(query);
        let result = match tokio::time::timeout(timeout.duration(), search).await {
            Ok(result) => result,
            Err(_) => {
                let cause = format!("the search took over {timeout}");
                Err(Error::exhausted(cause, "search a smaller folder"))
            }
        };
        call.finish(result, |found| json!({ "matches": found.matches.len() })).await
    }

    async fn upload(&self, source: &Path, path: &str) -> Result<()> {
        let arguments = json!({ "source": source.to_string_lossy() });
        let call = self.admit_file_call("files.upload", path, arguments).await?;
        let result = self.unchecked().upload(source, path).await;
        call.finish(self.explain_guard_error(result), |()| json!({})).await
    }

    async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        self.download_guarded(path, destination).await?;
        Ok(())
    }

    async fn download_guarded(&self, path: &str, destination: &Path) -> Result<Vec<PathBuf>> {
        let arguments = json!({ "destination": destination.to_string_lossy() });
        let call = self.admit_file_call("files.download", path, arguments).await?;
        let result = self.unchecked().download_guarded(path, destination).await;
        call.finish(result, |left_out| summarise_download(left_out)).await
    }

    fn download_options(&self, path: &str) -> Result<PackOptions> {
        self.unchecked().download_options(path)
    }

    /// A server's download of a folder, whose destination is on its client.
    async fn pack(
        &self,
        path: &str,
        options: PackOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        let call = self.admit_file_call("files.download", path, json!({})).await?;
        let result = self.unchecked().pack(path, options, into).await;
        call.finish(result, |()| json!({})).await
    }

    /// A server's upload, whose source is on its client.
    async fn unpack(&self, path: &str, from: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        let call = self.admit_file_call("files.upload", path, json!({})).await?;
        let result = self.unchecked().unpack(path, from).await;
        call.finish(self.explain_guard_error(result), |()| json!({})).await
    }

    async fn while_still(
        &self,
        work: Pin<&mut (dyn Future<Output = ()> + Send + '_)>,
    ) -> Result<()> {
        self.unchecked().while_still(work).await
    }

    fn end_reason(&self) -> Option<Error> {
        self.unchecked().end_reason()
    }

    fn is_paused(&self) -> bool {
        self.unchecked().is_paused()
    }

    async fn close(&self) -> Result<()> {
        self.session.close("requested").await
    }
}

/// Describes a download for the log: the first paths that a guard left out, and how many there are.
fn summarise_download(left_out: &[PathBuf]) -> Value {
    const MAX_NAMED_PATHS: usize = 32;
    if left_out.is_empty() {
        return json!({});
    }
    let named: Vec<_> = left_out
        .iter()
        .take(MAX_NAMED_PATHS)
        .map(|path| escape_path(path.as_os_str().as_encoded_bytes()))
        .collect();
    tracing::warn!(?named, "a download left out guarded files");
    json!({ "left_out": named, "left_out_count": left_out.len() })
}
