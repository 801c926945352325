//! Searches a sandbox's files for a client.

use cagekit::Matches;
use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::SandboxEntry;
use super::failure::Result;

/// A search for lines, or for files by name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SearchRequest {
    /// A regular expression. If it is empty, files are found by name alone.
    pub(crate) pattern: String,
    /// The folder or the file to look in. The default is the workspace.
    pub(crate) path: Option<String>,
    /// Only the files that match it are searched.
    pub(crate) glob: Option<String>,
    #[serde(default)]
    pub(crate) ignore_case: bool,
    /// The default is 1,000, and the maximum 100,000.
    pub(crate) max_matches: Option<usize>,
}

impl SearchRequest {
    pub(crate) async fn run(self, entry: &SandboxEntry) -> Result<Matches> {
        let mut search = entry.handle.files().search(self.pattern).ignore_case(self.ignore_case);
        if let Some(path) = self.path {
            search = search.path(path);
        }
        if let Some(glob) = self.glob {
            search = search.glob(glob);
        }
        if let Some(count) = self.max_matches {
            search = search.max_matches(count);
        }
        Ok(search.await?)
    }
}
