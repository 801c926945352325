//! Reads a [`Policy`](super::Policy) from text, from a JSON value or from a file.
//!
//! Reading takes two steps. `document` parses TOML, YAML or JSON into one kind of tree, which knows
//! the line of each value. `from_node` then converts the tree's nodes into typed values, so every
//! format gets the same rules and the same error messages.
//!
//! `text` and `file` are the entry points, and `check` lists every error in a file. Checking a
//! value against this machine is the job of `resolve`.

mod check;
pub(super) mod document;
mod file;
pub(super) mod from_node;
mod text;

pub use file::PolicyFile;
