//! The values that a search takes and gives, and the builder behind `files().search(..)`.

use std::fmt;

use serde::Serialize;

use crate::BoxFuture;
use crate::{Result, Sandbox};

const MOST_MATCHES: usize = 100_000;

/// What to look for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Query {
    /// A regular expression that a line must match. If it is empty, files are found by name alone.
    pub pattern: String,
    /// The folder or the file to look in.
    pub path: String,
    /// What a file's path from there must match. With no `/` in it, that is its name.
    pub glob: Option<String>,
    /// Whether letter case is ignored in `pattern`.
    pub ignore_case: bool,
    /// When to stop.
    pub max_matches: usize,
}

/// A line or a file that was found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Match {
    /// The file's path, as other file calls take it.
    pub path: String,
    /// The line's number from 1, or 0 in a search by name.
    pub line: u64,
    /// The line, or 300 bytes of it around the match.
    pub text: String,
}

impl Match {
    /// A match, for a backend to report.
    pub fn new(path: &str, line: u64, text: String) -> Self {
        Self { path: path.to_owned(), line, text }
    }
}

/// What a search found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Matches {
    /// The matches, by path and line.
    pub matches: Vec<Match>,
    /// Whether there may be more: past `max_matches`, in a file over 8 MiB, in a file or a folder
    /// that cannot be read, or at a path that is too long for a file call.
    pub truncated: bool,
    /// Whether it stopped at `max_matches`.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_full: bool,
    /// The first few paths that could not be searched.
    #[doc(hidden)]
    #[serde(skip)]
    pub unsearched: Vec<String>,
}

/// A search that runs when awaited.
///
/// It follows no link, and passes over binary files and the folders `.git`, `.venv`,
/// `__pycache__` and `node_modules` below its path. Whatever else it leaves out sets
/// [`truncated`](Matches::truncated).
#[must_use = "nothing is searched until this is awaited"]
pub struct Search<'a> {
    sandbox: &'a dyn Sandbox,
    query: Query,
}

impl<'a> Search<'a> {
    pub(crate) fn new(sandbox: &'a dyn Sandbox, pattern: String) -> Self {
        let query =
            Query { pattern, path: ".".into(), glob: None, ignore_case: false, max_matches: 1000 };
        Self { sandbox, query }
    }

    /// Looks in this folder or file, instead of the workspace.
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.query.path = path.into();
        self
    }

    /// Looks only at files that match, such as `*.py` or `src/**/*.{c,h}`.
    pub fn glob(mut self, glob: impl Into<String>) -> Self {
        self.query.glob = Some(glob.into());
        self
    }

    /// Ignores letter case.
    pub fn ignore_case(mut self, ignore: bool) -> Self {
        self.query.ignore_case = ignore;
        self
    }

    /// Stops after this many, up to 100,000. The default is 1,000.
    pub fn max_matches(mut self, count: usize) -> Self {
        self.query.max_matches = count.min(MOST_MATCHES);
        self
    }
}

impl<'a> IntoFuture for Search<'a> {
    type Output = Result<Matches>;
    type IntoFuture = BoxFuture<'a, Result<Matches>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.sandbox.search(&self.query).await })
    }
}

impl fmt::Debug for Search<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Search").field(&self.query).finish()
    }
}
