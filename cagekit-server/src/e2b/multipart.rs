//! A streaming parser for `multipart/form-data`.
//!
//! The usual library is not used, because it buffers a client's bytes without limit.

use axum::body::Bytes;
use bytes::{Buf, BytesMut};
use futures_util::TryStreamExt;
use memchr::memmem::find;

use crate::http::body::BodyStream;
use crate::service::failure::{Failure, Result};

const MAX_BOUNDARY_BYTES: usize = 70;
/// The limit on the headers of one part.
const MAX_HEADER_BYTES: usize = 32 << 10;
const END_OF_HEADERS: &[u8] = b"\r\n\r\n";

/// The escapes that the SDKs' HTTP clients use in a file name, and what each stands for.
const FILE_NAME_ESCAPES: [(&str, &str); 4] =
    [("%22", "\""), ("%0A", "\n"), ("%0D", "\r"), ("\\\\", "\\")];

/// Reads a form as it arrives. Call `next_part`, and then `next_chunk` for that part's content.
pub(super) struct MultipartReader {
    body: BodyStream,
    /// Bytes that have been received but not yet parsed.
    buffer: BytesMut,
    /// The bytes between two parts: a line break, `--` and the boundary.
    delimiter: Vec<u8>,
}

pub(super) struct Part {
    pub(super) file_name: Option<String>,
}

fn invalid_form(reason: &str) -> Failure {
    Failure::invalid(format!("the form cannot be read: {reason}"), "send it as E2B's SDK does")
}

impl MultipartReader {
    pub(super) fn new(content_type: &str, body: BodyStream) -> Result<Self> {
        let boundary = content_type
            .split(';')
            .find_map(|parameter| parameter.trim().strip_prefix("boundary="))
            .map(|boundary| boundary.trim_matches('"'))
            .filter(|boundary| (1..=MAX_BOUNDARY_BYTES).contains(&boundary.len()))
            .ok_or_else(|| invalid_form("it has no boundary"))?;
        let delimiter = format!("\r\n--{boundary}").into_bytes();

        // The first delimiter has no line break before it. Add one, so that it is like the others.
        Ok(Self { body, buffer: BytesMut::from("\r\n"), delimiter })
    }

    /// Skips the rest of the current part, and reads the next part's headers. Returns `None` at the
    /// end of the form.
    pub(super) async fn next_part(&mut self) -> Result<Option<Part>> {
        while self.next_chunk().await?.is_some() {}
        self.buffer.advance(self.delimiter.len());

        loop {
            // Two dashes after a delimiter end the form.
            if self.buffer.starts_with(b"--") {
                return Ok(None);
            }
            if let Some(end) = find(&self.buffer, END_OF_HEADERS) {
                let headers = self.buffer.split_to(end + END_OF_HEADERS.len());
                let headers =
                    str::from_utf8(&headers).map_err(|_| invalid_form("a head is not UTF-8"))?;
                return Ok(Some(Part { file_name: parse_file_name(headers) }));
            }
            if self.buffer.len() > MAX_HEADER_BYTES {
                return Err(invalid_form("a part's head is too long"));
            }
            self.fill_buffer().await?;
        }
    }

    /// Returns the next chunk of the current part's content, or `None` at the end of the part.
    pub(super) async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        loop {
            let content_length = match find(&self.buffer, &self.delimiter) {
                Some(0) => return Ok(None),
                Some(delimiter_start) => delimiter_start,
                // Hold the last bytes back, because they may be the start of a delimiter.
                None => self.buffer.len().saturating_sub(self.delimiter.len()),
            };
            if content_length > 0 {
                return Ok(Some(self.buffer.split_to(content_length).freeze()));
            }
            self.fill_buffer().await?;
        }
    }

    async fn fill_buffer(&mut self) -> Result<()> {
        let chunk = self.body.try_next().await?.ok_or_else(|| invalid_form("it ends too soon"))?;
        self.buffer.extend_from_slice(&chunk);
        Ok(())
    }
}

/// Finds the file name in a part's headers, and unescapes it.
fn parse_file_name(headers: &str) -> Option<String> {
    let (_, rest) = headers.split_once("; filename=\"")?;
    let (escaped, _) = rest.split_once('"')?;

    let mut name = escaped.to_owned();
    for (escape, text) in FILE_NAME_ESCAPES {
        name = name.replace(escape, text);
    }
    Some(name)
}
