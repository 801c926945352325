//! The result of a cell of code.

use std::collections::BTreeMap;
use std::time::Duration;

use cagekit_core::{Denial, Limit};
use serde::Serialize;
use serde_json::{Value, json};

/// The result of one cell of code. A cell that raises an exception still gives one of these.
///
/// ```no_run
/// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
/// let output = sandbox.run_code("print('dividing'); 1 / 0").await?;
/// assert_eq!(output.stdout, "dividing\n");
/// assert_eq!(output.error.map(|error| error.name).as_deref(), Some("ZeroDivisionError"));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CodeOutput {
    /// Standard output of the cell and its children. Output of background jobs since the previous
    /// cell comes first.
    pub stdout: String,
    /// Standard error, collected in the same way as `stdout`.
    pub stderr: String,
    /// The value of the cell's last expression as text, unless it is `None` or `undefined`.
    pub value: Option<String>,
    /// The exception that the cell raised.
    pub error: Option<CodeError>,
    /// What a notebook would show, in order: each value that the cell displayed, its last value,
    /// and its figures.
    pub results: Vec<RichResult>,
    /// The PNG images among `results`.
    pub images: Vec<Vec<u8>>,
    /// Whether anything was cut or left out, to stay within `max_output`.
    pub truncated: bool,
    /// Whether a result, or a part of the value or of the error, was left out for its size.
    #[doc(hidden)]
    pub has_lost_results: bool,
    /// Whether the cell was interrupted for running past its timeout.
    pub timed_out: bool,
    /// Whether the variables of earlier cells are gone, because the interpreter ended before this
    /// cell or during it.
    pub state_lost: bool,
    /// The limit that ended the interpreter, if one did.
    pub limit: Option<Limit>,
    /// The connections that the network policy refused while the cell ran.
    pub denials: Vec<Denial>,
    /// How long the cell took.
    pub duration: Duration,
}

/// The forms of one value, by MIME type, such as `text/plain`, `text/html` and `image/png`.
///
/// ```no_run
/// # async fn example(sandbox: cagekit::SandboxHandle) -> cagekit::Result<()> {
/// let output = sandbox.run_code("import pandas; pandas.DataFrame({'a': [1]})").await?;
/// let html = output.results[0]["text/html"].as_text();
/// assert!(html.is_some_and(|html| html.contains("<table")));
/// # Ok(()) }
/// ```
pub type RichResult = BTreeMap<String, MimeData>;

/// One form of a [`RichResult`]. Code in the sandbox made it, so treat HTML and SVG as hostile.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum MimeData {
    /// The data of any type that is neither of the others, such as HTML, Markdown or SVG.
    Text(String),
    /// The data of `image/png`, `image/jpeg`, `image/gif` or `image/webp`.
    Bytes(Vec<u8>),
    /// The data of `application/json`, or of a type that ends in `+json`.
    Json(Value),
}

impl MimeData {
    /// Returns the text, if this is text.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Returns the bytes, if this is an image.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// Returns the value, if this is JSON.
    pub fn as_json(&self) -> Option<&Value> {
        if let Self::Json(value) = self { Some(value) } else { None }
    }
}

/// Chooses the form of a result that tells a model the most in the fewest words.
pub(super) fn text_for_model(result: &RichResult) -> String {
    let text = |mime_type: &str| result.get(mime_type).and_then(MimeData::as_text);
    let plain = text("text/plain").unwrap_or_default();
    // A plain form such as `<IPython.core.display.HTML object>` only names the value's class.
    let is_placeholder = plain.is_empty() || plain.starts_with('<') && plain.ends_with('>');
    let has_picture = result.values().any(|data| data.as_bytes().is_some());
    if is_placeholder && !has_picture {
        if let Some(value) = result.get("application/json").and_then(MimeData::as_json) {
            return value.to_string();
        }
        let richer = ["text/markdown", "text/latex", "text/html", "image/svg+xml"];
        return richer.into_iter().find_map(text).unwrap_or(plain).to_owned();
    }
    plain.to_owned()
}

/// An exception that a cell raised.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CodeError {
    /// The exception's class. It is `ExitStatus` when a bash cell ends with a status other than 0,
    /// and `InterpreterExit` when the interpreter itself ended.
    pub name: String,
    /// The exception's message.
    pub message: String,
    /// The traceback, as the language prints it.
    pub traceback: String,
}

impl CodeOutput {
    /// Whether the cell ran to its end without an error.
    pub fn success(&self) -> bool {
        self.error.is_none() && !self.timed_out
    }

    /// Returns the value of `images` for these results.
    pub(crate) fn images_among(results: &[RichResult]) -> Vec<Vec<u8>> {
        let pngs = results.iter().filter_map(|result| result.get("image/png")?.as_bytes());
        pngs.map(<[u8]>::to_vec).collect()
    }

    /// Describes the outcome for the audit log, without any of the output.
    pub(crate) fn summary(&self) -> Value {
        json!({
            "error": self.error.as_ref().map(|error| &error.name),
            "timed_out": self.timed_out,
            "state_lost": self.state_lost,
            "limit": self.limit,
            "images": self.images.len(),
        })
    }
}
