//! Reads enough of git's config format to find the paths in it, without running git.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::policy::resolve::host_path::read_text;

/// Each `section.key` of a file, in lower case and without any subsection, with its value.
pub(super) fn read(file: &Path) -> Result<Vec<(String, String)>> {
    let text = read_text(file)?.unwrap_or_default().replace("\\\n", "");
    let (mut section, mut entries) = ("", Vec::new());
    for mut line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            section = header.split([' ', '\t', '.', ']']).next().unwrap_or_default();
            let end = header.split_once("\"]").or_else(|| header.split_once(']'));
            line = end.map_or("", |(_, rest)| rest.trim());
        }
        if line.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let (key, value) = line.split_once('=').unwrap_or((line, "true"));
            entries.push((format!("{section}.{}", key.trim()).to_lowercase(), unquoted(value)));
        }
    }
    Ok(entries)
}

fn unquoted(value: &str) -> String {
    let (mut text, mut is_quoted, mut chars) = (String::new(), false, value.chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => text.extend(chars.next()),
            _ => text.push(c),
        }
    }
    text.trim().to_owned()
}

/// The path that a value names, if a relative one starts at `base`.
pub(super) fn path(base: &Path, value: &str) -> PathBuf {
    match (value.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => base.join(value),
    }
}

/// The user's own files, whose `core.hooksPath` may be relative to each repository.
pub(super) fn global_files() -> Vec<PathBuf> {
    let in_home = |home: PathBuf| [".gitconfig", ".config/git/config"].map(|name| home.join(name));
    std::env::home_dir().into_iter().flat_map(in_home).collect()
}
