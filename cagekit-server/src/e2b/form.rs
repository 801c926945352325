//! Reads `multipart/form-data` as it arrives. The usual parser holds any amount of a client's bytes.

use axum::body::Bytes;
use bytes::{Buf, BytesMut};
use futures_util::TryStreamExt;
use memchr::memmem::find;

use crate::http::body::Pieces;
use crate::service::failure::{Failure, Result};

const MAX_HEAD_BYTES: usize = 32 << 10;
const END_OF_HEAD: &[u8] = b"\r\n\r\n";

pub(super) struct Form {
    pieces: Pieces,
    unread: BytesMut,
    delimiter: Vec<u8>,
}

pub(super) struct Part {
    pub(super) file_name: Option<String>,
}

fn unreadable(why: &str) -> Failure {
    Failure::invalid(format!("the form cannot be read: {why}"), "send it as E2B's SDK does")
}

impl Form {
    pub(super) fn new(content_type: &str, pieces: Pieces) -> Result<Self> {
        let boundary = content_type.split(';').find_map(|it| it.trim().strip_prefix("boundary="));
        let boundary =
            boundary.map(|it| it.trim_matches('"')).filter(|it| (1..=70).contains(&it.len()));
        let delimiter =
            format!("\r\n--{}", boundary.ok_or_else(|| unreadable("it has no boundary"))?);
        // With this, the first delimiter looks like the others.
        Ok(Self { pieces, unread: BytesMut::from("\r\n"), delimiter: delimiter.into() })
    }

    pub(super) async fn next_part(&mut self) -> Result<Option<Part>> {
        while self.content().await?.is_some() {}
        self.unread.advance(self.delimiter.len());
        loop {
            if self.unread.starts_with(b"--") {
                return Ok(None);
            }
            if let Some(end) = find(&self.unread, END_OF_HEAD) {
                let head = self.unread.split_to(end + END_OF_HEAD.len());
                let head = str::from_utf8(&head).map_err(|_| unreadable("a head is not UTF-8"))?;
                return Ok(Some(Part { file_name: file_name(head) }));
            }
            if self.unread.len() > MAX_HEAD_BYTES {
                return Err(unreadable("a part's head is too long"));
            }
            self.read_more().await?;
        }
    }

    /// The next piece of the current part.
    pub(super) async fn content(&mut self) -> Result<Option<Bytes>> {
        loop {
            // The last bytes may be the start of a delimiter.
            let surely_content = self.unread.len().saturating_sub(self.delimiter.len());
            match find(&self.unread, &self.delimiter) {
                Some(0) => return Ok(None),
                None if surely_content == 0 => self.read_more().await?,
                end => {
                    return Ok(Some(self.unread.split_to(end.unwrap_or(surely_content)).freeze()));
                }
            }
        }
    }

    async fn read_more(&mut self) -> Result<()> {
        let piece = self.pieces.try_next().await?.ok_or_else(|| unreadable("it ends too soon"))?;
        self.unread.extend_from_slice(&piece);
        Ok(())
    }
}

/// Undoes the escapes that the SDKs' HTTP clients use.
fn file_name(head: &str) -> Option<String> {
    let (name, _) = head.split_once("; filename=\"")?.1.split_once('"')?;
    let escapes = [("%22", "\""), ("%0A", "\n"), ("%0D", "\r"), ("\\\\", "\\")];
    Some(escapes.iter().fold(name.to_owned(), |name, (escape, text)| name.replace(escape, text)))
}
