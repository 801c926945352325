//! Searches the sandbox's files.
//!
//! The guest sends the folder as an archive and the host does the matching, so the guest needs no
//! regex engine.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cagekit_core::text::quoted;
use cagekit_core::{
    Error, FileKind, Match, Matches, PackOptions, Query, ReadOptions, Result, SKIPPED_NAMES,
    Sandbox, escape_path, escape_workspace_path,
};
use globset::{GlobBuilder, GlobMatcher};
use regex::bytes::{Regex, RegexBuilder};

use super::archive::{self, Kind, MAX_SKIPPED, Reader};

/// Larger files are not searched.
const MAX_FILE_BYTES: u64 = 8 << 20;
/// A longer matching line is cut down to the part around the match.
const MAX_LINE_BYTES: usize = 300;
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_REGEX_BYTES: usize = 1 << 20;
/// The most paths that the guest is told to skip, because it compares every entry with each.
const MAX_PATHS_TO_SKIP: usize = 256;

/// A compiled query, and its results so far.
struct Searcher {
    /// Without a regex, the search only lists the files that match the glob.
    regex: Option<Regex>,
    glob: Option<GlobMatcher>,
    /// The searched folder and a `/`, which start each reported path. Empty for the workspace.
    path_prefix: String,
    query: Query,
    /// How many of the results are matches, as opposed to the lines around them.
    match_count: usize,
    results: Matches,
}

pub(crate) async fn search(sandbox: &dyn Sandbox, query: &Query) -> Result<Matches> {
    let mut searcher = Searcher::new(query)?;
    if sandbox.stat(&query.path, true).await?.kind != FileKind::Directory {
        let mut options = ReadOptions::default();
        options.refuse_over = Some(MAX_FILE_BYTES);
        let mut content = Vec::new();
        sandbox.read_file(&query.path, options, &mut content).await?;
        searcher.search_file(&query.path, &content);
        return Ok(searcher.results);
    }

    let mut options = PackOptions::default();
    if !query.enters_all_folders {
        options.skip_names = SKIPPED_NAMES.map(str::to_owned).into();
    }
    // The shallowest paths hide the most. The host drops what the guest sends of the others.
    options.skip = query.left_out.iter().cloned().collect();
    options.skip.sort_by_cached_key(|path| path.matches('/').count());
    options.skip.truncate(MAX_PATHS_TO_SKIP);
    options.contents_up_to = if searcher.regex.is_some() { MAX_FILE_BYTES } else { 0 };
    options.lenient = true;
    archive::read(sandbox, &query.path, options, |reader| searcher.search_archive(reader)).await
}

/// Returns `None` for an empty pattern.
fn compile_regex(query: &Query) -> Result<Option<Regex>> {
    if query.pattern.is_empty() {
        return Ok(None);
    }
    let regex = RegexBuilder::new(&query.pattern)
        .case_insensitive(query.ignore_case)
        .size_limit(MAX_COMPILED_REGEX_BYTES)
        .build()
        .map_err(|error| invalid_pattern("regex", &query.pattern, &error.to_string()))?;
    Ok(Some(regex))
}

/// A glob without a `/` matches a file's name at any depth.
fn compile_glob(glob: &str) -> Result<GlobMatcher> {
    let any_depth = if glob.contains('/') { "" } else { "**/" };
    let pattern = format!("{any_depth}{}", glob.trim_start_matches("./"));
    let compiled = GlobBuilder::new(&pattern)
        .literal_separator(true)
        .build()
        .map_err(|error| invalid_pattern("glob", glob, &error.kind().to_string()))?;
    Ok(compiled.compile_matcher())
}

fn invalid_pattern(kind: &str, pattern: &str, message: &str) -> Error {
    let reason = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
    let cause = format!("the {kind} {} is not valid ({reason})", quoted(pattern));
    Error::invalid_argument(cause, "put `\\` before a character to match it literally")
}

impl Searcher {
    fn new(query: &Query) -> Result<Self> {
        let glob_length = query.glob.as_ref().map_or(0, String::len);
        if query.pattern.len() > MAX_PATTERN_BYTES || glob_length > MAX_PATTERN_BYTES {
            return Err(Error::invalid_argument("the pattern is longer than 4 KiB", "shorten it"));
        }
        let path_prefix = match query.path.trim_end_matches('/') {
            "." => String::new(),
            folder => format!("{folder}/"),
        };
        Ok(Self {
            regex: compile_regex(query)?,
            glob: query.glob.as_deref().map(compile_glob).transpose()?,
            path_prefix,
            query: query.clone(),
            match_count: 0,
            results: Matches::default(),
        })
    }

    fn search_archive(mut self, reader: &mut Reader) -> Result<Matches> {
        let mut content = Vec::new();
        while !self.results.is_full
            && let Some(item) = reader.next_item()?
        {
            let Kind::File { size, has_content, .. } = item.kind else { continue };
            if self.matches_glob(&item.path) == self.query.is_glob_negated
                || self.is_left_out(&item.path)
            {
                continue;
            }

            content.clear();
            if self.regex.is_some() {
                if !has_content || size > MAX_FILE_BYTES {
                    self.note_unsearched(&item.path);
                    continue;
                }
                reader.read_content(|chunk| {
                    content.extend_from_slice(chunk);
                    Ok(())
                })?;
            }
            self.search_file(&self.reported_path(&item.path), &content);
        }

        for path in &reader.skipped {
            if !self.is_left_out(path) {
                self.note_unsearched(path);
            }
        }
        self.results.matches.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(self.results)
    }

    fn matches_glob(&self, path: &[u8]) -> bool {
        match &self.glob {
            None => true,
            // A NUL in the glob means that it has a name that is not UTF-8, escaped as in a
            // listing. The path must be escaped in the same way.
            Some(glob) if glob.glob().glob().contains('\0') => glob.is_match(escape_path(path)),
            Some(glob) => glob.is_match(OsStr::from_bytes(path)),
        }
    }

    fn is_left_out(&self, path: &[u8]) -> bool {
        let left_out = &self.query.left_out;
        if left_out.is_empty() {
            return false;
        }
        let path = escape_path(path);
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        left_out.contains(&path) || folders.any(|folder| left_out.contains(folder))
    }

    /// Turns a path relative to the searched folder into one that other file calls accept.
    fn reported_path(&self, path: &[u8]) -> String {
        if self.path_prefix.is_empty() {
            escape_workspace_path(path)
        } else {
            format!("{}{}", self.path_prefix, escape_path(path))
        }
    }

    fn note_unsearched(&mut self, path: &[u8]) {
        self.results.truncated = true;
        if self.results.unsearched.len() < MAX_SKIPPED {
            self.results.unsearched.push(self.reported_path(path));
        }
    }

    /// Counts one more match, and returns whether there is room for it.
    fn count_match(&mut self) -> bool {
        self.match_count += 1;
        if self.match_count > self.query.max_matches {
            self.results.is_full = true;
            self.results.truncated = true;
        }
        !self.results.is_full
    }

    fn add_context(&mut self, path: &str, number: u64, line: &[u8]) {
        let mut context = Match::new(path, number, excerpt(line, 0));
        context.is_context = true;
        self.results.matches.push(context);
    }

    fn search_file(&mut self, path: &str, content: &[u8]) {
        if self.regex.is_none() {
            if self.count_match() {
                self.results.matches.push(Match::new(path, 0, String::new()));
            }
            return;
        }
        let is_binary = content.contains(&0);
        if is_binary {
            return;
        }

        let context_lines = self.query.context_lines;
        let mut lines_before = VecDeque::new();
        let mut lines_to_add_after = 0;
        let lines = content.split_inclusive(|&byte| byte == b'\n');
        for (number, line) in (1..).zip(lines) {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if let Some(found) = self.regex.as_ref().and_then(|regex| regex.find(line)) {
                if !self.count_match() {
                    return;
                }
                for (number, line) in lines_before.drain(..) {
                    self.add_context(path, number, line);
                }
                self.results.matches.push(Match::new(path, number, excerpt(line, found.start())));
                if self.query.first_in_each_file {
                    return;
                }
                lines_to_add_after = context_lines;
            } else if lines_to_add_after > 0 {
                lines_to_add_after -= 1;
                self.add_context(path, number, line);
            } else if context_lines > 0 {
                if lines_before.len() == context_lines {
                    lines_before.pop_front();
                }
                lines_before.push_back((number, line));
            }
        }
    }
}

/// The whole of a short line, or the part of a long line around the match.
fn excerpt(line: &[u8], match_start: usize) -> String {
    let start = if line.len() > MAX_LINE_BYTES {
        match_start.saturating_sub(MAX_LINE_BYTES / 3)
    } else {
        0
    };
    let end = line.len().min(start + MAX_LINE_BYTES);
    String::from_utf8_lossy(&line[start..end]).into_owned()
}
