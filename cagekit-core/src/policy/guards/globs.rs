//! Globs in the style of `.gitignore`, matched one path component at a time.
//!
//! A glob is split at its slashes into *parts*. [`Globs`] holds a list of globs together with how
//! far each has matched on the way to one folder. [`Globs::step`] takes a name in that folder, and
//! returns whether it matches and the globs for the folder below. When no glob is left, a walk
//! knows that it need not go deeper.

use std::path::Path;
use std::sync::Arc;

use crate::guard::wildcard;
use crate::text::quoted;
use crate::{Error, Result};

const ANY_DEPTH: &str = "**";

/// One parsed glob.
#[derive(Debug)]
struct Glob {
    /// The glob's components, such as `["**", ".env"]`.
    parts: Vec<String>,
    /// Whether the glob starts with `!`.
    is_exception: bool,
    /// Whether the glob starts with `/`. It may then also be a full path.
    is_absolute: bool,
    /// Whether `**` descends into a `.git` folder.
    enters_git: bool,
    /// Whether the glob ends with `/`.
    folders_only: bool,
}

impl Glob {
    fn new(key: &str, written: &str) -> Result<Self> {
        let text = written.strip_prefix('!').unwrap_or(written);
        let mut parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let invalid =
            |cure| Error::config(format!("`{key}` cannot use the glob {}", quoted(written)), cure);

        // Refuse the syntax that is not supported. A glob that silently matched nothing would leave
        // a file unguarded.
        if text.contains(['[', '{', '\\']) {
            return Err(invalid("use only `*`, `?` and `**`, with one glob for each alternative"));
        }
        if parts.is_empty() || parts.contains(&"..") || text.starts_with("~/") {
            return Err(invalid(
                "write a name, or a path from the top of the workspace or a mount",
            ));
        }

        // As in `.gitignore`, a glob without an inner or leading slash matches at any depth.
        let is_anchored = text.trim_end_matches('/').contains('/');
        if !is_anchored {
            parts.insert(0, ANY_DEPTH);
        }
        if parts.last() == Some(&ANY_DEPTH) {
            parts.push("*");
        }
        parts.dedup_by(|a, b| *a == ANY_DEPTH && *b == ANY_DEPTH);
        Ok(Self {
            parts: parts.into_iter().map(str::to_owned).collect(),
            is_exception: written.starts_with('!'),
            is_absolute: text.starts_with('/'),
            // A bare name is not meant to match git's own files, such as a branch of that name.
            enters_git: is_anchored && key == "hide",
            folders_only: text.ends_with('/'),
        })
    }
}

/// How far one glob has matched: the index of the glob, and the index of its next part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    glob: usize,
    part: usize,
}

/// A list of globs, as it applies to the names in one folder. Clones are cheap.
#[derive(Debug, Clone)]
pub(super) struct Globs(Arc<GlobsInFolder>);

#[derive(Debug)]
struct GlobsInFolder {
    /// Every glob of the list, shared by all folders.
    all: Arc<[Glob]>,
    /// The globs that can still match, sorted in the list's order, because the last match decides.
    cursors: Vec<Cursor>,
    /// Rules out most of the names that match no glob's next part.
    name_filter: NameFilter,
    /// Whether a subfolder that matches no part has the same globs as this folder.
    is_same_below: bool,
}

/// A quick test of whether a name can match any of a set of parts, from its first and last bytes
/// alone. Most names match none, and this rules them out without a comparison.
#[derive(Debug)]
struct NameFilter {
    /// For each first byte, a set of the possible last bytes: bit `n` stands for every byte that is
    /// `n` modulo 64.
    last_by_first: [u64; 256],
}

impl Default for NameFilter {
    fn default() -> Self {
        Self { last_by_first: [0; 256] }
    }
}

impl NameFilter {
    fn add(&mut self, part: &str) {
        let literal = |byte: Option<&u8>| byte.copied().filter(|byte| !matches!(byte, b'*' | b'?'));
        let last_bits = literal(part.as_bytes().last()).map_or(u64::MAX, |last| 1 << (last % 64));
        match literal(part.as_bytes().first()) {
            Some(first) => self.last_by_first[usize::from(first)] |= last_bits,
            None => {
                for bits in &mut self.last_by_first {
                    *bits |= last_bits;
                }
            }
        }
    }

    fn may_match(&self, name: &[u8]) -> bool {
        let Some(&first) = name.first() else { return false };
        let Some(&last) = name.last() else { return false };
        self.last_by_first[usize::from(first)] & (1 << (last % 64)) != 0
    }
}

/// The result of matching one name.
pub(super) struct Step {
    /// Whether the last glob that matches the name is not an exception.
    pub(super) is_match: bool,
    /// The globs for the names below it, if any can match there.
    pub(super) below: Option<Globs>,
}

impl Globs {
    /// Parses a list of globs, for the top of a folder. `key` is `hide` or `protect`.
    pub(super) fn new(key: &str, written: &[String]) -> Result<Self> {
        let all: Arc<[Glob]> =
            written.iter().map(|text| Glob::new(key, text)).collect::<Result<_>>()?;
        let cursors = (0..all.len()).map(|glob| Cursor { glob, part: 0 }).collect();
        Ok(Self::from_cursors(all, cursors))
    }

    fn from_cursors(all: Arc<[Glob]>, mut cursors: Vec<Cursor>) -> Self {
        cursors.sort_unstable();
        cursors.dedup();

        let mut name_filter = NameFilter::default();
        let mut is_same_below = true;
        for cursor in &cursors {
            let rest = remaining_parts(&all, *cursor);
            is_same_below &= starts_at_any_depth(rest);
            if let Some(part) = next_part(rest) {
                name_filter.add(part);
            }
        }
        Self(Arc::new(GlobsInFolder { all, cursors, name_filter, is_same_below }))
    }

    /// Whether no name here or below can match.
    pub(super) fn is_empty(&self) -> bool {
        self.0.cursors.iter().all(|cursor| self.glob(*cursor).is_none_or(|glob| glob.is_exception))
    }

    pub(super) fn non_empty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    pub(super) fn without_exceptions(&self) -> Self {
        self.filtered(|glob, _| !glob.is_exception)
    }

    /// Only the globs that match at any depth, without the exceptions.
    pub(super) fn unanchored(&self) -> Self {
        self.without_exceptions().filtered(|glob, _| starts_at_any_depth(&glob.parts))
    }

    /// Only the globs that name a repository's config at any depth below this folder.
    pub(super) fn for_repositories(&self) -> Self {
        self.filtered(|glob, cursor| match remaining_parts(&self.0.all, cursor) {
            [depth, folder, file] => {
                !glob.is_exception
                    && depth == ANY_DEPTH
                    && folder.ends_with(".git")
                    && file == "config"
            }
            _ => false,
        })
    }

    /// Adds the globs that are written as full paths. `full_paths` are this folder's absolute
    /// paths, such as the one on the host and the one in the sandbox.
    pub(super) fn with_absolute_paths(&self, full_paths: &[&Path]) -> Self {
        let absolute = self.filtered(|glob, _| glob.is_absolute);
        if absolute.0.cursors.is_empty() {
            return self.clone();
        }
        let mut globs = self.clone();
        for path in full_paths {
            globs = globs.union(&absolute.descend(path));
        }
        globs
    }

    /// Returns the globs for the folder at `path` below this one.
    pub(super) fn descend(&self, path: &Path) -> Self {
        let mut globs = self.clone();
        for name in path.iter().filter(|name| *name != "/") {
            let (_, below) = globs.compare(&name.to_string_lossy(), true);
            globs = self.with_cursors(below);
        }
        globs
    }

    /// Combines the globs that apply in either. Both must come from the same list.
    pub(super) fn union(&self, other: &Self) -> Self {
        self.with_cursors([&self.0.cursors[..], &other.0.cursors[..]].concat())
    }

    /// Returns the globs for the destination of a symlink called `name`, if a glob names it as a
    /// folder.
    pub(super) fn behind_link(&self, name: &str) -> Option<Self> {
        if !self.matches_next_part(name) {
            return None;
        }
        let below = self.step(name, true).below?;
        below.filtered(|_, cursor| !self.0.cursors.contains(&cursor)).non_empty()
    }

    /// Matches one name in this folder.
    pub(super) fn step(&self, name: &str, is_dir: bool) -> Step {
        if !self.matches_next_part(name) {
            if !is_dir {
                return Step { is_match: false, below: None };
            }
            if self.0.is_same_below && name != ".git" {
                return Step { is_match: false, below: Some(self.clone()) };
            }
        }
        let (is_match, below) = self.compare(name, is_dir);
        Step { is_match, below: self.with_cursors(below).non_empty() }
    }

    /// Whether the name matches the next part of any glob.
    pub(super) fn matches_next_part(&self, name: &str) -> bool {
        let GlobsInFolder { all, cursors, name_filter, .. } = &*self.0;
        let mut parts =
            cursors.iter().filter_map(|cursor| next_part(remaining_parts(all, *cursor)));
        name_filter.may_match(name.as_bytes()) && parts.any(|part| matches_part(part, name))
    }

    /// Compares a name with every glob. Returns whether it is a match, and the cursors for the
    /// folder below it.
    fn compare(&self, name: &str, is_dir: bool) -> (bool, Vec<Cursor>) {
        let mut is_match = false;
        let mut below = Vec::new();
        for &cursor in &self.0.cursors {
            let Some(glob) = self.glob(cursor) else { continue };
            let mut part = cursor.part;
            if starts_at_any_depth(remaining_parts(&self.0.all, cursor)) {
                if is_dir && (glob.enters_git || name != ".git") {
                    below.push(cursor);
                }
                part += 1;
            }
            if !glob.parts.get(part).is_some_and(|part| matches_part(part, name)) {
                continue;
            }

            let next = Cursor { glob: cursor.glob, part: part + 1 };
            let rest = remaining_parts(&self.0.all, next);
            if rest.is_empty() && (is_dir || !glob.folders_only) {
                is_match = !glob.is_exception;
            } else if !rest.is_empty() && is_dir {
                // An exception for everything below this folder overrides every earlier glob there.
                if glob.is_exception && !glob.folders_only && rest == [ANY_DEPTH, "*"] {
                    below.clear();
                }
                below.push(next);
            }
        }
        (is_match, below)
    }

    fn glob(&self, cursor: Cursor) -> Option<&Glob> {
        self.0.all.get(cursor.glob)
    }

    fn filtered(&self, keep: impl Fn(&Glob, Cursor) -> bool) -> Self {
        let mut cursors = self.0.cursors.clone();
        cursors.retain(|cursor| self.glob(*cursor).is_some_and(|glob| keep(glob, *cursor)));
        self.with_cursors(cursors)
    }

    fn with_cursors(&self, cursors: Vec<Cursor>) -> Self {
        if cursors == self.0.cursors {
            return self.clone();
        }
        Self::from_cursors(Arc::clone(&self.0.all), cursors)
    }
}

/// The parts of a glob that are still to be matched.
fn remaining_parts(all: &[Glob], cursor: Cursor) -> &[String] {
    all.get(cursor.glob).and_then(|glob| glob.parts.get(cursor.part..)).unwrap_or_default()
}

/// The part that the next name is compared with, skipping `**`.
fn next_part(rest: &[String]) -> Option<&String> {
    rest.iter().find(|part| *part != ANY_DEPTH)
}

fn matches_part(part: &str, name: &str) -> bool {
    // Avoid the general matcher where possible: `*suffix` is slow for it to rule out, and most
    // other parts differ from the name in the first byte.
    match (part.as_bytes().first(), part.strip_prefix('*')) {
        (_, Some(suffix)) if !suffix.contains(['*', '?']) => name.ends_with(suffix),
        (Some(b'*' | b'?'), _) => wildcard::matches(part, name),
        (first, _) => first == name.as_bytes().first() && wildcard::matches(part, name),
    }
}

fn starts_at_any_depth(parts: &[String]) -> bool {
    parts.first().is_some_and(|part| part == ANY_DEPTH)
}
