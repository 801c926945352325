//! Decides whether a call may run. Every call that runs something in the sandbox, or touches its
//! files, passes through here.
//!
//! Admission has three steps, always in this order:
//!
//! 1. The policy judges the call, which gives a `verdict`.
//! 2. If the policy allows the call and the user gave an approver, the approver is asked.
//! 3. The decision goes to the audit log. If the log cannot be written, the call is refused.
//!
//! A call that passes gets an [`AdmittedCall`], with which it records its outcome.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cagekit_core::audit::Decision;
use cagekit_core::guard::CommandGuard;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Approver, Call, Command, Error, Program, Result};
use serde_json::{Value, json};

use super::audit::{AdmittedCall, AuditRecorder, PendingCall};
use super::timers::Activity;

/// Who makes a call, which decides how much of admission applies to it.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    /// The user's program, or a model through `call_tool`. All three steps apply.
    Program,
    /// A user's own tool, during the tool call whose record has this `seq`. The approver has
    /// approved that call as a whole, so it is not asked again.
    CustomTool { parent_seq: u64 },
    /// cagekit itself, carrying out a call that has been admitted. A built-in tool does only what
    /// its recorded arguments say, so its steps are validated, but neither approved nor recorded.
    BuiltIn,
}

/// The policy's rules, the approver and the audit log of one sandbox.
pub(crate) struct Admission {
    sandbox_id: String,
    command_guard: CommandGuard,
    approver: Option<Arc<dyn Approver>>,
    is_closed: AtomicBool,
    pub(crate) recorder: Arc<AuditRecorder>,
    pub(crate) activity: Arc<Activity>,
}

impl Admission {
    pub(crate) fn new(
        policy: &ResolvedPolicy,
        approver: Option<Arc<dyn Approver>>,
        recorder: Arc<AuditRecorder>,
    ) -> Result<Self> {
        Ok(Self {
            sandbox_id: policy.id.clone(),
            command_guard: CommandGuard::new(&policy.deny_commands)?,
            approver,
            is_closed: AtomicBool::new(false),
            recorder,
            activity: Activity::new(),
        })
    }

    /// Refuses every new call from now on.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire) || self.recorder.is_in_forked_process()
    }

    /// Gives the policy's verdict on a command, to pass to [`admit`](Self::admit).
    pub(crate) fn check_command(&self, caller: Caller, command: &Command) -> Result<()> {
        command.validate()?;
        match caller {
            // The command is cagekit's own, or was checked when the tool call was admitted.
            Caller::BuiltIn => Ok(()),
            _ => self.command_guard.check(&command.program),
        }
    }

    /// Takes a call through approval, and records the decision. `verdict` is the policy's.
    pub(crate) async fn admit(
        &self,
        caller: Caller,
        name: &str,
        arguments: &Value,
        mut verdict: Result<()>,
    ) -> Result<AdmittedCall> {
        let (approver, parent_seq) = match caller {
            Caller::Program => (self.approver.as_deref(), None),
            Caller::CustomTool { parent_seq } => (None, Some(parent_seq)),
            Caller::BuiltIn => return verdict.map(|()| AdmittedCall::unrecorded(&self.recorder)),
        };
        if self.is_closed() {
            return Err(Error::SandboxClosed);
        }
        let busy = self.activity.keep_busy();

        let mut pending = PendingCall::new(&self.recorder, name, arguments, parent_seq);
        if let Some(program) = program_in(arguments) {
            let concerns = self.command_guard.concerns(&program);
            if !concerns.is_empty() {
                pending.annotate("concerns", json!(concerns));
            }
        }

        if verdict.is_ok()
            && let Some(approver) = approver
        {
            let call = Call::new(&self.sandbox_id, name, arguments.clone());
            verdict = ask_approver(approver, &call).await;
        }

        let mut admitted = pending.decide(verdict).await?;
        admitted.busy = Some(busy);
        Ok(admitted)
    }

    /// Admits a call of the program's on which the policy has no rule, awaits `work`, and records
    /// the outcome. `work` must do nothing until it is awaited.
    pub(crate) async fn admit_and_run<T>(
        &self,
        name: &str,
        arguments: Value,
        work: impl Future<Output = Result<T>>,
        summarise: fn(&T) -> Value,
    ) -> Result<T> {
        let call = self.admit(Caller::Program, name, &arguments, Ok(())).await?;
        call.finish(work.await, summarise).await
    }
}

/// Finds the shell script or the argument vector among a call's arguments.
fn program_in(arguments: &Value) -> Option<Program> {
    let field = if arguments["language"] == "bash" { "code" } else { "command" };
    match &arguments[field] {
        Value::Array(items) => {
            let argv: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
            Some(argv.into())
        }
        script => script.as_str().map(Program::bash),
    }
}

/// Asks the approver. An error, a timeout and any answer but `Allowed` all deny the call.
async fn ask_approver(approver: &dyn Approver, call: &Call) -> Result<()> {
    let cause = match tokio::time::timeout(approver.timeout(), approver.approve(call)).await {
        Ok(Ok(Decision::Allowed)) => return Ok(()),
        Ok(Ok(Decision::Denied { reason })) => format!("the approver denied the call ({reason})"),
        Ok(Ok(_)) => "the approver gave no decision".to_owned(),
        Ok(Err(error)) => format!("the approver failed ({error})"),
        Err(_) => format!("the approver did not answer in {:?}", approver.timeout()),
    };
    Err(Error::policy_denied(cause, "do not repeat it: take another approach, or ask the user"))
}
