//! The builder behind `files().search(..)`, with its query and its results.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::BoxFuture;
use crate::{Result, Sandbox};

const DEFAULT_MAX_MATCHES: usize = 1000;
/// The highest value of `max_matches` that a caller can set.
const MAX_MATCHES_LIMIT: usize = 100_000;

/// The names of the folders that a search leaves out, at any depth.
pub const SKIPPED_NAMES: [&str; 4] = [".git", ".venv", "__pycache__", "node_modules"];

/// What to look for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Query {
    /// A regular expression that a line must match. If it is empty, files are found by name alone.
    pub pattern: String,
    /// The folder or the file to look in.
    pub path: String,
    /// A glob that a file's path, relative to `path`, must match. A glob with no `/` is matched
    /// against the file's name.
    pub glob: Option<String>,
    /// Whether letter case is ignored in `pattern`.
    pub ignore_case: bool,
    /// The number of matches after which the search stops.
    pub max_matches: usize,
    /// How many lines to report before and after each match.
    #[doc(hidden)]
    #[serde(skip)]
    pub context_lines: usize,
    /// Whether to report only the first match in each file.
    #[doc(hidden)]
    #[serde(skip)]
    pub first_in_each_file: bool,
    /// The files and folders to leave out, relative to `path`.
    #[doc(hidden)]
    #[serde(skip)]
    pub left_out: BTreeSet<String>,
    /// Whether to search the folders in `SKIPPED_NAMES` too.
    #[doc(hidden)]
    #[serde(skip)]
    pub enters_all_folders: bool,
    /// Whether to look at the files that `glob` does not match, instead of those that it does.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_glob_negated: bool,
}

/// A line or a file that was found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Match {
    /// The file's path, in a form that other file calls accept.
    pub path: String,
    /// The line number, counting from 1. It is 0 in a search by name.
    pub line: u64,
    /// The line, or 300 bytes of it around the match.
    pub text: String,
    /// Whether the line only lies near a match.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_context: bool,
}

impl Match {
    /// Creates a match, for a backend to report.
    pub fn new(path: &str, line: u64, text: String) -> Self {
        Self { path: path.to_owned(), line, text, is_context: false }
    }
}

/// What a search found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Matches {
    /// The matches, sorted by path and line.
    pub matches: Vec<Match>,
    /// Whether there may be more matches: past `max_matches`, in a file over 8 MiB, in a file or a
    /// folder that cannot be read, or at a path that is too long for a file call.
    pub truncated: bool,
    /// Whether the search stopped at `max_matches`.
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
/// The search follows no symlink. It skips binary files, and the folders `.git`, `.venv`,
/// `__pycache__` and `node_modules` below its path. If it leaves out anything else, it sets
/// [`truncated`](Matches::truncated).
///
/// # Example
///
/// [`Files::search`](crate::Files::search) returns this builder.
///
/// ```
/// # use cagekit_core::{Files, Result};
/// async fn print_todos(files: Files<'_>) -> Result<()> {
///     let results = files.search("TODO|FIXME").path("src").glob("*.py").max_matches(50).await?;
///     for found in &results.matches {
///         println!("{}:{}: {}", found.path, found.line, found.text);
///     }
///     Ok(())
/// }
/// ```
#[must_use = "nothing is searched until this is awaited"]
pub struct Search<'a> {
    sandbox: &'a dyn Sandbox,
    pub(crate) query: Query,
}

impl<'a> Search<'a> {
    pub(crate) fn new(sandbox: &'a dyn Sandbox, pattern: String) -> Self {
        let query = Query {
            pattern,
            path: ".".into(),
            glob: None,
            ignore_case: false,
            max_matches: DEFAULT_MAX_MATCHES,
            context_lines: 0,
            first_in_each_file: false,
            left_out: BTreeSet::new(),
            enters_all_folders: false,
            is_glob_negated: false,
        };
        Self { sandbox, query }
    }

    /// Looks in this folder or file, instead of the workspace.
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.query.path = path.into();
        self
    }

    /// Looks only at files that match `glob`, such as `*.py` or `src/**/*.{c,h}`.
    pub fn glob(mut self, glob: impl Into<String>) -> Self {
        self.query.glob = Some(glob.into());
        self
    }

    /// Ignores letter case.
    pub fn ignore_case(mut self, ignore: bool) -> Self {
        self.query.ignore_case = ignore;
        self
    }

    /// Stops after `count` matches. The default is 1,000, and the maximum is 100,000.
    pub fn max_matches(mut self, count: usize) -> Self {
        self.query.max_matches = count.min(MAX_MATCHES_LIMIT);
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
