//! Reads a page as lines of text, puts its frames together, and compares two readings.

use std::collections::{HashMap, HashSet};

use cagekit_core::text::inert;
use serde_json::{Value, json};

use super::failure::{Failure, Step};
use super::page::{Browser, World};
use super::state::{brief, cut};

/// The most text in a snapshot. The script counts UTF-16 units, so other scripts than Latin get more.
const MAX_SNAPSHOT_UNITS: usize = 4 << 20;
const MAX_SNAPSHOT_BYTES: usize = 12 << 20;
const MAX_LINES: usize = 250_000;
const PAGE_BYTES: usize = 20 * 1024;
const MAX_FRAMES: usize = 32;
/// How many times the page is searched for closed shadow roots, which may lie in one another.
const SHADOW_ROOT_ROUNDS: usize = 4;
const MAX_SHADOW_ROOTS: usize = 500;

/// A page's accessibility tree, one node on each line.
pub(super) struct Snapshot {
    /// See [`Browser::document`].
    pub(super) document: (u64, u64),
    pub(super) url: String,
    pub(super) title: String,
    pub(super) text: String,
    /// Whether the page has more than a snapshot can hold.
    pub(super) is_cut: bool,
    pub(super) frames: Vec<Frame>,
    /// The ref of the first element at the place that the URL's fragment names.
    target_ref: Option<u64>,
    /// How much text the frames have sent, including that which is not in `text` yet.
    received_bytes: usize,
}

pub(super) struct Frame {
    pub(super) world: World,
    /// See [`Element::frames`](super::page::Element::frames).
    pub(super) outer: Vec<(World, u64)>,
}

impl Browser {
    pub(super) async fn take_snapshot(&mut self) -> Step<Snapshot> {
        let mut snapshot = Snapshot {
            document: self.document()?,
            url: String::new(),
            title: String::new(),
            text: String::new(),
            is_cut: false,
            frames: Vec::new(),
            target_ref: None,
            received_bytes: 0,
        };
        let main = Frame { world: self.main_world().await?, outer: Vec::new() };
        self.read_frame(main, 0, &mut snapshot).await?;

        let last_line_end = memchr::memchr_iter(b'\n', snapshot.text.as_bytes()).nth(MAX_LINES);
        if let Some(end) = last_line_end {
            snapshot.text.truncate(end + 1);
            snapshot.is_cut = true;
        }
        // The browser would otherwise keep every element that was looked up.
        let release =
            self.command("Runtime.releaseObjectGroup", json!({ "objectGroup": "cagekit" }))?;
        self.connection().notify(release).await;
        Ok(snapshot)
    }

    /// Appends a frame's lines, each inner frame's in its place.
    async fn read_frame(&mut self, frame: Frame, depth: u64, snapshot: &mut Snapshot) -> Step<()> {
        let world = frame.world;
        let outer = frame.outer.clone();
        snapshot.frames.push(frame);
        let reading = self.run_snapshot_script(world, depth, snapshot.received_bytes).await?;
        snapshot.is_cut |= reading["isCut"] == true;
        if outer.is_empty() {
            snapshot.url = cut(reading["url"].as_str().unwrap_or_default(), 1000);
            snapshot.title = brief(&reading["title"]);
            snapshot.target_ref = reading["targetRef"].as_u64();
        }

        // Only the text and the frames' places are held while the inner frames are read.
        let mut parts = Vec::new();
        for part in reading["parts"].as_array().into_iter().flatten().take(MAX_FRAMES * 4) {
            let text = part.as_str().unwrap_or_default();
            let kept = text.floor_char_boundary(MAX_SNAPSHOT_BYTES - snapshot.received_bytes);
            snapshot.received_bytes += kept;
            snapshot.is_cut |= kept < text.len();
            parts.push((inert(&text[..kept]), part["ref"].as_u64().zip(part["depth"].as_u64())));
        }
        drop(reading);

        for (lines, inner_frame) in parts {
            snapshot.text += &lines;
            if inner_frame.is_some() && snapshot.frames.len() == MAX_FRAMES {
                snapshot.is_cut = true;
            } else if let Some((number, depth)) = inner_frame {
                let outer = [&[(world, number)], outer.as_slice()].concat();
                let read_inner = async {
                    let node = self.describe_node(world, number).await?;
                    let inner =
                        Frame { world: self.world_of(&brief(&node["frameId"])).await?, outer };
                    Box::pin(self.read_frame(inner, depth, snapshot)).await
                };
                match read_inner.await {
                    Err(Failure::Refused(_)) => {
                        snapshot.text += "- note: that frame cannot be read; navigate to its URL\n"
                    }
                    result => result?,
                }
            }
        }
        Ok(())
    }

    async fn run_snapshot_script(
        &mut self,
        world: World,
        depth: u64,
        used_bytes: usize,
    ) -> Step<Value> {
        let mut reading = Value::Null;
        for _ in 0..SHADOW_ROOT_ROUNDS {
            let max_units = MAX_SNAPSHOT_UNITS.saturating_sub(used_bytes);
            let max_milliseconds = self.answer_timeout.as_secs_f64() * 500.0;
            let arguments = json!([self.next_ref, depth, max_units, max_milliseconds]);
            reading = self.run(world, "snapshot", arguments).await?;
            let new_refs = reading["newRefs"].as_u64().unwrap_or_default();
            self.next_ref += new_refs.min(MAX_SNAPSHOT_UNITS as u64);
            if reading["hasSuspects"] != true || !self.open_closed_shadow_roots(world).await? {
                break;
            }
        }
        Ok(reading)
    }

    /// No script can reach a closed shadow root, but the debugger can. This hands the script those of
    /// the elements that it suspects, and returns whether there were any.
    async fn open_closed_shadow_roots(&self, world: World) -> Step<bool> {
        let options = json!({ "serializationOptions": {
            "serialization": "deep",
            "maxDepth": 1,
            "additionalParameters": { "includeShadowTree": "none", "maxNodeDepth": 0 },
        }});
        let suspects = match self.evaluate(world, "cagekit.takeSuspects()", options).await {
            Ok(suspects) => suspects,
            // The elements' attributes have made the answer too large.
            Err(Failure::Explained(_)) => return Ok(false),
            Err(failure) => return Err(failure),
        };

        let mut has_found = false;
        let elements = suspects["deepSerializedValue"]["value"].as_array().into_iter().flatten();
        for element in elements.take(MAX_SHADOW_ROOTS) {
            let Some(node_id) = element["value"]["shadowRoot"]["value"]["backendNodeId"].as_u64()
            else {
                continue;
            };
            let params = json!({ "backendNodeId": node_id, "executionContextId": world.0, "objectGroup": "cagekit" });
            let root = self.call("DOM.resolveNode", params).await?;
            let adopt = json!({
                "objectId": brief(&root["object"]["objectId"]),
                "functionDeclaration": "function () { cagekit.addShadowRoot(this) }",
            });
            self.call("Runtime.callFunctionOn", adopt).await?;
            has_found = true;
        }
        Ok(has_found)
    }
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
