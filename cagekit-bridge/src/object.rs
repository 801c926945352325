//! What the other language holds and cannot look into.

use std::fmt;
use std::sync::{Arc, Mutex};

use cagekit::{Pool, SandboxHandle, ToolContext};
use cagekit_core::sync::lock;
use tokio::sync::{oneshot, watch};

use crate::calls::Running;
use crate::{Failure, Input, Result, Task, runtime};

/// A callback's value, or the text of what it raised.
pub(crate) type Answer = std::result::Result<Input, String>;

pub(crate) enum Held {
    Sandbox(SandboxHandle),
    /// With whether its tool has returned. If the sender goes first, the call was cancelled.
    Context(ToolContext, watch::Receiver<bool>),
    Process(Running),
    Pool(Arc<Pool>),
    Task(Task),
    Reply(Mutex<Option<oneshot::Sender<Answer>>>),
}

/// A sandbox, a process, a pool, a task, or the way to answer a question. Clones share it.
#[derive(Clone)]
pub struct Object {
    /// It is taken only when this is dropped.
    held: Option<Arc<Held>>,
    process: u32,
}

impl Object {
    pub(crate) fn new(held: Held) -> Self {
        Self { held: Some(Arc::new(held)), process: std::process::id() }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// In a forked process, its locks may be held by threads that are not there.
    pub(crate) fn held(&self) -> Result<&Held> {
        self.peek().filter(|_| !self.is_inherited()).ok_or(Failure::Inherited)
    }

    /// For reading what never changes, which a forked process may do too.
    pub(crate) fn peek(&self) -> Option<&Held> {
        self.held.as_deref()
    }

    /// The task that it is.
    pub fn task(&self) -> Result<&Task> {
        match self.held()? {
            Held::Task(task) => Ok(task),
            _ => Err(Failure::wrong_type("task", "a task", "another handle")),
        }
    }

    /// Answers the question that it came with: a callback's value, or the text of its error.
    pub fn answer(&self, answer: Answer) {
        if let Ok(Held::Reply(reply)) = self.held()
            && let Some(reply) = lock(reply).take()
        {
            let _ = reply.send(answer);
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.held.take());
        } else {
            // A sandbox that is dropped needs the runtime for its last audit record.
            let _entered = runtime::get().map(tokio::runtime::Runtime::enter);
            self.held = None;
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").finish_non_exhaustive()
    }
}
