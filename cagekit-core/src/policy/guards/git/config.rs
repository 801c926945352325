//! Reads and writes git's config format, without running git.

use std::ffi::OsStr;
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

/// Section and key names are cut to this length. Every setting holds a copy of its section's name,
/// so this bounds memory use. No name that matters here is longer.
const MAX_NAME_BYTES: usize = 32;

/// One setting of a config file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Setting {
    /// `section.key`, in lower case.
    pub(super) name: String,
    pub(super) subsection: Option<Rc<[u8]>>,
    pub(super) value: Vec<u8>,
}

impl Setting {
    /// Parses a name as a command line or a variable spells it: `section.subsection.key`. The
    /// subsection is dropped.
    pub(super) fn from_dotted(dotted: &str, value: Vec<u8>) -> Option<Self> {
        let (section, _) = dotted.split_once('.')?;
        let (_, key) = dotted.rsplit_once('.')?;
        Some(Self { name: format!("{section}.{key}").to_lowercase(), subsection: None, value })
    }

    pub(super) fn value_as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.value))
    }

    pub(super) fn is_false(&self) -> bool {
        let spellings: [&[u8]; 5] = [b"", b"0", b"false", b"no", b"off"];
        spellings.iter().any(|spelling| self.value.eq_ignore_ascii_case(spelling))
    }
}

/// Returns the settings in a file. Git stops at a malformed line, but this parser carries on, so it
/// finds at least the settings that git does.
pub(super) fn parse(text: &[u8]) -> Vec<Setting> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    // Read CRLF as LF, by dropping the CR.
    let starts_crlf = |index: usize| text.get(index..index + 2) == Some(b"\r\n");
    let kept = text.iter().enumerate().filter(|(index, _)| !starts_crlf(*index));
    let mut bytes = kept.map(|(_, byte)| *byte).peekable();

    let mut settings = Vec::new();
    let mut section = String::new();
    let mut subsection = None;
    while let Some(&byte) = bytes.peek() {
        if byte == b'[' {
            bytes.next();
            (section, subsection) = read_header(&mut bytes);
        } else if byte.is_ascii_alphabetic() {
            let name = format!("{section}.{}", read_name(&mut bytes));
            settings.push(Setting {
                name,
                subsection: subsection.clone(),
                value: read_value(&mut bytes),
            });
        } else if byte.is_ascii_whitespace() {
            bytes.next();
        } else {
            skip_line(&mut bytes);
        }
    }
    settings
}

/// Reads the name of a section or a key, in lower case.
fn read_name(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> String {
    let mut name = String::new();
    while let Some(byte) = bytes.next_if(|byte| byte.is_ascii_alphanumeric() || *byte == b'-') {
        if name.len() < MAX_NAME_BYTES {
            name.push(byte.to_ascii_lowercase().into());
        }
    }
    name
}

/// Reads `section]`, `section "subsection"]` or the older `section.subsection]`.
fn read_header(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> (String, Option<Rc<[u8]>>) {
    let section = read_name(bytes);
    let mut subsection = bytes.next_if_eq(&b'.').map(|_| Vec::new());
    let mut is_quoted = false;
    while let Some(byte) = bytes.next_if(|byte| *byte != b'\n') {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b']' if !is_quoted => break,
            b' ' | b'\t' if !is_quoted => {}
            b'\\' => subsection.get_or_insert_default().extend(bytes.next()),
            _ => subsection.get_or_insert_default().push(byte),
        }
    }
    (section, subsection.map(Rc::from))
}

/// Reads the value that follows a key. A key with no `=` has the value `true`.
fn read_value(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> Vec<u8> {
    while bytes.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
    if bytes.next_if_eq(&b'=').is_none() {
        skip_line(bytes);
        return b"true".to_vec();
    }
    let mut value = Vec::new();
    // Unquoted whitespace is held back, and is kept only if more of the value follows it.
    let mut blanks = Vec::new();
    let mut is_quoted = false;
    while let Some(byte) = bytes.next_if(|byte| *byte != b'\n') {
        if !is_quoted && matches!(byte, b'#' | b';') {
            skip_line(bytes);
            break;
        }
        if !is_quoted && byte.is_ascii_whitespace() {
            if !value.is_empty() {
                blanks.push(byte);
            }
            continue;
        }
        value.append(&mut blanks);
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => value.extend(bytes.next().and_then(unescaped)),
            _ => value.push(byte),
        }
    }
    value
}

/// Decodes the byte that follows a backslash. A newline there only continues the line, so it gives
/// nothing.
fn unescaped(byte: u8) -> Option<u8> {
    match byte {
        b'\n' => None,
        b'n' => Some(b'\n'),
        b't' => Some(b'\t'),
        b'b' => Some(0x08),
        _ => Some(byte),
    }
}

fn skip_line(bytes: &mut impl Iterator<Item = u8>) {
    bytes.find(|byte| *byte == b'\n');
}

/// Formats settings as a config file. Nothing is escaped, so no value or subsection may hold a
/// quote, a backslash or a newline.
pub(super) fn write(settings: &[Setting]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut last_header = Vec::new();
    for setting in settings {
        let (section, key) = setting.name.split_once('.').unwrap_or_default();
        let header = match setting.subsection.as_deref() {
            Some(subsection) => [b"[", section.as_bytes(), b" \"", subsection, b"\"]\n"].concat(),
            None => format!("[{section}]\n").into_bytes(),
        };
        if header != last_header {
            text.extend_from_slice(&header);
            last_header = header;
        }
        text.extend([b"\t", key.as_bytes(), b" = \"", &setting.value, b"\"\n"].concat());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hooks_path(text: &str) -> Option<String> {
        let settings = parse(text.as_bytes());
        let setting = settings.into_iter().rfind(|setting| setting.name == "core.hookspath")?;
        Some(String::from_utf8(setting.value).unwrap())
    }

    #[test]
    fn each_spelling_gives_the_value_that_git_reads() {
        for (text, expected) in [
            ("[core]\n\thooksPath = a", "a"),
            ("\u{feff}[CORE] HooksPath=a b  # note", "a b"),
            ("[core]\r\nhooksPath = a\\\r\nb\r\n", "ab"),
            ("[core]\n# A comment is not continued \\\nhooksPath = a", "a"),
            ("[core]\nx = y\\\\\nhooksPath = \" a;#\"", " a;#"),
            ("[a \"]\\\"\"] x\n[core]hooksPath = a\\tb", "a\tb"),
        ] {
            assert_eq!(hooks_path(text).as_deref(), Some(expected), "{text}");
        }
        assert_eq!(hooks_path("[core]\nx = y\\\nhooksPath = a"), None);
    }
}
