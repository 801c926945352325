//! Runs cells of code in interpreters that keep their state, and installs packages for them.
//!
//! Each context has one interpreter process for each language, started at its first cell. The
//! process runs a small driver (`python/driver.py`, `driver.js` or `driver.bash`), which reads a cell,
//! evaluates it, and reports the result. Nothing but the language's own interpreter is needed inside.
//!
//! - `call`: the public [`RunCode`] builder, which makes a `cell`.
//! - `contexts`: keeps the interpreters by name and language. `variables` gives one cell its own.
//! - `interpreter`: starts a driver as `drivers` says, sends it cells, and enforces timeouts.
//! - `frames`: the protocol in which a driver answers.
//! - `reply`: turns a driver's frames into a [`CodeOutput`].
//! - `install`: the commands for pip and npm.

mod call;
mod cell;
mod contexts;
mod drivers;
mod frames;
mod install;
mod interpreter;
mod language;
mod output;
mod reply;
mod variables;
mod variant;

pub use call::RunCode;
pub(crate) use cell::Cell;
pub use cell::{CellEvent, Surroundings};
pub(crate) use contexts::Interpreters;
pub use install::Manager;
pub use language::Language;
pub use output::{CodeError, CodeOutput, MimeData, RichResult};
