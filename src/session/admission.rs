//! The `Sandbox` that programs and their tools call: each method is admitted before it is made.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::{
    Command, Edit, Enforcement, Error, FileInfo, Listing, Matches, Output, Process, Program, Query,
    ReadOptions, Result, RunRequest, Sandbox, WriteOptions, check_path,
};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::session::Session;
use crate::session::audit::Ticket;

pub(crate) struct Gate {
    pub(crate) session: Arc<Session>,
    pub(crate) caller: Caller,
}

/// On whose behalf the calls are made.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    Program,
    /// A tool of the user's own, with the `seq` of its call, which has been approved.
    CustomTool(u64),
    /// It does just what its arguments say, and those are on record already.
    BuiltInTool,
}

impl Gate {
    async fn admit_command(
        &self,
        name: &str,
        command: &Command,
        mut more: Value,
    ) -> Result<Ticket> {
        more["command"] = match &command.program {
            Program::Shell(script) | Program::Bash(script) => json!(script),
            Program::Argv(argv) => json!(argv),
            other => json!(format!("{other:?}")),
        };
        if let Some(cwd) = &command.cwd {
            more["cwd"] = json!(cwd);
        }
        if !command.env.is_empty() {
            // The values are often credentials.
            more["env"] = command.env.keys().cloned().collect();
        }
        // A built-in tool's command has been screened as its call was admitted, or is its own.
        let verdict = match self.caller {
            Caller::BuiltInTool => command.validate(),
            _ => self.session.screen(command),
        };
        self.admit(name, &more, verdict).await
    }

    async fn admit_file(&self, name: &str, path: &str, mut more: Value) -> Result<Ticket> {
        more["path"] = json!(path);
        self.admit(name, &more, check_path(path)).await
    }

    async fn admit(&self, name: &str, arguments: &Value, verdict: Result<()>) -> Result<Ticket> {
        match self.caller {
            Caller::Program => self.session.admit(name, arguments, None, verdict).await,
            Caller::CustomTool(seq) => {
                self.session.admit(name, arguments, Some(seq), verdict).await
            }
            Caller::BuiltInTool => verdict.map(|()| Ticket::unrecorded(&self.session.trail)),
        }
    }

    /// The call's own variables win over cagekit's.
    fn add_own_variables(&self, command: &mut Command) {
        if let Some((name, value)) = &self.session.git_variable {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        for (name, value) in self.session.gateway.env() {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    /// Has the error of a write say which guard refused it, if one did.
    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.session.policy.explain_file_error(error))
    }

    fn inner(&self) -> &dyn Sandbox {
        &*self.session.unchecked
    }
}

/// A download's outcome names the first paths that a guard left out, and counts them all.
fn summary_of_download(left_out: &[PathBuf]) -> Value {
    const MAX_NAMED: usize = 32;
    if left_out.is_empty() {
        return json!({});
    }
    let spell = |path: &PathBuf| cagekit_core::spell_path(path.as_os_str().as_encoded_bytes());
    let named = Vec::from_iter(left_out.iter().take(MAX_NAMED).map(spell));
    tracing::warn!(?named, "a download left out guarded files");
    json!({ "left_out": named, "left_out_count": left_out.len() })
}

#[async_trait]
impl Sandbox for Gate {
    fn workdir(&self) -> &str {
        self.inner().workdir()
    }

    fn enforcement(&self) -> &Enforcement {
        self.inner().enforcement()
    }

    async fn run(&self, mut request: RunRequest<'_>) -> Result<Output> {
        request.timeout.get_or_insert(self.session.policy.call_timeout.duration());
        request.max_output.get_or_insert(self.session.policy.max_output.bytes());
        let more = match request.stdin.len() {
            0 => json!({}),
            bytes => json!({ "stdin_bytes": bytes }),
        };
        let ticket = self.admit_command("run", &request.command, more).await?;
        self.add_own_variables(&mut request.command);
        let denials = self.session.gateway.watch();
        let mut output = self.inner().run(request).await;
        output.iter_mut().for_each(|output| output.denials = denials.take());
        ticket.close(output, Output::summary).await
    }

    async fn spawn(&self, mut command: Command) -> Result<Process> {
        let more = command.terminal.map_or(json!({}), |_| json!({ "pty": true }));
        let mut ticket = self.admit_command("spawn", &command, more).await?;
        self.add_own_variables(&mut command);
        let unrecorded = self.session.ending.unrecorded_exits.subscribe();
        let process = match self.inner().spawn(command).await {
            Ok(process) => process,
            failed => return ticket.close(failed, |_| Value::Null).await,
        };
        // A process that runs on its own does not keep the sandbox from being idle.
        ticket.busy = None;
        let control = process.control();
        tokio::spawn(async move {
            let _ = ticket.close(control.wait().await, |exit| json!(exit)).await;
            drop(unrecorded);
        });
        Ok(process)
    }

    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        let ticket = self.admit_file("files.read", path, json!(options)).await?;
        ticket
            .close(self.inner().read_file(path, options, into).await, |n| json!({ "bytes": n }))
            .await
    }

    async fn write_file(
        &self,
        path: &str,
        options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64> {
        let ticket = self.admit_file("files.write", path, json!(options)).await?;
        let written = self.explained(self.inner().write_file(path, options, from).await);
        ticket.close(written, |n| json!({ "bytes": n })).await
    }

    async fn list(&self, path: &str, recursive: bool) -> Result<Listing> {
        let ticket = self.admit_file("files.list", path, json!({ "recursive": recursive })).await?;
        let listed = self.inner().list(path, recursive).await;
        ticket.close(listed, |listing| json!({ "entries": listing.len() })).await
    }

    async fn stat(&self, path: &str, follow_links: bool) -> Result<FileInfo> {
        let ticket = self.admit_file("files.stat", path, json!({})).await?;
        let found = self.inner().stat(path, follow_links).await;
        ticket.close(found, |info| json!({ "kind": info.kind, "size": info.size })).await
    }

    async fn remove(&self, path: &str, recursive: bool) -> Result<()> {
        let ticket =
            self.admit_file("files.remove", path, json!({ "recursive": recursive })).await?;
        ticket
            .close(self.explained(self.inner().remove(path, recursive).await), |()| json!({}))
            .await
    }

    async fn edit(&self, path: &str, edit: Edit<'_>) -> Result<usize> {
        let ticket = self.admit_file("files.edit", path, json!(edit)).await?;
        let _alone = self.session.editing.lock().await;
        let edited = self.explained(self.inner().edit(path, edit).await);
        ticket.close(edited, |n| json!({ "replacements": n })).await
    }

    async fn search(&self, query: &Query) -> Result<Matches> {
        let ticket = self.admit_file("files.search", &query.path, json!(query)).await?;
        let most = self.session.policy.call_timeout;
        let late =
            || Error::exhausted(format!("the search took over {most}"), "search a smaller folder");
        let found = tokio::time::timeout(most.duration(), self.inner().search(query)).await;
        let found = found.unwrap_or_else(|_| Err(late()));
        ticket.close(found, |found| json!({ "matches": found.matches.len() })).await
    }

    async fn upload(&self, source: &Path, path: &str) -> Result<()> {
        let ticket = self
            .admit_file("files.upload", path, json!({ "source": source.to_string_lossy() }))
            .await?;
        ticket.close(self.explained(self.inner().upload(source, path).await), |()| json!({})).await
    }

    async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        self.download_guarded(path, destination).await.map(drop)
    }

    async fn download_guarded(&self, path: &str, destination: &Path) -> Result<Vec<PathBuf>> {
        let more = json!({ "destination": destination.to_string_lossy() });
        let ticket = self.admit_file("files.download", path, more).await?;
        let left_out = self.inner().download_guarded(path, destination).await;
        ticket.close(left_out, |paths| summary_of_download(paths)).await
    }

    async fn close(&self) -> Result<()> {
        self.session.close("requested").await
    }
}
