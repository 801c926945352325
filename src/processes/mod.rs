//! Long-running processes: background jobs, and the ports through which the host reaches them.
//!
//! `jobs` keeps each background process's output until it is read. A program reaches the jobs
//! through [`Processes`], and a model through the `process_*` tools. `forward` relays connections
//! from the host's loopback to a server inside.

mod calls;
mod forward;
mod jobs;

pub use calls::Processes;
pub(crate) use forward::{ForwardedPorts, loopback_for};
pub use jobs::{Job, JobOutput};
pub(crate) use jobs::{JobKind, Jobs};
