//! How a path inside a sandbox is written: `~` for the home folder, and names that are not UTF-8.
//!
//! A name may hold any byte but NUL, and a path here is a string. So each byte that is no part of
//! valid UTF-8 is spelled as NUL and two lower-case hex digits. No other spelling of such a name is
//! taken, and no escape can stand for text, so comparing two spellings is comparing the two names.

use std::fmt::Write;

use crate::policy::ResolvedPolicy;
use crate::text::quoted;
use crate::{Error, Result};

/// The home folder, unless the policy sets `HOME`.
pub const USUAL_HOME: &str = "/home/agent";

/// The longest path that Linux takes.
const MAX_PATH_BYTES: usize = 4095;

/// Refuses a path that could not name a file in a sandbox.
pub fn check_path(path: &str) -> Result<()> {
    match path_bytes(path)?.len() {
        0 => Err(refusal(path, "is empty", "use \".\" for the workspace")),
        1..=MAX_PATH_BYTES => Ok(()),
        _ => Err(refusal(path, "is longer than 4095 bytes", "use a shorter one")),
    }
}

fn refusal(path: &str, cause: &str, cure: &str) -> Error {
    Error::invalid_argument(format!("the path {} {cause}", quoted(path)), cure)
}

/// Spells a name or a path as file calls take it. UTF-8 stays as it is.
///
/// ```
/// assert_eq!(cagekit_core::spell_path(b"caf\xe9.txt"), "caf\0e9.txt");
/// ```
pub fn spell_path(bytes: &[u8]) -> String {
    let mut path = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        path.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(path, "\0{byte:02x}");
        }
    }
    path
}

/// Like [`spell_path`], for a path from the workspace that is to be used with nothing before it.
/// A first name of `~` gets `./`, or it would mean the home folder.
pub fn spell_workspace_path(bytes: &[u8]) -> String {
    let path = spell_path(bytes);
    if below_home(&path).is_some() { format!("./{path}") } else { path }
}

/// The bytes that a path stands for. It is the reverse of [`spell_path`].
pub fn path_bytes(path: &str) -> Result<Vec<u8>> {
    if !path.contains('\0') {
        return Ok(path.into());
    }
    match unescape(path) {
        Some(bytes) if !bytes.contains(&0) && spell_path(&bytes) == path => Ok(bytes),
        _ => Err(refusal(
            path,
            "has a NUL character that does not spell a byte outside UTF-8",
            "remove it, or give the name just as a listing does",
        )),
    }
}

fn unescape(path: &str) -> Option<Vec<u8>> {
    let mut pieces = path.split('\0');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend_from_slice(rest.as_bytes());
    }
    Some(bytes)
}

/// Puts `home` in the place of a first name of `~`.
pub fn expand_home(path: &str, home: &str) -> String {
    match below_home(path) {
        Some(rest) => format!("{home}{rest}"),
        None => path.to_owned(),
    }
}

fn below_home(path: &str) -> Option<&str> {
    path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl ResolvedPolicy {
    /// What `~` means inside, to file calls as to a shell.
    #[doc(hidden)]
    pub fn home_inside(&self) -> &str {
        self.env.get("HOME").map_or(USUAL_HOME, String::as_str)
    }
}

/// A path as a tool shows it. One with a line break or an escape in it becomes a JSON string, so it
/// cannot pass for two, and the model can copy it into its next call.
pub(crate) fn for_model(path: &str) -> String {
    if !path.contains(char::is_control) && !path.starts_with('"') {
        return path.to_owned();
    }
    let mut shown = String::new();
    for character in serde_json::Value::from(path).to_string().chars() {
        // JSON itself escapes only the control characters below the space.
        if character.is_control() {
            let _ = write!(shown, "\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}
