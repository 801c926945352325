//! The `file_read` tool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE_BYTES, Tool, ToolContext, ToolResult, parse_arguments, schema_for};
use crate::text::quoted;
use crate::{Error, Files, Result};

/// How far into a file to look for a line.
const MAX_SCAN_BYTES: u64 = 256 << 20;
const SCAN_STEP: u64 = 1 << 20;

pub(super) struct FileRead;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The file's path. A relative one starts at the workspace.
    path: String,
    /// The first line to show, counting from 1.
    start_line: Option<u64>,
    /// How many lines to show at most.
    max_lines: Option<usize>,
    /// The byte to start at, to continue a result that was cut. Lines count from there.
    byte_offset: Option<u64>,
}

#[async_trait]
impl Tool for FileRead {
    fn name(&self) -> &str {
        "file_read"
    }

    fn description(&self) -> &str {
        "Read a text file in the sandbox. A long file comes a page at a time, and the last line of \
         the result then says how to get the next."
    }

    fn input_schema(&self) -> Value {
        schema_for::<Arguments>()
    }

    async fn call(&self, sandbox: &ToolContext, arguments: Value) -> Result<ToolResult> {
        let Arguments { path, start_line, max_lines, byte_offset } = parse_arguments(arguments)?;
        let (files, lines_before) = (sandbox.files(), start_line.unwrap_or(1).saturating_sub(1));
        let start = skip_lines(files, &path, byte_offset.unwrap_or(0), lines_before).await?;
        let bytes = files.read_range(&path, start, PAGE_BYTES as u64 + 1).await?;
        if bytes.contains(&0) {
            return Ok(ToolResult::error(format!(
                "{} is a binary file. Inspect it with a command, such as `od -c FILE | head`.",
                quoted(&path)
            )));
        }

        let (mut text, used) = page(&bytes, max_lines.unwrap_or(usize::MAX).max(1));
        if used < bytes.len() {
            let (end, size) = (start + used as u64, files.stat(&path).await?.size);
            let next = match byte_offset.is_none() && text.ends_with('\n') {
                true => format!("start_line={}", lines_before + 1 + text.lines().count() as u64),
                false => format!("byte_offset={end}"),
            };
            let separator = if text.ends_with('\n') { "" } else { "\n" };
            text += &format!("{separator}[Cut at byte {end} of {size}. Continue with {next}.]");
        } else if bytes.is_empty() {
            text = if start == 0 { "[empty file]" } else { "[past the end of the file]" }.into();
        }
        Ok(ToolResult::text(text).with_details(json!({ "offset": start, "bytes": used })))
    }
}

/// The offset that lies `lines` lines after `start`, or the file's end.
async fn skip_lines(files: Files<'_>, path: &str, start: u64, mut lines: u64) -> Result<u64> {
    let mut offset = start;
    while lines > 0 {
        if offset - start >= MAX_SCAN_BYTES {
            let cause = "that line lies more than 256 MiB into the file";
            return Err(Error::invalid_argument(cause, "use `byte_offset`"));
        }
        let bytes = files.read_range(path, offset, SCAN_STEP).await?;
        if bytes.is_empty() {
            break;
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n').take(lines as usize) {
            offset = offset.saturating_add(line.len() as u64);
            lines -= u64::from(line.ends_with(b"\n"));
        }
    }
    Ok(offset)
}

/// The text that fits a page, and how many of `bytes` it stands for. It ends at a line's end if
/// it can, and else between characters.
fn page(bytes: &[u8], max_lines: usize) -> (String, usize) {
    let characters = bytes.utf8_chunks().flat_map(|chunk| {
        let invalid = Some(chunk.invalid().len()).filter(|&length| length > 0);
        let valid = chunk.valid().chars().map(|c| (c, c.len_utf8()));
        valid.chain(invalid.map(|length| (char::REPLACEMENT_CHARACTER, length)))
    });
    let (mut text, mut used, mut lines) = (String::new(), 0, 0);
    let mut last_line_end = None;
    for (character, length) in characters {
        // The margin leaves out a character of which the read caught only the start.
        if lines == max_lines || text.len() + character.len_utf8() > PAGE_BYTES - 3 {
            let (text_end, used) = last_line_end.unwrap_or((text.len(), used));
            text.truncate(text_end);
            return (text, used);
        }
        text.push(character);
        used += length;
        if character == '\n' {
            lines += 1;
            last_line_end = Some((text.len(), used));
        }
    }
    (text, used)
}
