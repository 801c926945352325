//! A page as lines of text: its pages, a search in it, and how it differs from an earlier reading.

use std::collections::{HashMap, HashSet};

use super::state::World;

const PAGE_BYTES: usize = 20 * 1024;

/// A page's accessibility tree, one node on each line.
pub(super) struct Snapshot {
    /// The tab's number, and how many documents that tab had shown.
    pub(super) document: (u64, u64),
    pub(super) url: String,
    pub(super) title: String,
    pub(super) text: String,
    /// Whether the page has more than a snapshot can hold.
    pub(super) is_cut: bool,
    pub(super) frames: Vec<Frame>,
    /// The ref of the first element at the place that the URL's fragment names.
    pub(super) target_ref: Option<u64>,
    /// How much text the frames have sent, including that which is not in `text` yet.
    pub(super) received_bytes: usize,
}

pub(super) struct Frame {
    pub(super) world: World,
    /// The frames around it, innermost first: the world that has each frame's element, and its ref.
    pub(super) outer: Vec<(World, u64)>,
}

impl Snapshot {
    /// Returns the number of the page that has the place which the URL's fragment names, or 1.
    pub(super) fn page_of_target(&self) -> usize {
        let Some(number) = self.target_ref else { return 1 };
        let marker = format!("[ref=e{number}]");
        pages(&self.text)
            .iter()
            .position(|page| page.contains(&marker))
            .map_or(1, |index| index + 1)
    }

    /// Returns the line of the element with this ref, and the lines below it.
    pub(super) fn subtree(&self, number: u64) -> String {
        let marker = format!("[ref=e{number}]");
        let indent = |line: &str| line.len() - line.trim_start().len();
        let mut lines = self.text.split_inclusive('\n').skip_while(|line| !line.contains(&marker));
        let Some(first) = lines.next() else { return String::new() };
        let inner = lines.take_while(|line| indent(line) > indent(first));
        [first]
            .into_iter()
            .chain(inner)
            .map(|line| line.get(indent(first)..).unwrap_or(line))
            .collect()
    }

    /// Describes how this snapshot differs from an `earlier` one of the same document. Returns `None`
    /// if the page itself would say that better: if it was reordered, or mostly replaced.
    pub(super) fn changes_since(&self, earlier: &Self) -> Option<String> {
        let added = lines_missing_from(&self.text, &earlier.text);
        let mut removed = lines_missing_from(&earlier.text, &self.text);
        let changed_refs: HashSet<&str> = added.iter().filter_map(|line| ref_in(line)).collect();
        removed.retain(|line| ref_in(line).is_none_or(|name| !changed_refs.contains(name)));

        let mut changes = String::new();
        for (heading, lines) in [("New or changed:\n", &added), ("Gone:\n", &removed)] {
            if !lines.is_empty() {
                changes += heading;
                changes += &first_lines(
                    lines,
                    if heading.starts_with("New") { PAGE_BYTES * 3 / 4 } else { 1024 },
                );
            }
        }
        let is_reordered = changes.is_empty() && self.text != earlier.text;
        let is_mostly_new = added.len() + removed.len() > self.text.lines().count();
        (!is_reordered && !is_mostly_new).then_some(changes)
    }
}

/// Returns a test of whether a snapshot's line has `text`, whatever its case.
pub(super) fn line_matcher(text: &str) -> impl Fn(&str) -> bool + use<> {
    let wanted = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    // A name is written as a JSON string.
    let escaped = wanted.replace('\\', "\\\\").replace('"', "\\\"");
    move |line| {
        // The role and the ref are not the page's words.
        let line = line.trim_start_matches([' ', '-']);
        let mut words = line.trim_start_matches(|c: char| c.is_ascii_lowercase()).to_lowercase();
        if let Some(name) = ref_in(line) {
            words = words.replacen(&format!("[ref={name}]"), "", 1);
        }
        words.contains(&wanted) || words.contains(&escaped)
    }
}

/// Returns the lines of a snapshot that have `text`, each with its neighbours and its page's number.
pub(super) fn find_lines(snapshot: &str, text: &str) -> String {
    const NEIGHBOURS: usize = 2;
    let has_text = line_matcher(text);
    let mut found = String::new();
    for (number, page) in (1..).zip(pages(snapshot)) {
        let lines: Vec<&str> = page.split_inclusive('\n').collect();
        let mut shown_end = None;
        for index in (0..lines.len()).filter(|&index| has_text(lines[index])) {
            let mut start = index.saturating_sub(NEIGHBOURS);
            match shown_end {
                Some(end) if end >= start => start = end,
                _ => found += &format!("[On page {number}]\n"),
            }
            let end = lines.len().min(index + NEIGHBOURS + 1);
            found += &lines[start..end].concat();
            shown_end = Some(end);
        }
    }
    found
}

/// Returns the lines of `text` that `other` has not, or has fewer times.
fn lines_missing_from<'a>(text: &'a str, other: &str) -> Vec<&'a str> {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for line in other.split_inclusive('\n') {
        *counts.entry(line).or_default() += 1;
    }
    let mut missing = Vec::new();
    for line in text.split_inclusive('\n') {
        match counts.get_mut(line) {
            Some(count @ 1..) => *count -= 1,
            _ => missing.push(line),
        }
    }
    missing
}

fn ref_in(line: &str) -> Option<&str> {
    Some(line.split_once("[ref=")?.1.split_once(']')?.0)
}

fn first_lines(lines: &[&str], max_bytes: usize) -> String {
    let indent = lines.iter().map(|line| line.len() - line.trim_start_matches(' ').len()).min();
    let mut text = String::new();
    for (index, line) in lines.iter().enumerate() {
        if text.len() + line.len() > max_bytes {
            return text + &format!("[and {} more lines]\n", lines.len() - index);
        }
        text += &line[indent.unwrap_or(0)..];
    }
    text
}

/// Splits text into pages at the ends of lines. Empty text has one page.
pub(super) fn pages(mut text: &str) -> Vec<&str> {
    let mut pages = Vec::new();
    while text.len() > PAGE_BYTES {
        let limit = text.floor_char_boundary(PAGE_BYTES);
        let (page, rest) = text.split_at(text[..limit].rfind('\n').map_or(limit, |end| end + 1));
        pages.push(page);
        text = rest;
    }
    pages.push(text);
    pages
}
