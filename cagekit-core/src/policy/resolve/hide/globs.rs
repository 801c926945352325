//! Globs as in `.gitignore`, matched one name at a time so that a walk knows where to stop.

use std::path::Path;

use crate::guard::wildcard;
use crate::text::quoted;
use crate::{Error, Result};

const ANY_DEPTH: &str = "**";

struct Glob<'a> {
    parts: Vec<&'a str>,
    is_exception: bool,
    is_absolute: bool,
    is_anchored: bool,
    folders_only: bool,
}

impl<'a> Glob<'a> {
    fn new(written: &'a str) -> Result<Self> {
        let text = written.strip_prefix('!').unwrap_or(written);
        let mut parts = Vec::from_iter(text.split('/').filter(|part| !matches!(*part, "" | ".")));
        // A glob that silently matched nothing would leave a secret in view.
        let cure = if text.contains(['[', '{', '\\']) {
            "use only `*`, `?` and `**`, with one glob for each alternative"
        } else if parts.is_empty() || parts.contains(&"..") || text.starts_with("~/") {
            "write a name, or a path from the top of the workspace or a mount"
        } else {
            let is_anchored = text.trim_end_matches('/').contains('/');
            if !is_anchored {
                parts.insert(0, ANY_DEPTH);
            }
            if parts.last() == Some(&ANY_DEPTH) {
                parts.push("*");
            }
            parts.dedup_by(|a, b| *a == ANY_DEPTH && *b == ANY_DEPTH);
            return Ok(Self {
                parts,
                is_exception: written.starts_with('!'),
                is_absolute: text.starts_with('/'),
                is_anchored,
                folders_only: text.ends_with('/'),
            });
        };
        Err(Error::config(format!("`hide` cannot use the glob {}", quoted(written)), cure))
    }
}

pub(super) struct Globs<'a>(Vec<Glob<'a>>);

/// The globs that may still match below a folder, in order, each with its next part.
pub(super) type Progress = Vec<(usize, usize)>;

impl<'a> Globs<'a> {
    pub(super) fn new(written: &'a [String]) -> Result<Self> {
        written.iter().map(|text| Glob::new(text)).collect::<Result<_>>().map(Self)
    }

    /// The progress at the top of a folder. A glob may also spell out one of its `full_paths`.
    pub(super) fn start(&self, full_paths: [&Path; 2]) -> Progress {
        let mut progress = Vec::from_iter((0..self.0.len()).map(|glob| (glob, 0)));
        let absolute = self.0.iter().enumerate().filter(|(_, glob)| glob.is_absolute);
        let absolute = Vec::from_iter(absolute.map(|(glob, _)| (glob, 0)));
        for path in full_paths {
            let step = |at, name: &std::ffi::OsStr| self.step(&at, &name.to_string_lossy(), true).1;
            progress.extend(path.iter().skip(1).fold(absolute.clone(), step));
        }
        progress.sort_unstable();
        progress
    }

    /// Whether the last glob that matches `name` hides it, and the progress below it.
    pub(super) fn step(&self, progress: &Progress, name: &str, is_dir: bool) -> (bool, Progress) {
        let (mut is_hidden, mut below) = (false, Vec::new());
        for &(index, mut at) in progress {
            let Some(glob) = self.0.get(index) else { continue };
            if glob.parts.get(at) == Some(&ANY_DEPTH) {
                // A bare name is not meant for git's own files, such as a branch of that name.
                if is_dir && (glob.is_anchored || name != ".git") {
                    below.push((index, at));
                }
                at += 1;
            }
            if !glob.parts.get(at).is_some_and(|part| wildcard::matches(part, name)) {
                continue;
            }
            if at + 1 < glob.parts.len() {
                below.extend(is_dir.then_some((index, at + 1)));
            } else if is_dir || !glob.folders_only {
                is_hidden = !glob.is_exception;
            }
        }
        below.sort_unstable();
        below.dedup();
        (is_hidden, below)
    }
}
