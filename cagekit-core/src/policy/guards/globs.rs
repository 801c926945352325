//! Globs as in `.gitignore`, matched one name at a time so that a walk knows where to stop.

use std::path::Path;
use std::sync::Arc;

use crate::guard::wildcard;
use crate::text::quoted;
use crate::{Error, Result};

const ANY_DEPTH: &str = "**";

#[derive(Debug)]
struct Glob {
    parts: Vec<String>,
    is_exception: bool,
    is_absolute: bool,
    /// Whether `**` goes into a `.git` folder.
    enters_git: bool,
    folders_only: bool,
}

impl Glob {
    fn new(key: &str, written: &str) -> Result<Self> {
        let text = written.strip_prefix('!').unwrap_or(written);
        let mut parts = Vec::from_iter(text.split('/').filter(|part| !matches!(*part, "" | ".")));
        let refusal =
            |cure| Error::config(format!("`{key}` cannot use the glob {}", quoted(written)), cure);
        // A glob that silently matched nothing would leave a file unguarded.
        if text.contains(['[', '{', '\\']) {
            return Err(refusal("use only `*`, `?` and `**`, with one glob for each alternative"));
        }
        if parts.is_empty() || parts.contains(&"..") || text.starts_with("~/") {
            return Err(refusal(
                "write a name, or a path from the top of the workspace or a mount",
            ));
        }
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
            // A name is not meant for git's own files, such as a branch of that name.
            enters_git: is_anchored && key == "hide",
            folders_only: text.ends_with('/'),
        })
    }
}

/// A glob that may still match below a folder, with the index of its next part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Progress {
    glob: usize,
    part: usize,
}

/// A list of globs, as it applies to the names in one folder. Clones are cheap.
#[derive(Debug, Clone)]
pub(super) struct Globs(Arc<InFolder>);

#[derive(Debug)]
struct InFolder {
    all: Arc<[Glob]>,
    /// In the order of the globs, since the last match decides.
    progress: Vec<Progress>,
    /// For each part that a name is compared with, how it starts and how it ends.
    ends: Ends,
    /// Whether a subfolder that matches no part has the same globs as this folder.
    is_same_below: bool,
}

/// The first and last bytes that a name can have if it matches one of some parts. Most names match
/// none, and this tells so without a comparison.
#[derive(Debug)]
struct Ends {
    /// For each first byte, a bit for each last byte, modulo 64.
    last_by_first: [u64; 256],
}

impl Default for Ends {
    fn default() -> Self {
        Self { last_by_first: [0; 256] }
    }
}

impl Ends {
    fn add(&mut self, part: &str) {
        let plain = |byte: Option<&u8>| byte.copied().filter(|byte| !matches!(byte, b'*' | b'?'));
        let lasts = plain(part.as_bytes().last()).map_or(u64::MAX, |last| 1 << (last % 64));
        match plain(part.as_bytes().first()) {
            Some(first) => self.last_by_first[usize::from(first)] |= lasts,
            None => {
                for bits in &mut self.last_by_first {
                    *bits |= lasts;
                }
            }
        }
    }

    fn allows(&self, name: &[u8]) -> bool {
        let (Some(&first), Some(&last)) = (name.first(), name.last()) else { return false };
        self.last_by_first[usize::from(first)] & 1 << (last % 64) != 0
    }
}

/// What a list of globs makes of one name.
pub(super) struct Step {
    /// Whether the last glob that matches the name is not an exception.
    pub(super) is_match: bool,
    /// The globs for the names below it, if any can match there.
    pub(super) below: Option<Globs>,
}

impl Globs {
    /// The globs at the top of a folder. `key` is `hide` or `protect`.
    pub(super) fn new(key: &str, written: &[String]) -> Result<Self> {
        let all: Arc<[Glob]> =
            written.iter().map(|text| Glob::new(key, text)).collect::<Result<_>>()?;
        let progress = (0..all.len()).map(|glob| Progress { glob, part: 0 }).collect();
        Ok(Self::with(all, progress))
    }

    fn with(all: Arc<[Glob]>, mut progress: Vec<Progress>) -> Self {
        progress.sort_unstable();
        progress.dedup();
        let mut ends = Ends::default();
        let mut is_same_below = true;
        for one in &progress {
            let rest = rest_of(&all, *one);
            is_same_below &= starts_at_any_depth(rest);
            if let Some(part) = next_part(rest) {
                ends.add(part);
            }
        }
        Self(Arc::new(InFolder { all, progress, ends, is_same_below }))
    }

    /// Whether no name here or below can match.
    pub(super) fn is_empty(&self) -> bool {
        self.0.progress.iter().all(|one| self.glob(*one).is_none_or(|glob| glob.is_exception))
    }

    pub(super) fn unless_empty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    pub(super) fn without_exceptions(&self) -> Self {
        self.only(|glob, _| !glob.is_exception)
    }

    /// Only the globs that match at any depth, without the exceptions.
    pub(super) fn unanchored(&self) -> Self {
        self.without_exceptions().only(|glob, _| starts_at_any_depth(&glob.parts))
    }

    /// Only the globs that name a repository's config at any depth below this folder.
    pub(super) fn for_repositories(&self) -> Self {
        self.only(|glob, one| match rest_of(&self.0.all, one) {
            [depth, folder, file] => {
                !glob.is_exception
                    && depth == ANY_DEPTH
                    && folder.ends_with(".git")
                    && file == "config"
            }
            _ => false,
        })
    }

    /// Also matches the globs that spell out one of this folder's absolute paths.
    pub(super) fn at_paths(&self, full_paths: &[&Path]) -> Self {
        let absolute = self.only(|glob, _| glob.is_absolute);
        if absolute.0.progress.is_empty() {
            return self.clone();
        }
        full_paths.iter().fold(self.clone(), |globs, path| globs.and(&absolute.within(path)))
    }

    /// The globs for the folder that `path` leads to from this one.
    pub(super) fn within(&self, path: &Path) -> Self {
        let mut globs = self.clone();
        for name in path.iter().filter(|name| *name != "/") {
            let (_, below) = globs.compare(&name.to_string_lossy(), true);
            globs = self.with_progress(below);
        }
        globs
    }

    /// Matches what either does. Both must come from the same list.
    pub(super) fn and(&self, other: &Self) -> Self {
        self.with_progress([&self.0.progress[..], &other.0.progress[..]].concat())
    }

    /// The globs for what lies behind a link called `name`, if a glob names it as a folder.
    pub(super) fn through_link(&self, name: &str) -> Option<Self> {
        if !self.matches_a_part(name) {
            return None;
        }
        let below = self.step(name, true).below?;
        below.only(|_, one| !self.0.progress.contains(&one)).unless_empty()
    }

    pub(super) fn step(&self, name: &str, is_dir: bool) -> Step {
        if !self.matches_a_part(name) {
            if !is_dir {
                return Step { is_match: false, below: None };
            }
            if self.0.is_same_below && name != ".git" {
                return Step { is_match: false, below: Some(self.clone()) };
            }
        }
        let (is_match, below) = self.compare(name, is_dir);
        Step { is_match, below: self.with_progress(below).unless_empty() }
    }

    /// Whether a name is one that some glob has as its next part.
    pub(super) fn matches_a_part(&self, name: &str) -> bool {
        let mut parts =
            self.0.progress.iter().filter_map(|one| next_part(rest_of(&self.0.all, *one)));
        self.0.ends.allows(name.as_bytes()) && parts.any(|part| matches(part, name))
    }

    /// Whether the name is a match, and the progress below it.
    fn compare(&self, name: &str, is_dir: bool) -> (bool, Vec<Progress>) {
        let mut is_match = false;
        let mut below = Vec::new();
        for &one in &self.0.progress {
            let Some(glob) = self.glob(one) else { continue };
            let mut part = one.part;
            if starts_at_any_depth(rest_of(&self.0.all, one)) {
                if is_dir && (glob.enters_git || name != ".git") {
                    below.push(one);
                }
                part += 1;
            }
            if !glob.parts.get(part).is_some_and(|part| matches(part, name)) {
                continue;
            }
            let next = Progress { glob: one.glob, part: part + 1 };
            let rest = rest_of(&self.0.all, next);
            if rest.is_empty() && (is_dir || !glob.folders_only) {
                is_match = !glob.is_exception;
            } else if !rest.is_empty() && is_dir {
                // An exception for all that lies below overrules every earlier glob there.
                if glob.is_exception && !glob.folders_only && rest == [ANY_DEPTH, "*"] {
                    below.clear();
                }
                below.push(next);
            }
        }
        (is_match, below)
    }

    fn glob(&self, progress: Progress) -> Option<&Glob> {
        self.0.all.get(progress.glob)
    }

    fn only(&self, keeps: impl Fn(&Glob, Progress) -> bool) -> Self {
        let mut progress = self.0.progress.clone();
        progress.retain(|one| self.glob(*one).is_some_and(|glob| keeps(glob, *one)));
        self.with_progress(progress)
    }

    fn with_progress(&self, progress: Vec<Progress>) -> Self {
        if progress == self.0.progress {
            return self.clone();
        }
        Self::with(Arc::clone(&self.0.all), progress)
    }
}

/// The parts of a glob that are still to be matched.
fn rest_of(all: &[Glob], progress: Progress) -> &[String] {
    all.get(progress.glob).and_then(|glob| glob.parts.get(progress.part..)).unwrap_or_default()
}

/// The part that the next name is compared with.
fn next_part(rest: &[String]) -> Option<&String> {
    rest.iter().find(|part| *part != ANY_DEPTH)
}

fn matches(part: &str, name: &str) -> bool {
    // Most parts differ from a name at once, and a wildcard at the start is slow to rule out.
    match (part.as_bytes().first(), part.strip_prefix('*')) {
        (_, Some(ending)) if !ending.contains(['*', '?']) => name.ends_with(ending),
        (Some(b'*' | b'?'), _) => wildcard::matches(part, name),
        (first, _) => first == name.as_bytes().first() && wildcard::matches(part, name),
    }
}

fn starts_at_any_depth(parts: &[String]) -> bool {
    parts.first().is_some_and(|part| part == ANY_DEPTH)
}
