//! Opaque references to Rust values, which the other language holds and passes back.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use cagekit::{DenialWatch, Pool, SandboxHandle, SnapshotStore};

use crate::{Failure, Result, dropped, runtime};

/// Marks the types that an [`Object`] may hold. Without it, storing or asking for a wrong type,
/// such as `Pool` for `Arc<Pool>`, would compile and then fail at run time.
///
/// This crate's own types implement the trait where they are defined.
pub(crate) trait ObjectValue: Any + Send + Sync {}

impl ObjectValue for SandboxHandle {}
impl ObjectValue for Arc<Pool> {}
impl ObjectValue for DenialWatch {}
impl ObjectValue for SnapshotStore {}

/// An opaque reference to a Rust value, such as a sandbox, a process, a pool, a task, or the reply
/// to a question. Clones share the value.
#[derive(Clone)]
pub struct Object {
    /// This is `None` only while the object is being dropped.
    value: Option<Arc<dyn Any + Send + Sync>>,
    /// The process that made the object.
    owner_pid: u32,
}

impl Object {
    pub(crate) fn new(value: impl ObjectValue) -> Self {
        Self { value: Some(Arc::new(value)), owner_pid: std::process::id() }
    }

    /// Whether this process got the object from its parent, by forking.
    pub(crate) fn is_inherited(&self) -> bool {
        self.owner_pid != std::process::id()
    }

    /// Returns the value, or `None` if it is not a `T`.
    ///
    /// An inherited object is refused, because the value's locks may be held by threads that do not
    /// exist in the forked process.
    pub(crate) fn get<T: ObjectValue>(&self) -> Result<Option<&T>> {
        if self.is_inherited() {
            return Err(Failure::Inherited);
        }
        Ok(self.peek())
    }

    /// Like [`get`](Self::get), but also works in a forked process. The caller may only read the
    /// parts of the value that never change.
    pub(crate) fn peek<T: ObjectValue>(&self) -> Option<&T> {
        self.value.as_deref()?.downcast_ref()
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The value still belongs to the parent, so its destructor must not run here.
            std::mem::forget(self.value.take());
            return;
        }

        let (Ok(runtime), Some(value)) = (runtime::get(), self.value.take()) else { return };
        // Dropping a sandbox writes its last audit record, which needs the runtime.
        let _runtime_guard = runtime.enter();
        if let Ok(shared) = value.downcast::<SandboxHandle>()
            && let Some(last) = Arc::into_inner(shared)
        {
            dropped::close_if_remote(runtime, &last);
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").finish_non_exhaustive()
    }
}
