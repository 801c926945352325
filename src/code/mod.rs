//! Runs cells of code in interpreters that keep their state, and installs packages for them.
//!
//! Each language has one interpreter process inside the sandbox, started at its first cell. The
//! process runs a small driver (`driver.py`, `driver.js` or `driver.bash`), which reads a cell,
//! evaluates it, and reports the result. Nothing but the language's own interpreter is needed inside.
//!
//! - `call`: the public [`RunCode`] builder, which has the cell admitted.
//! - `interpreter`: starts the drivers, sends them cells, and enforces timeouts.
//! - `frames`: the protocol in which a driver answers.
//! - `reply`: turns a driver's frames into a [`CodeOutput`].
//! - `install`: the commands for pip and npm.

mod call;
mod frames;
mod install;
mod interpreter;
mod language;
mod output;
mod reply;
mod variant;

pub use call::RunCode;
pub use install::Manager;
pub(crate) use interpreter::{Cell, Interpreters};
pub use language::Language;
pub use output::{CodeError, CodeOutput};
