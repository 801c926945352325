//! Searches a folder's stream on the host, which keeps a regex engine out of the guest.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cagekit_core::text::quoted;
use cagekit_core::{
    Error, FileKind, Match, Matches, PackOptions, Query, Result, Sandbox, spell_path,
    spell_workspace_path,
};
use globset::{GlobBuilder, GlobMatcher};
use regex::bytes::{Regex, RegexBuilder};

use crate::archive::{self, Kind, MAX_LEFT_OUT, Reader};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_LINE_BYTES: usize = 300;
const MAX_PATTERN_BYTES: usize = 4096;
const PASSED_OVER: [&str; 4] = [".git", ".venv", "__pycache__", "node_modules"];

struct Searcher {
    regex: Option<Regex>,
    glob: Option<GlobMatcher>,
    /// What comes before each path that is found.
    prefix: String,
    most: usize,
    found: Matches,
}

pub(crate) async fn search(sandbox: &dyn Sandbox, query: &Query) -> Result<Matches> {
    let mut searcher = Searcher::new(query)?;
    if sandbox.stat(&query.path, true).await?.kind != FileKind::Directory {
        let (mut bytes, mut options) = (Vec::new(), cagekit_core::ReadOptions::default());
        options.refuse_over = Some(MAX_FILE_BYTES);
        sandbox.read_file(&query.path, options, &mut bytes).await?;
        searcher.look_in(&query.path, &bytes);
        return Ok(searcher.found);
    }
    let mut options = PackOptions::default();
    options.skip_names = PASSED_OVER.map(str::to_owned).into();
    options.contents_up_to = if searcher.regex.is_some() { MAX_FILE_BYTES } else { 0 };
    options.lenient = true;
    archive::read(sandbox, &query.path, options, |reader| searcher.walk(reader)).await
}

impl Searcher {
    fn new(query: &Query) -> Result<Self> {
        let wrong = |what: &str, text: &str, why: String| {
            let why = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let cause = format!("the {what} {} is not valid ({why})", quoted(text));
            Error::invalid_argument(cause, "put `\\` before a character that is meant as it is")
        };
        if query.pattern.len().max(query.glob.as_ref().map_or(0, String::len)) > MAX_PATTERN_BYTES {
            return Err(Error::invalid_argument("the pattern is longer than 4 KiB", "shorten it"));
        }
        let regex = Some(&query.pattern).filter(|pattern| !pattern.is_empty()).map(|pattern| {
            let built = RegexBuilder::new(pattern)
                .case_insensitive(query.ignore_case)
                .size_limit(1 << 20)
                .build();
            built.map_err(|error| wrong("regex", pattern, error.to_string()))
        });
        let glob = query.glob.as_ref().map(|glob| {
            let anywhere = if glob.contains('/') { "" } else { "**/" };
            let whole = format!("{anywhere}{}", glob.trim_start_matches("./"));
            let built = GlobBuilder::new(&whole).literal_separator(true).build();
            built
                .map(|glob| glob.compile_matcher())
                .map_err(|error| wrong("glob", glob, error.kind().to_string()))
        });
        let prefix = match query.path.trim_end_matches('/') {
            "." => String::new(),
            folder => format!("{folder}/"),
        };
        let (regex, glob) = (regex.transpose()?, glob.transpose()?);
        Ok(Self { regex, glob, prefix, most: query.max_matches, found: Matches::default() })
    }

    fn walk(mut self, reader: &mut Reader) -> Result<Matches> {
        let mut bytes = Vec::new();
        while !self.found.is_full
            && let Some(item) = reader.next_item()?
        {
            let Kind::File { size, has_content, .. } = item.kind else { continue };
            if !self.is_wanted(&item.path) {
                continue;
            }
            bytes.clear();
            if self.regex.is_some() {
                if !has_content || size > MAX_FILE_BYTES {
                    self.note_unsearched(&item.path);
                    continue;
                }
                reader.read_content(|piece| {
                    bytes.extend_from_slice(piece);
                    Ok(())
                })?;
            }
            self.look_in(&self.spell(&item.path), &bytes);
        }
        for path in &reader.left_out {
            self.note_unsearched(path);
        }
        self.found.matches.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(self.found)
    }

    fn is_wanted(&self, path: &[u8]) -> bool {
        match &self.glob {
            None => true,
            // It has a name in it as a listing spells that.
            Some(glob) if glob.glob().glob().contains('\0') => glob.is_match(spell_path(path)),
            Some(glob) => glob.is_match(OsStr::from_bytes(path)),
        }
    }

    /// The path that other file calls take for one below the searched folder.
    fn spell(&self, path: &[u8]) -> String {
        if self.prefix.is_empty() {
            spell_workspace_path(path)
        } else {
            format!("{}{}", self.prefix, spell_path(path))
        }
    }

    fn note_unsearched(&mut self, path: &[u8]) {
        self.found.truncated = true;
        if self.found.unsearched.len() < MAX_LEFT_OUT {
            self.found.unsearched.push(self.spell(path));
        }
    }

    fn look_in(&mut self, path: &str, bytes: &[u8]) {
        let mut add = |found| {
            if self.found.matches.len() < self.most {
                self.found.matches.push(found);
            } else {
                self.found.is_full = true;
                self.found.truncated = true;
            }
        };
        let Some(regex) = &self.regex else { return add(Match::new(path, 0, String::new())) };
        if bytes.contains(&0) {
            return;
        }
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        for (number, line) in (1..).zip(lines) {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if let Some(found) = regex.find(line) {
                let start = if line.len() > MAX_LINE_BYTES {
                    found.start().saturating_sub(MAX_LINE_BYTES / 3)
                } else {
                    0
                };
                let shown = &line[start..line.len().min(start + MAX_LINE_BYTES)];
                add(Match::new(path, number, String::from_utf8_lossy(shown).into_owned()));
            }
        }
    }
}
