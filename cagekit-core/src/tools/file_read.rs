//! The `file_read` tool.

use async_trait::async_trait;
use encoding_rs::{Encoding, ISO_2022_JP, UTF_8};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pictures::{MAX_IMAGE_FILE_BYTES, Picture};
use super::{PAGE_BYTES, Tool, ToolContext, ToolResult, add_note, parse_arguments, schema_for};
use crate::files::encoding::{self, ENCODING_ADVICE, MALFORMED, TextCursor};
use crate::text::quoted;
use crate::{Error, Files, Result};

/// How much of a file is read to tell an image, or to find a byte-order mark.
const HEAD_BYTES: u64 = 1024;
/// How far into a file to search for `start_line`.
const MAX_SCAN_BYTES: u64 = 256 << 20;
/// How much of the file that search reads at once.
const SCAN_CHUNK_BYTES: u64 = 1 << 20;

pub(super) struct FileRead;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The file's path. A relative one starts at the workspace.
    path: String,
    /// The first line to show, counting from 1.
    start_line: Option<u64>,
    /// The last line to show.
    end_line: Option<u64>,
    /// Whether to put each line's number and a tab before it.
    line_numbers: Option<bool>,
    /// How many lines to show at most.
    max_lines: Option<usize>,
    /// The byte to start at, to continue a result that was cut. Lines count from there.
    byte_offset: Option<u64>,
    /// The file's encoding, such as `windows-1252` or `shift_jis`, if it is not UTF-8.
    encoding: Option<String>,
}

#[async_trait]
impl Tool for FileRead {
    fn name(&self) -> &str {
        "file_read"
    }

    fn description(&self) -> &str {
        "Read a text file in the sandbox, or look at a PNG, JPEG, GIF or WebP image. A long file \
         comes a page at a time, and the last line of the result then says how to get the next."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments {
            path,
            start_line,
            end_line,
            line_numbers,
            max_lines,
            byte_offset,
            encoding,
        } = parse_arguments(arguments)?;
        let files = sandbox.files();
        let named_encoding = encoding.as_deref().map(encoding::for_label).transpose()?;
        let head = files.read_range(&path, 0, HEAD_BYTES).await?;
        // Some signatures are plain letters, but every image has a NUL in its header.
        if Picture::is_image(&head) && head.contains(&0) {
            return read_image(files, &path).await;
        }
        let encoding = encoding::declared(&head, named_encoding).unwrap_or(UTF_8);

        let first_offset = aligned_offset(&head, encoding, byte_offset.unwrap_or(0))?;
        let lines_before = start_line.unwrap_or(1).saturating_sub(1);
        let first_line = lines_before + 1;
        let max_lines = line_count(first_line, end_line, max_lines)?;
        // After a `byte_offset`, the number of lines before the page is not known.
        let is_numbered = line_numbers.unwrap_or(false) && byte_offset.unwrap_or(0) == 0;
        let start = skip_lines(files, &path, encoding, first_offset, lines_before).await?;

        // Read one byte more than a page, to learn whether the file goes on.
        let bytes = files.read_range(&path, start, PAGE_BYTES as u64 + 1).await?;
        if encoding::decode(&bytes, encoding).contains(&0) {
            return Ok(ToolResult::error(format!(
                "{} is a binary file. Inspect it with a command, such as `od -c FILE | head`. If \
                 it is UTF-16, pass `encoding`.",
                quoted(&path)
            )));
        }

        let last_number = first_line.saturating_add(PAGE_BYTES as u64);
        let number_bytes = if is_numbered { format!("{last_number}\t").len() } else { 0 };
        let (page, used_bytes) = decode_page(&bytes, encoding, max_lines, number_bytes);
        let mut text = String::from_utf8_lossy(&page).into_owned();
        if is_numbered {
            text = number_lines(&text, first_line);
        }
        if page.contains(&MALFORMED) {
            let name = encoding.name();
            let note = format!("\u{fffd} marks bytes that are not {name}; {ENCODING_ADVICE}.");
            add_note(&mut text, &note);
        }
        if used_bytes < bytes.len() {
            let end = start + used_bytes as u64;
            let size = files.stat(&path).await?.size;
            let next_argument = if byte_offset.is_none() && page.ends_with(b"\n") {
                let lines = memchr::memchr_iter(b'\n', &page).count() as u64;
                format!("start_line={}", first_line + lines)
            } else {
                format!("byte_offset={end}")
            };
            add_note(
                &mut text,
                &format!("Cut at byte {end} of {size}. Continue with {next_argument}."),
            );
        } else if bytes.is_empty() {
            let is_empty = start == first_offset && byte_offset.unwrap_or(0) == 0;
            add_note(&mut text, if is_empty { "empty file" } else { "past the end of the file" });
        }
        Ok(ToolResult::text(text).with_details(json!({ "offset": start, "bytes": used_bytes })))
    }
}

async fn read_image(files: Files<'_>, path: &str) -> Result<ToolResult> {
    let bytes = files.read_range(path, 0, MAX_IMAGE_FILE_BYTES as u64 + 1).await?;
    if bytes.len() > MAX_IMAGE_FILE_BYTES {
        let cause = format!("the image {} is larger than 32 MiB", quoted(path));
        return Err(Error::invalid_argument(cause, "make a smaller copy with a command"));
    }
    let details = json!({ "offset": 0, "bytes": bytes.len() });
    let picture = Picture::from_file(bytes).await?;

    let text = format!("[The image {}, {}]", quoted(path), picture.describe_size());
    Ok(ToolResult { images: vec![picture.png], ..ToolResult::text(text).with_details(details) })
}

/// Returns how many lines the model asked for, in either of the two ways.
fn line_count(first_line: u64, end_line: Option<u64>, max_lines: Option<usize>) -> Result<usize> {
    let max_lines = max_lines.unwrap_or(usize::MAX).max(1);
    let Some(end_line) = end_line else { return Ok(max_lines) };
    let Some(further_lines) = end_line.checked_sub(first_line) else {
        let cause = "`end_line` comes before `start_line`";
        return Err(Error::invalid_argument(cause, "count both from the start of the file"));
    };
    Ok(usize::try_from(further_lines).unwrap_or(usize::MAX).saturating_add(1).min(max_lines))
}

/// Puts each line's number and a tab before it.
fn number_lines(text: &str, first_line: u64) -> String {
    let mut numbered = String::new();
    for (index, line) in (0..).zip(text.split_inclusive('\n')) {
        numbered += &format!("{}\t{line}", first_line.saturating_add(index));
    }
    numbered
}

/// Returns the offset at which decoding can start, for the requested `byte_offset`.
fn aligned_offset(head: &[u8], encoding: &'static Encoding, requested: u64) -> Result<u64> {
    if encoding == ISO_2022_JP && requested > 0 {
        return Err(Error::invalid_argument(
            "ISO-2022-JP cannot be read from a `byte_offset`",
            "use `start_line`, or convert the file to UTF-8 with iconv",
        ));
    }
    if !encoding::is_utf16(encoding) {
        return Ok(requested);
    }

    // UTF-16 must start at an even offset, and after the byte-order mark.
    let bom_length = Encoding::for_bom(head).map_or(0, |(_, length)| length as u64);
    Ok((requested - requested % 2).max(bom_length))
}

/// Returns the offset that is `lines` lines after `start`, or the file's end.
async fn skip_lines(
    files: Files<'_>,
    path: &str,
    encoding: &'static Encoding,
    start: u64,
    mut lines: u64,
) -> Result<u64> {
    let line_feed = encoding::encode("\n", encoding).unwrap_or_else(|| vec![b'\n']);
    let mut offset = start;
    while lines > 0 {
        if offset - start >= MAX_SCAN_BYTES {
            let cause = "that line lies more than 256 MiB into the file";
            return Err(Error::invalid_argument(cause, "use `byte_offset`"));
        }
        let bytes = files.read_range(path, offset, SCAN_CHUNK_BYTES).await?;
        if bytes.is_empty() {
            break;
        }
        for position in memchr::memmem::find_iter(&bytes, &line_feed) {
            // In UTF-16, the halves of two other characters can look like a line feed.
            if position.is_multiple_of(line_feed.len()) {
                lines -= 1;
                if lines == 0 {
                    return Ok(offset.saturating_add((position + line_feed.len()) as u64));
                }
            }
        }
        offset = offset.saturating_add(bytes.len() as u64);
    }
    Ok(offset)
}

/// A position in a page, as an offset in the decoded text and as an offset in the file's bytes.
#[derive(Clone, Copy)]
struct Position {
    in_text: usize,
    in_bytes: usize,
}

/// Decodes as much of `bytes` as fits in a page. Returns the text, and how many bytes it used.
///
/// The page ends at the end of a line if it can, and otherwise between two characters. It leaves
/// `number_bytes` free for each line's number.
fn decode_page(
    bytes: &[u8],
    encoding: &'static Encoding,
    max_lines: usize,
    number_bytes: usize,
) -> (Vec<u8>, usize) {
    let mut cursor = TextCursor::new(bytes, encoding);
    let mut text = Vec::new();
    let mut shown_length = 0;
    let mut lines = 0;
    let mut last_line_end = None;
    while !cursor.is_at_end() {
        let before = Position { in_text: text.len(), in_bytes: cursor.byte_offset() };
        let character = cursor.next_character();
        shown_length += String::from_utf8_lossy(character).len();
        text.extend_from_slice(character);

        // Limit the bytes read too, because the last byte of a full read may be only the start of
        // a character.
        if lines == max_lines || shown_length.max(cursor.byte_offset()) > PAGE_BYTES {
            let end = last_line_end.unwrap_or(before);
            text.truncate(end.in_text);
            return (text, end.in_bytes);
        }
        if text[before.in_text..].ends_with(b"\n") {
            lines += 1;
            shown_length += number_bytes;
            last_line_end = Some(Position { in_text: text.len(), in_bytes: cursor.byte_offset() });
        }
    }
    (text, bytes.len())
}
