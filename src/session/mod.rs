//! A sandbox with its policy: every call passes the rules, the approver and the audit log here.

pub(crate) mod admission;
pub(crate) mod audit;
mod cancel_safe;
pub(crate) mod timers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use cagekit_core::audit::{Decision, Event};
use cagekit_core::guard::CommandGuard;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::tools::ToolContext;
use cagekit_core::{Approver, Call, Command, Error, Program, Result, Sandbox};
use cagekit_egress::Gateway;
use cagekit_snapshot::Workspace;
use serde_json::Value;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, watch};

use crate::code::Interpreters;
use crate::lock;
use crate::processes::forward::Forwards;
use crate::processes::jobs::Jobs;
use crate::session::admission::{Caller, Gate};
use crate::session::audit::{Request, Ticket, Trail};
use crate::session::cancel_safe::finish;
use crate::session::timers::{Activity, Clocks};
use crate::start::Parts;

pub(crate) struct Session {
    /// Calls on this pass no check. Make them only while holding a [`Ticket`].
    pub(crate) unchecked: Arc<dyn Sandbox>,
    pub(crate) policy: Arc<ResolvedPolicy>,
    pub(crate) parts: Parts,
    pub(crate) trail: Arc<Trail>,
    pub(crate) guard: CommandGuard,
    pub(crate) gateway: Arc<Gateway>,
    /// The variable that leads git to its settings for hidden files, if there are any.
    pub(crate) git_variable: Option<(String, String)>,
    pub(crate) interpreters: Arc<Interpreters>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) workspace: Workspace,
    pub(crate) forwards: Forwards,
    pub(crate) activity: Arc<Activity>,
    /// An edit reads and then writes, so two at once would lose one.
    pub(crate) editing: tokio::sync::Mutex<()>,
    pub(crate) ending: Ending,
}

#[derive(Default)]
pub(crate) struct Ending {
    has_begun: AtomicBool,
    result: OnceCell<Result<()>>,
    /// Each spawned process holds a receiver until its outcome is on record.
    pub(crate) unrecorded_exits: watch::Sender<()>,
    /// Its clocks, and its place in a pool.
    pub(crate) held: Mutex<Option<(Clocks, Option<OwnedSemaphorePermit>)>>,
}

impl Session {
    /// The policy's verdict on a command.
    pub(crate) fn screen(&self, command: &Command) -> Result<()> {
        command.validate()?;
        self.guard.check(&command.program)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.ending.has_begun.load(Ordering::Acquire) || self.trail.is_forked()
    }

    /// Takes a call with the policy's verdict on it through approval, and records the decision.
    ///
    /// A call with a `parent` is part of a tool call that has been approved already.
    pub(crate) async fn admit(
        &self,
        tool: &str,
        arguments: &Value,
        parent: Option<u64>,
        mut verdict: Result<()>,
    ) -> Result<Ticket> {
        if self.is_closed() {
            return Err(Error::SandboxClosed);
        }
        let busy = self.activity.begin();
        let mut request = Request::new(&self.trail, tool, arguments, parent);
        let concerns = command_in(arguments).map(|program| self.guard.concerns(&program));
        if let Some(concerns) = concerns.filter(|concerns| !concerns.is_empty()) {
            request.annotate("concerns", serde_json::json!(concerns));
        }
        if let (Ok(()), Some(approver), None) = (&verdict, &self.parts.approver, parent) {
            verdict = ask(&**approver, &Call::new(&self.policy.id, tool, arguments.clone())).await;
        }
        let mut ticket = request.decide(verdict).await?;
        ticket.busy = Some(busy);
        Ok(ticket)
    }

    /// Admits a call of the program's that no rule bears on, makes it, and records its outcome.
    pub(crate) async fn call<T>(
        &self,
        name: &str,
        arguments: Value,
        work: impl Future<Output = Result<T>>,
        summary: fn(&T) -> Value,
    ) -> Result<T> {
        self.admit(name, &arguments, None, Ok(())).await?.close(work.await, summary).await
    }

    /// The sandbox, for the work of a call that has been admitted.
    pub(crate) fn own_context(self: &Arc<Self>) -> ToolContext {
        let gate = Gate { session: Arc::clone(self), caller: Caller::BuiltInTool };
        ToolContext::new(Arc::new(gate), Arc::clone(&self.policy))
    }

    pub(crate) async fn close(self: &Arc<Self>, reason: &'static str) -> Result<()> {
        if self.trail.is_forked() {
            return Ok(());
        }
        self.ending.has_begun.store(true, Ordering::Release);
        let this = Arc::clone(self);
        finish(async move { this.ending.result.get_or_init(|| this.end(reason)).await.clone() })
            .await
    }

    async fn end(&self, reason: &str) -> Result<()> {
        self.gateway.stop();
        let closed = self.unchecked.close().await;
        self.forwards.close().await;
        self.gateway.stopped().await;
        self.ending.unrecorded_exits.closed().await;
        let recorded = self.trail.record(Event::closed(reason.to_owned())).await;
        lock(&self.ending.held).take();
        closed.and(recorded.map(drop))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.trail.is_forked() {
            // They belong to the parent. Even closing their descriptors here could disturb it.
            std::mem::forget((Arc::clone(&self.unchecked), Arc::clone(&self.trail)));
            std::mem::forget((
                std::mem::take(&mut self.forwards),
                std::mem::take(&mut self.ending),
            ));
        } else if !self.ending.result.initialized() {
            self.gateway.stop();
            self.trail.note_now(Event::closed("dropped".to_owned()));
        }
    }
}

/// The shell code or the argument vector among a call's arguments.
fn command_in(arguments: &Value) -> Option<Program> {
    match &arguments[if arguments["language"] == "bash" { "code" } else { "command" }] {
        Value::Array(argv) => Some(Vec::from_iter(argv.iter().filter_map(Value::as_str)).into()),
        script => script.as_str().map(Program::bash),
    }
}

/// Anything but a clear yes in time is a no.
async fn ask(approver: &dyn Approver, call: &Call) -> Result<()> {
    let cause = match tokio::time::timeout(approver.timeout(), approver.approve(call)).await {
        Ok(Ok(Decision::Allowed)) => return Ok(()),
        Ok(Ok(Decision::Denied { reason })) => format!("the approver denied the call ({reason})"),
        Ok(Ok(_)) => "the approver gave no decision".to_owned(),
        Ok(Err(error)) => format!("the approver failed ({error})"),
        Err(_) => format!("the approver did not answer in {:?}", approver.timeout()),
    };
    Err(Error::policy_denied(cause, "do not repeat it: take another approach, or ask the user"))
}
