//! What stands between a caller and a backend's sandbox, from the start until the close.
//!
//! A backend's [`Sandbox`](cagekit_core::Sandbox) runs whatever it is asked. The [`Session`] owns
//! it, and callers get a [`CheckedSandbox`] instead, which has each call admitted first.
//!
//! Each file uses only those below it in this list:
//!
//! - `checked_sandbox`: the `Sandbox` that programs and tools call.
//! - `lifecycle`: the [`Session`], and how it closes.
//! - `private_git`: the private copies of git's files, which are written back at the close.
//! - `admission`: the policy, the approver and the audit log, applied to one call.
//! - `audit`: the records of calls and connections.
//! - `timers` and `cancel_safe`.

mod admission;
mod audit;
mod cancel_safe;
mod checked_sandbox;
mod lifecycle;
mod private_git;
mod timers;

pub(crate) use admission::{Admission, Caller};
pub(crate) use audit::{AuditRecorder, ConnectionRecorder};
pub(crate) use checked_sandbox::CheckedSandbox;
pub(crate) use lifecycle::{SandboxGit, Session};
pub(crate) use private_git::PrivateGit;
pub use timers::Busy;
