//! cagekit's calls by name, with plain values, for the bindings to other languages.
//!
//! The Python and Node packages share this crate, so each argument is checked in one place. A
//! binding only converts values and waits.
//!
//! A binding converts its arguments to [`Input`] and passes them to [`begin`], with the name of a
//! call. That starts a [`Task`] on cagekit's own threads. The binding then reads the task's
//! [`Event`]s until one holds the result, which is [`Data`] or a [`Failure`]. A call that never
//! waits goes through [`query`] instead. Sandboxes, processes and pools cross the boundary as
//! opaque [`Object`]s.
//!
//! No thread of cagekit's ever runs the other language's code. When a call needs a callback, its
//! task sends an [`Event::Question`] to whoever waits for it, and that caller runs the callback and
//! sends back the answer. So there is no interpreter lock to take, and nothing to go wrong when the
//! other language forks or shuts down.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use cagekit_bridge::{Event, Input, Spelling, begin};
//!
//! # fn main() -> cagekit_bridge::Result<()> {
//! let options = Input::Map(vec![("memory".to_owned(), Input::Text("512MiB".to_owned()))]);
//! let starting = begin("start", None, Input::Nothing, options, Spelling::Snake)?;
//! let sandbox = loop {
//!     if let Some(Event::Done(result)) = starting.task()?.wait(Duration::from_millis(50)) {
//!         break result?;
//!     }
//! };
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod arguments;
mod callbacks;
mod calls;
mod data;
mod dropped;
mod early_start;
mod failure;
mod input;
mod object;
mod options;
mod process;
mod runtime;
mod server_store;
mod snapshot;
mod spelling;
mod task;

pub use cagekit_core::host::installation::declare as declare_installation;
pub use calls::{begin, query};
pub use data::Data;
pub use failure::{Failure, Result};
pub use input::{Input, MAX_DEPTH};
pub use object::Object;
pub use spelling::Spelling;
pub use task::{Event, Task};
