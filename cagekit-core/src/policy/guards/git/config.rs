//! Reads and writes git's config format, without running git.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

/// Section and key names are cut to this length. Every setting holds a copy of its section's name,
/// so this bounds memory use. No name that matters here is longer.
const MAX_NAME_BYTES: usize = 32;

/// One setting of a config file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Setting {
    /// `section.key`, in lower case.
    pub(super) name: String,
    pub(super) subsection: Option<Rc<[u8]>>,
    pub(super) value: Vec<u8>,
}

impl Setting {
    pub(super) fn new(name: &str, subsection: Option<&[u8]>, value: impl Into<Vec<u8>>) -> Self {
        Self { name: name.to_owned(), subsection: subsection.map(Rc::from), value: value.into() }
    }

    /// Parses a name as a command line or a variable spells it: `section.subsection.key`.
    pub(super) fn from_dotted(dotted: &str, value: Vec<u8>) -> Option<Self> {
        let (section, rest) = dotted.split_once('.')?;
        let (subsection, key) = match rest.rsplit_once('.') {
            Some((subsection, key)) => (Some(subsection.as_bytes()), key),
            None => (None, rest),
        };
        Some(Self::new(&format!("{section}.{key}").to_lowercase(), subsection, value))
    }

    pub(super) fn section(&self) -> &str {
        self.name.split_once('.').unwrap_or_default().0
    }

    pub(super) fn key(&self) -> &str {
        self.name.split_once('.').unwrap_or_default().1
    }

    pub(super) fn value_as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.value))
    }

    pub(super) fn is_false(&self) -> bool {
        let spellings: [&[u8]; 5] = [b"", b"0", b"false", b"no", b"off"];
        spellings.iter().any(|spelling| self.value.eq_ignore_ascii_case(spelling))
    }

    /// The line that opens this setting's section.
    pub(super) fn header_line(&self) -> Vec<u8> {
        let mut line = format!("[{}", self.section()).into_bytes();
        if let Some(subsection) = &self.subsection {
            line.push(b' ');
            line.extend(in_quotes(subsection));
        }
        line.extend(b"]\n");
        line
    }

    /// The setting's own line. As in git's own files, the value has quotes only if it needs them.
    pub(super) fn line(&self) -> Vec<u8> {
        let is_special = |byte: &u8| byte.is_ascii_control() || b" \"#;\\".contains(byte);
        let mut line = format!("\t{} = ", self.key()).into_bytes();
        if self.value.iter().any(is_special) {
            line.extend(in_quotes(&self.value));
        } else {
            line.extend(&self.value);
        }
        line.push(b'\n');
        line
    }
}

/// A setting, and where it stands in its file.
pub(super) struct LocatedSetting {
    pub(super) setting: Setting,
    /// From the key to the end of the value and of any comment after it, without the line ending.
    pub(super) range: Range<usize>,
    /// The header of the setting's section.
    pub(super) header: Range<usize>,
}

/// Returns the settings in a file. Git stops at a malformed line, but this parser carries on, so it
/// finds at least the settings that git does.
pub(super) fn parse(text: &[u8]) -> Vec<Setting> {
    locate(text).into_iter().map(|located| located.setting).collect()
}

/// Like [`parse`], and also says where each setting is.
pub(super) fn locate(text: &[u8]) -> Vec<LocatedSetting> {
    let byte_order_mark = "\u{feff}".as_bytes();
    let position = if text.starts_with(byte_order_mark) { byte_order_mark.len() } else { 0 };
    let mut bytes = Cursor { text, position };

    let mut settings = Vec::new();
    let mut section = String::new();
    let mut subsection = None;
    let mut header = 0..0;
    while let Some(byte) = bytes.peek() {
        let start = bytes.position;
        if byte == b'[' {
            bytes.advance();
            (section, subsection) = read_header(&mut bytes);
            header = start..bytes.position;
        } else if byte.is_ascii_alphabetic() {
            let name = format!("{section}.{}", read_name(&mut bytes));
            let value = read_value(&mut bytes);
            settings.push(LocatedSetting {
                setting: Setting { name, subsection: subsection.clone(), value },
                range: start..bytes.position,
                header: header.clone(),
            });
        } else if byte.is_ascii_whitespace() {
            bytes.advance();
        } else {
            bytes.skip_to_end_of_line();
        }
    }
    settings
}

/// Returns a file without the parts in `ranges`, which must be in order. A line that they leave blank
/// is removed too.
pub(super) fn without_ranges(
    text: &[u8],
    ranges: impl IntoIterator<Item = Range<usize>>,
) -> Vec<u8> {
    let mut kept = Vec::new();
    let mut position = 0;
    for range in ranges {
        kept.extend_from_slice(text.get(position..range.start).unwrap_or_default());
        position = range.end;

        let indent = kept.iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        kept.truncate(kept.len() - indent);
        let mut rest = Cursor { text, position };
        let starts_line = kept.last().is_none_or(|byte| *byte == b'\n');
        if starts_line && rest.advance_if(|byte| byte == b'\n').is_some() {
            position = rest.position;
        }
    }
    kept.extend_from_slice(text.get(position..).unwrap_or_default());
    kept
}

/// A position in a file. It reads CRLF as LF.
struct Cursor<'a> {
    text: &'a [u8],
    position: usize,
}

impl Cursor<'_> {
    fn is_at_crlf(&self) -> bool {
        self.text.get(self.position..self.position + 2) == Some(b"\r\n")
    }

    fn peek(&self) -> Option<u8> {
        if self.is_at_crlf() { Some(b'\n') } else { self.text.get(self.position).copied() }
    }

    fn advance(&mut self) -> Option<u8> {
        let byte = self.peek()?;
        self.position += if self.is_at_crlf() { 2 } else { 1 };
        Some(byte)
    }

    fn advance_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        if is_wanted(self.peek()?) { self.advance() } else { None }
    }

    fn skip_to_end_of_line(&mut self) {
        while self.advance_if(|byte| byte != b'\n').is_some() {}
    }
}

/// Reads the name of a section or a key, in lower case.
fn read_name(bytes: &mut Cursor<'_>) -> String {
    let mut name = String::new();
    while let Some(byte) = bytes.advance_if(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        if name.len() < MAX_NAME_BYTES {
            name.push(byte.to_ascii_lowercase().into());
        }
    }
    name
}

/// Reads `section]`, `section "subsection"]` or the older `section.subsection]`.
fn read_header(bytes: &mut Cursor<'_>) -> (String, Option<Rc<[u8]>>) {
    let section = read_name(bytes);
    let mut subsection = bytes.advance_if(|byte| byte == b'.').map(|_| Vec::new());
    let mut is_quoted = false;
    while let Some(byte) = bytes.advance_if(|byte| byte != b'\n') {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b']' if !is_quoted => break,
            b' ' | b'\t' if !is_quoted => {}
            b'\\' => subsection.get_or_insert_default().extend(bytes.advance()),
            _ => subsection.get_or_insert_default().push(byte),
        }
    }
    (section, subsection.map(Rc::from))
}

/// Reads the value that follows a key. A key with no `=` has the value `true`.
fn read_value(bytes: &mut Cursor<'_>) -> Vec<u8> {
    while bytes.advance_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
    if bytes.advance_if(|byte| byte == b'=').is_none() {
        bytes.skip_to_end_of_line();
        return b"true".to_vec();
    }
    let mut value = Vec::new();
    // Unquoted whitespace is held back, and is kept only if more of the value follows it.
    let mut blanks = Vec::new();
    let mut is_quoted = false;
    while let Some(byte) = bytes.advance_if(|byte| byte != b'\n') {
        if !is_quoted && matches!(byte, b'#' | b';') {
            bytes.skip_to_end_of_line();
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
            b'\\' => value.extend(bytes.advance().and_then(unescaped)),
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

/// Quotes a value or a subsection.
fn in_quotes(text: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in text {
        match byte {
            b'"' | b'\\' => quoted.extend([b'\\', byte]),
            b'\n' => quoted.extend(br"\n"),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'"');
    quoted
}

/// Formats settings as a config file.
pub(super) fn write(settings: &[Setting]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut last_header = Vec::new();
    for setting in settings {
        let header = setting.header_line();
        if header != last_header {
            text.extend_from_slice(&header);
            last_header = header;
        }
        text.extend(setting.line());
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
