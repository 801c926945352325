//! Turns a sandbox's options into a [`Builder`].
//!
//! This file reads the options that no policy file can hold, such as callbacks. `policy` reads the
//! policy's keys, with the help of `generated`, which `scripts/generate` writes from the schema.
//! `connect` reads the options of a sandbox on a server.

mod connect;
mod generated;
mod policy;

use cagekit::{Builder, Policy};

pub(crate) use self::connect::{take_connect, take_server};
use self::policy::take_policy;
use crate::arguments::Arguments;
use crate::callbacks::{self, CallbackApprover, CustomTool};
use crate::snapshot::SnapshotRef;
use crate::task::Caller;
use crate::{Failure, Input, Result};

/// A sandbox's options, with their types checked.
pub(crate) struct Options {
    policy: Policy,
    policy_file: Option<String>,
    snapshot: Option<SnapshotRef>,
    tools: Vec<CustomTool>,
    has_approver: bool,
    has_audit_callback: bool,
    has_progress_callback: bool,
}

impl Options {
    /// Removes every option from `arguments`.
    pub(crate) fn take(arguments: &mut Arguments) -> Result<Self> {
        let spelling = arguments.spelling;
        let audit: Input = arguments.required("audit")?;
        let has_audit_callback = matches!(audit, Input::Function);
        let audit_path = match audit {
            Input::Function | Input::Nothing => None,
            Input::Text(path) => Some(path.into()),
            other => {
                return Err(Failure::wrong_type("audit", "a path or a function", other.kind()));
            }
        };
        let mut policy = take_policy(arguments)?;
        policy.audit = audit_path;

        let tools = arguments.optional::<Vec<Input>>("custom_tools")?.unwrap_or_default();
        let read_tool = |tool| CustomTool::new(tool, &spelling.of("custom_tools"), spelling);
        Ok(Self {
            policy,
            policy_file: arguments.optional("policy_file")?,
            snapshot: arguments.optional("snapshot")?,
            tools: tools.into_iter().map(read_tool).collect::<Result<_>>()?,
            has_approver: arguments.has_function("approve")?,
            has_audit_callback,
            has_progress_callback: arguments.has_function("on_progress")?,
        })
    }

    /// Reads the policy file and the snapshot, and connects the callbacks to the running task.
    pub(crate) async fn into_builder(self) -> Result<Builder> {
        let policy = match self.policy_file {
            Some(path) => self.policy.over(&Policy::from_file(path)?),
            None => self.policy,
        };
        let snapshot_store = policy.snapshot_store.clone();

        let mut builder = Builder::from(policy);
        for tool in self.tools {
            builder = builder.custom_tool(tool);
        }
        if let Some(snapshot) = self.snapshot {
            builder = builder.snapshot(&snapshot.load(snapshot_store).await?);
        }
        if self.has_approver {
            builder = builder.approver(CallbackApprover);
        }
        if self.has_audit_callback {
            builder = builder.audit_sink(callbacks::audit_sink().await?);
        }
        if self.has_progress_callback
            && let Ok(caller) = Caller::current()
        {
            let notify = caller.notifier("on_progress");
            builder = builder.on_progress(move |progress| notify(progress.clone().into()));
        }
        Ok(builder)
    }
}
