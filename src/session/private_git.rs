//! Makes a sandbox's private copies of git's files, and writes the configs back when it closes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::policy::{PrivateGitConfig, PrivateGitFiles, ResolvedPolicy, WriteBack};
use cagekit_core::sync::lock;
use cagekit_core::{Error, Files, Result, Sandbox};
use serde_json::{Value, json};

use super::audit::{AuditRecorder, PendingCall};

/// The name of a write-back in the audit log.
const CALL_NAME: &str = "git_config.write_back";
/// How long a close waits for the copies. Hostile code can stall the guest.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The maximum number of settings in each list of an audit record.
const MAX_RECORDED_SETTINGS: usize = 32;

/// The private copies of one sandbox.
#[derive(Default)]
pub(crate) struct PrivateGit {
    configs: Vec<PrivateGitConfig>,
    /// The reports that no caller has taken yet.
    write_backs: Mutex<Vec<WriteBack>>,
}

/// A config whose copy has changed, with the copy's content or the reason why it cannot be read.
pub(super) struct ChangedCopy {
    config: PrivateGitConfig,
    content: std::result::Result<Vec<u8>, String>,
}

impl PrivateGit {
    /// Makes the copies in a sandbox that has run nothing yet.
    pub(crate) async fn install(
        sandbox: &dyn Sandbox,
        policy: &ResolvedPolicy,
        wanted: PrivateGitFiles,
    ) -> Result<Self> {
        let files = Files::new(sandbox);
        if !has_private_mounts(files, policy).await? {
            return Ok(Self::default());
        }
        for config in &wanted.configs {
            files.write(&config.copy_path, &config.content).await?;
        }
        for (source, copy_path) in &wanted.hook_folders {
            files.upload(source, copy_path).await?;
        }
        Ok(Self { configs: wanted.configs, write_backs: Mutex::default() })
    }

    /// Reads the copies, which end with the sandbox, and returns those that have changed.
    pub(super) async fn changed_copies(&self, sandbox: &dyn Sandbox) -> Vec<ChangedCopy> {
        let mut changed = Vec::new();
        if self.configs.is_empty() {
            return changed;
        }
        let deadline = tokio::time::Instant::now() + READ_TIMEOUT;
        for config in &self.configs {
            let max_bytes = PrivateGitConfig::MAX_BYTES + 1;
            let reading = Files::new(sandbox).read_range(&config.copy_path, 0, max_bytes);
            let content = match tokio::time::timeout_at(deadline, reading).await {
                Ok(Ok(content)) if content == config.content => continue,
                Ok(Ok(content)) => Ok(content),
                Ok(Err(error)) => Err(format!("the sandbox's copy cannot be read ({error})")),
                Err(_) => Err("the sandbox did not send its copy in time".to_owned()),
            };
            changed.push(ChangedCopy { config: config.clone(), content });
        }
        changed
    }

    /// Brings the harmless changes to the host. Call this after the sandbox's processes have ended.
    pub(super) async fn write_back(&self, copies: Vec<ChangedCopy>, recorder: &Arc<AuditRecorder>) {
        for ChangedCopy { config, content } in copies {
            let write_back = match content {
                Ok(content) => write_back_and_record(config, content, recorder).await,
                Err(reason) => config.failed(reason),
            };
            for note in write_back.notes() {
                tracing::warn!("{note}");
            }
            lock(&self.write_backs).push(write_back);
        }
    }

    /// Takes the report on each changed config. There is none until the sandbox has closed.
    pub(crate) fn take_write_backs(&self) -> Vec<WriteBack> {
        std::mem::take(&mut *lock(&self.write_backs))
    }
}

/// Whether the backend has applied the policy's private mounts. Only then do their nodes exist.
async fn has_private_mounts(files: Files<'_>, policy: &ResolvedPolicy) -> Result<bool> {
    let Some(mount) = policy.private_mounts.first() else { return Ok(false) };
    match files.lstat(&mount.node_path()).await {
        Ok(_) => Ok(true),
        Err(Error::File(_) | Error::InvalidArgument { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}

/// As with any call, nothing is done unless the audit log has taken its record.
async fn write_back_and_record(
    config: PrivateGitConfig,
    copy: Vec<u8>,
    recorder: &Arc<AuditRecorder>,
) -> WriteBack {
    let arguments = json!({ "path": config.real.to_string_lossy() });
    let call = match PendingCall::new(recorder, CALL_NAME, &arguments, None).decide(Ok(())).await {
        Ok(call) => call,
        Err(error) => return config.failed(error.to_string()),
    };

    let in_task = config.clone();
    let task = tokio::task::spawn_blocking(move || in_task.write_back(&copy));
    let write_back = task.await.unwrap_or_else(|error| config.failed(error.to_string()));

    let _ = call.finish(Ok(&write_back), |write_back| summarise(write_back)).await;
    write_back
}

fn summarise(write_back: &WriteBack) -> Value {
    let first_of = |names: &[String]| json!(names[..names.len().min(MAX_RECORDED_SETTINGS)]);
    let left_out = [write_back.refused.as_slice(), &write_back.conflicting].concat();
    json!({
        "applied": first_of(&write_back.applied),
        "applied_count": write_back.applied.len(),
        "left_out": first_of(&left_out),
        "left_out_count": left_out.len(),
        "failure": write_back.failure,
    })
}
