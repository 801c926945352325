//! The object that a call is made on.

use cagekit::{Files, Program, Run, SandboxHandle, Spawn, ToolContext};

use crate::callbacks::ToolCallContext;
use crate::object::ObjectValue;
use crate::{Failure, Object, Result};

/// The object that a call is made on, if it has one. Each call asks for the type that it needs, so
/// a tool's context cannot be used for a call that only a whole sandbox has.
#[derive(Clone, Copy)]
pub(super) struct Target<'a>(Option<&'a Object>);

impl<'a> Target<'a> {
    pub(super) fn new(object: Option<&'a Object>) -> Self {
        Self(object)
    }

    /// Whether this process got the object from its parent, by forking.
    pub(super) fn is_inherited(self) -> bool {
        self.0.is_some_and(Object::is_inherited)
    }

    /// Returns the object's value. It fails if that is not a `T`, or if the object is inherited.
    pub(super) fn get<T: ObjectValue>(self) -> Result<&'a T> {
        self.0.ok_or_else(wrong_target)?.get()?.ok_or_else(wrong_target)
    }

    /// Like [`get`](Self::get), but also works in a forked process. The caller may only read the
    /// parts of the value that never change.
    pub(super) fn peek<T: ObjectValue>(self) -> Result<&'a T> {
        self.0.and_then(Object::peek).ok_or_else(wrong_target)
    }

    pub(super) fn object(self) -> Option<&'a Object> {
        self.0
    }

    pub(super) fn sandbox(self) -> Result<SandboxHandle> {
        self.get().cloned()
    }

    pub(super) fn tool_call_context(self) -> Option<&'a ToolCallContext> {
        self.0?.peek()
    }

    pub(super) fn sandbox_or_context(self) -> Result<SandboxOrContext> {
        if self.is_inherited() {
            return Err(Failure::Inherited);
        }
        match self.tool_call_context() {
            Some(tool_call) => Ok(SandboxOrContext::Context(tool_call.context.clone())),
            None => Ok(SandboxOrContext::Sandbox(self.sandbox()?)),
        }
    }
}

fn wrong_target() -> Failure {
    Failure::Type("the call was made on the wrong kind of handle; reinstall cagekit".to_owned())
}

/// A sandbox, or a custom tool's view of one. Both have commands and files.
pub(super) enum SandboxOrContext {
    Sandbox(SandboxHandle),
    Context(ToolContext),
}

impl SandboxOrContext {
    pub(super) fn run<'a>(&self, program: Program) -> Run<'a> {
        match self {
            Self::Sandbox(sandbox) => sandbox.run(program),
            Self::Context(context) => context.run(program),
        }
    }

    pub(super) fn spawn(&self, program: Program) -> Spawn {
        match self {
            Self::Sandbox(sandbox) => sandbox.spawn(program),
            Self::Context(context) => context.spawn(program),
        }
    }

    pub(super) fn files(&self) -> Files<'_> {
        match self {
            Self::Sandbox(sandbox) => sandbox.files(),
            Self::Context(context) => context.files(),
        }
    }
}
