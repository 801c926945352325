//! Merges a sandbox's changes to its copy of a repository's config into the host's config.
//!
//! The merge has three sides: the *base*, which is the copy as the sandbox got it, the *copy* as the
//! sandbox left it, and the *host's* file as it is now. The copy is hostile. None of its text is
//! taken over: a setting that passes the allowlist is written anew.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::config::{self, Setting};
use super::without_credentials;

/// The maximum length of a subsection in the copy, and of a value that is taken over.
const MAX_TEXT_BYTES: usize = 1024;
/// The maximum number of settings that one sandbox may change.
const MAX_CHANGES: usize = 2048;

const BOOLEANS: [&str; 8] = ["true", "false", "yes", "no", "on", "off", "1", "0"];

/// The values that a setting may have, to reach the host.
enum Allowed {
    /// A boolean, or one of these words.
    BooleanOr(&'static [&'static str]),
    OneOf(&'static [&'static str]),
    RefName,
    /// A remote that the host's config already has.
    KnownRemote,
}

/// The allowlist. None of these settings names a program, a path or a server.
///
/// A new remote is not harmless: the host's git would contact it with the user's credentials, past
/// the sandbox's network rules. Nor is `user.name`, which would go into the user's own commits.
fn allowed_values(key: &Key) -> Option<Allowed> {
    Some(match (key.name.as_str(), key.subsection.is_some()) {
        ("branch.remote", true) => Allowed::KnownRemote,
        ("branch.merge" | "branch.gh-merge-base" | "branch.vscode-merge-base", true) => {
            Allowed::RefName
        }
        ("branch.rebase", true) | ("pull.rebase", false) => Allowed::BooleanOr(&["merges"]),
        ("merge.ff" | "pull.ff", false) => Allowed::BooleanOr(&["only"]),
        ("merge.conflictstyle", false) => Allowed::OneOf(&["merge", "diff3", "zdiff3"]),
        ("fetch.prune" | "push.autosetupremote" | "rebase.autosquash", false) => {
            Allowed::BooleanOr(&[])
        }
        _ => return None,
    })
}

/// The full name of a setting. A file may give it several values.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    subsection: Option<Rc<[u8]>>,
    /// `section.key`, in lower case.
    name: String,
}

impl Key {
    fn of(setting: &Setting) -> Self {
        Self { subsection: setting.subsection.clone(), name: setting.name.clone() }
    }

    /// The name as `git config` takes it.
    fn dotted(&self) -> String {
        match (&self.subsection, self.name.split_once('.')) {
            (Some(subsection), Some((section, key))) => {
                format!("{section}.{}.{key}", String::from_utf8_lossy(subsection))
            }
            _ => self.name.clone(),
        }
    }

    /// If this is one of the two settings that make up a branch's upstream, returns the other.
    fn other_half_of_upstream(&self) -> Option<Self> {
        let name = match self.name.as_str() {
            "branch.remote" => "branch.merge",
            "branch.merge" => "branch.remote",
            _ => return None,
        };
        Some(Self { subsection: self.subsection.clone(), name: name.to_owned() })
    }
}

/// The values of each setting of a file, in order.
#[derive(Default, PartialEq)]
struct Values(BTreeMap<Key, Vec<Vec<u8>>>);

impl Values {
    fn parse(text: &[u8]) -> Result<Self, String> {
        let mut values = Self::default();
        for setting in config::parse(text) {
            // Every setting of a section is compared by the section's name, so a long one is slow.
            if setting.subsection.as_ref().is_some_and(|name| name.len() > MAX_TEXT_BYTES) {
                return Err(format!("a section's name is longer than {MAX_TEXT_BYTES} bytes"));
            }
            values.0.entry(Key::of(&setting)).or_default().push(setting.value);
        }
        Ok(values)
    }

    fn get(&self, key: &Key) -> &[Vec<u8>] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// The names of the remotes, and whatever else a branch already uses as its remote.
    fn remotes(&self) -> BTreeSet<&[u8]> {
        // A dot stands for the repository itself.
        let mut remotes = BTreeSet::from([b".".as_slice()]);
        for (key, values) in &self.0 {
            match key.name.as_str() {
                "remote.url" => remotes.extend(key.subsection.as_deref()),
                "branch.remote" => remotes.extend(values.iter().map(Vec::as_slice)),
                _ => {}
            }
        }
        remotes
    }
}

/// The result of a merge. The settings are named as `git config` takes them.
pub(super) struct Merged {
    /// The new content of the host's file.
    pub(super) text: Vec<u8>,
    pub(super) applied: Vec<String>,
    /// The changes that the allowlist refused.
    pub(super) refused: Vec<String>,
    /// The changes to settings that the host has changed too. The host's value stays.
    pub(super) conflicting: Vec<String>,
}

/// Merges the three sides. The error says why nothing could be merged.
pub(super) fn merge(base: &[u8], copy: &[u8], host_text: &[u8]) -> Result<Merged, String> {
    let base = Values::parse(base)?;
    let copy = Values::parse(copy)?;
    // The other two sides have no credentials, so this one must be compared without them too.
    let host = Values::parse(&without_credentials(host_text))?;

    let mut changed: BTreeSet<&Key> = base.0.keys().chain(copy.0.keys()).collect();
    changed.retain(|key| copy.get(key) != base.get(key) && copy.get(key) != host.get(key));
    if changed.len() > MAX_CHANGES {
        return Err(format!("more than {MAX_CHANGES} settings have changed"));
    }

    let remotes = host.remotes();
    let is_refused = |key: &Key| !is_harmless(key, copy.get(key), &remotes);
    let is_conflicting = |key: &Key| host.get(key) != base.get(key);

    let mut accepted = BTreeMap::new();
    let mut refused = Vec::new();
    let mut conflicting = Vec::new();
    for &key in &changed {
        // Half of an upstream would name the wrong branch, so the two halves share one fate.
        let other_half = key.other_half_of_upstream();
        let other_half = other_half.as_ref();
        if is_refused(key) || other_half.is_some_and(|key| changed.contains(key) && is_refused(key))
        {
            refused.push(key.dotted());
        } else if is_conflicting(key)
            || other_half.is_some_and(|key| is_conflicting(key) && host.get(key) != copy.get(key))
        {
            conflicting.push(key.dotted());
        } else {
            accepted.insert(key.clone(), copy.get(key).first().cloned());
        }
    }

    let applied = accepted.keys().map(Key::dotted).collect();
    Ok(Merged { text: apply(host_text, &accepted)?, applied, refused, conflicting })
}

/// Whether the host's config may get these values for `key`. With none, the setting is removed.
fn is_harmless(key: &Key, values: &[Vec<u8>], remotes: &BTreeSet<&[u8]>) -> bool {
    let Some(allowed) = allowed_values(key) else { return false };
    let value = match values {
        [] => return true,
        [value] => value.as_slice(),
        _ => return false,
    };
    let is_among = |words: &[&str]| words.iter().any(|word| word.as_bytes() == value);
    let is_allowed_value = match allowed {
        Allowed::BooleanOr(words) => is_among(&BOOLEANS) || is_among(words),
        Allowed::OneOf(words) => is_among(words),
        Allowed::RefName => is_ref_name(value),
        Allowed::KnownRemote => remotes.contains(value),
    };
    is_allowed_value && key.subsection.as_deref().is_none_or(is_ref_name)
}

/// Whether text is a plain name of a branch or a ref. This is stricter than git, so that the name
/// is safe in a refspec, as an argument, and in a shell's prompt.
fn is_ref_name(text: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(text) else { return false };
    let is_plain = |character: char| character.is_alphanumeric() || "#+,-./=@_".contains(character);
    (1..=MAX_TEXT_BYTES).contains(&text.len())
        && !text.starts_with(['-', '+', '/', '.'])
        && !text.contains("..")
        && text.chars().all(is_plain)
}

/// Gives each key its new value in the host's text, or removes it. All other lines stay as they are.
fn apply(text: &[u8], changes: &BTreeMap<Key, Option<Vec<u8>>>) -> Result<Vec<u8>, String> {
    if changes.is_empty() {
        return Ok(text.to_vec());
    }
    let mut expected = Values::parse(text)?;
    let mut added = Vec::new();
    for (key, value) in changes {
        expected.0.remove(key);
        if let Some(value) = value {
            expected.0.insert(key.clone(), vec![value.clone()]);
            added.push(Setting::new(&key.name, key.subsection.as_deref(), value.as_slice()));
        }
    }

    let located = config::locate(text);
    let mut removed = Vec::new();
    for section in located.chunk_by(|first, second| first.header == second.header) {
        let old = section.iter().filter(|old| changes.contains_key(&Key::of(&old.setting)));
        let ranges: Vec<_> = old.map(|old| old.range.clone()).collect();
        if ranges.len() == section.len() {
            removed.extend(section.first().map(|first| first.header.clone()));
        }
        removed.extend(ranges);
    }

    let mut edited = config::without_ranges(text, removed);
    if !edited.is_empty() && !edited.ends_with(b"\n") {
        edited.push(b'\n');
    }
    edited.extend(config::write(&added));

    // An odd end of the file, such as a backslash, could give the new lines another meaning.
    if Values::parse(&edited)? != expected {
        return Err("the host's file is malformed".to_owned());
    }
    Ok(edited)
}
