//! Describes the caller's terminal to the command.
//!
//! Programs look `TERM` up in the terminfo database. The caller's entry may be in a place that the
//! sandbox cannot see, so the entry itself travels in `TERMINFO`, where ncurses 6.1 and later
//! accept it. That needs no file, and so works the same on every backend.

use std::collections::BTreeMap;
use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use cagekit::policy::ResolvedPolicy;
use cagekit_core::host::{WritableGrants, path_in_variable};

/// The variables that say what a terminal can do, or whether the user wants colour. Those that
/// lead to the terminal's own socket, such as `TMUX`, would be of no use inside.
const VARIABLES: [&str; 13] = [
    "TERM",
    "COLORTERM",
    "COLORFGBG",
    "NO_COLOR",
    "FORCE_COLOR",
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "LC_TERMINAL",
    "LC_TERMINAL_VERSION",
    "VTE_VERSION",
    "KONSOLE_VERSION",
];

/// The terminal that stands in for one with no entry. Today's terminals all imitate it.
const FALLBACK_TERM: &str = "xterm-256color";

/// The values of `TERM` that say that there is no real terminal.
const NO_TERMINAL: [&str; 3] = ["", "dumb", "unknown"];

const SYSTEM_FOLDERS: [&str; 3] = ["/lib/terminfo", "/usr/share/terminfo", "/usr/lib/terminfo"];

/// The first bytes of a compiled entry, with 16-bit and with 32-bit numbers.
const MAGIC_NUMBERS: [[u8; 2]; 2] = [[0x1a, 0x01], [0x1e, 0x02]];
/// The largest entry that ncurses reads.
const MAX_ENTRY_BYTES: u64 = 32 * 1024;

/// Returns the variables that describe the terminal. The policy's values win over the caller's.
///
/// `has_callers_system` says whether the sandbox sees this machine's system folders.
pub(crate) fn env_vars(
    policy: &ResolvedPolicy,
    has_callers_system: bool,
) -> BTreeMap<&'static str, String> {
    let mut variables = BTreeMap::new();
    for name in VARIABLES {
        if let Some(value) = policy.env.get(name).cloned().or_else(|| env::var(name).ok()) {
            variables.insert(name, value);
        }
    }

    let Some(term) = variables.get("TERM") else { return variables };
    if policy.env.contains_key("TERMINFO") || policy.env.contains_key("TERMINFO_DIRS") {
        return variables;
    }

    if let Ok(inline) = env::var("TERMINFO")
        && (inline.starts_with("b64:") || inline.starts_with("hex:"))
    {
        variables.insert("TERMINFO", inline);
        return variables;
    }

    let grants = policy.writable_grants();
    let mut entry = find_entry(term, &grants);
    let may_replace = !policy.env.contains_key("TERM") && !NO_TERMINAL.contains(&term.as_str());
    if entry.is_none() && may_replace {
        entry = find_entry(FALLBACK_TERM, &grants);
        if entry.is_some() {
            variables.insert("TERM", FALLBACK_TERM.to_owned());
        }
    }

    if let Some(entry) = entry
        && !(has_callers_system && entry.is_in_system)
    {
        variables.insert("TERMINFO", format!("b64:{}", BASE64_URL_SAFE.encode(entry.bytes)));
    }
    variables
}

/// A terminal's compiled description.
struct Entry {
    bytes: Vec<u8>,
    /// Whether a sandbox that has the host's system finds the entry by itself.
    is_in_system: bool,
}

/// Finds a terminal's entry where ncurses would.
fn find_entry(term: &str, grants: &WritableGrants) -> Option<Entry> {
    let initial = term.chars().next().filter(char::is_ascii_alphanumeric)?;
    if term.contains('/') {
        return None;
    }

    for folder in search_path() {
        // macOS names the subfolder by the initial's code.
        for subfolder in [initial.to_string(), format!("{:02x}", u32::from(initial))] {
            if let Some(bytes) = read_entry(&folder.join(subfolder).join(term), grants) {
                let is_in_system = SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system));
                return Some(Entry { bytes, is_in_system });
            }
        }
    }
    None
}

fn search_path() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    folders.extend(path_in_variable("TERMINFO"));
    folders.extend(env::home_dir().map(|home| home.join(".terminfo")));
    folders.extend(env::split_paths(&env::var_os("TERMINFO_DIRS").unwrap_or_default()));
    folders.push("/etc/terminfo".into());
    folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
    folders.retain(|folder| folder.is_absolute());
    folders
}

/// Reads a compiled entry. Any other file stays outside, as does one that a planted link leads to.
fn read_entry(path: &Path, grants: &WritableGrants) -> Option<Vec<u8>> {
    let path = grants.follow_unless_planted("a terminfo entry", path).ok()?;
    if !path.is_file() {
        return None;
    }

    let mut entry = Vec::new();
    grants.open(&path).ok()?.take(MAX_ENTRY_BYTES + 1).read_to_end(&mut entry).ok()?;
    let is_entry = MAGIC_NUMBERS.iter().any(|magic| entry.starts_with(magic));
    (is_entry && entry.len() as u64 <= MAX_ENTRY_BYTES).then_some(entry)
}
