//! cagekit's calls by name, with plain values, for the bindings to other languages.
//!
//! A binding turns its values into [`Input`], [`begin`]s a [`Task`], and turns the task's
//! [`Event`]s back. No thread of ours ever runs the other language's code: a callback is a question
//! that the task puts to whoever waits for it. So there is no interpreter lock to take, and nothing
//! to go wrong when that language forks or shuts down.

#![forbid(unsafe_code)]

mod arguments;
mod callbacks;
mod calls;
mod data;
mod failure;
mod input;
mod object;
mod options;
mod runtime;
mod task;

pub use cagekit_core::host::installation::declare as declare_installation;
pub use calls::{begin, query};
pub use data::Data;
pub use failure::{Failure, Result};
pub use input::{Input, MAX_DEPTH, Spelling};
pub use object::Object;
pub use task::{Event, Task};
