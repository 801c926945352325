//! A cell of code that is ready to run, and what it reports while it runs.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::mpsc;

use super::language::Language;
use super::output::RichResult;

/// A piece of code to run, with its limits.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub(crate) language: Language,
    /// The name of the context. `None` is the default one.
    pub(crate) context: Option<&'a str>,
    pub(crate) code: &'a str,
    pub(crate) timeout: Duration,
    pub(crate) max_output: u64,
    /// Whether the output is kept as a notebook shows it, with each result's text in its place.
    pub(crate) is_for_model: bool,
    pub(crate) surroundings: &'a Surroundings,
}

/// What a notebook's protocol needs of a cell, besides its code.
#[derive(Debug, Default)]
pub struct Surroundings {
    /// The folder in which the interpreter starts, if this cell starts it.
    pub cwd: Option<String>,
    /// Environment variables that hold for this cell only.
    pub env: BTreeMap<String, String>,
    /// Receives the cell's output as it arrives. Dropping the receiver interrupts the cell.
    pub events: Option<mpsc::Sender<CellEvent>>,
}

/// Some output of a running cell.
#[derive(Debug)]
pub enum CellEvent {
    /// Text on standard output.
    Stdout(String),
    /// Text on standard error.
    Stderr(String),
    /// Something that the cell has displayed.
    Display(RichResult),
    /// The value of the cell's last expression.
    Value(RichResult),
}
