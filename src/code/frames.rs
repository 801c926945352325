//! The protocol between the host and a driver, and the parser for its frames.
//!
//! The driver reads a request from file descriptor 7: a line with a random marker and a length, and
//! then that many bytes of code. It answers on descriptors 8 and 9, which are its own copies of
//! standard output and standard error, so its frames arrive in order among what the code prints.
//!
//! A frame is the byte `0x1e`, the marker, one byte for its [`kind`], four hex digits of length,
//! and that many bytes of data. A long value is sent as several frames of the same kind.

use cagekit_core::screen::KeptOutput;
use memchr::memmem;

/// The kinds of frame.
pub(super) mod kind {
    pub(crate) const VALUE: u8 = b'v';
    pub(crate) const ERROR_NAME: u8 = b'n';
    pub(crate) const ERROR_MESSAGE: u8 = b'm';
    pub(crate) const TRACEBACK: u8 = b't';
    /// Begins a rich result, which has any number of forms: each a MIME type, and then its data.
    pub(crate) const NEW_RESULT: u8 = b'R';
    pub(crate) const MIME_TYPE: u8 = b'M';
    pub(crate) const DATA: u8 = b'd';
    /// Ends a rich result. One that an interrupt has cut short lacks this frame.
    pub(crate) const END_OF_RESULT: u8 = b'r';
    /// The last frame of a cell. It is sent on both streams.
    pub(crate) const END_OF_CELL: u8 = b'.';
}

/// The data of a `NEW_RESULT` frame whose result is the value of the cell's last expression.
pub(super) const VALUE_MARK: &[u8] = b"value";

/// The length of a frame's kind and its four hex digits.
const HEADER_BYTES: usize = 5;

/// The bytes with which each frame of a cell starts.
///
/// Code cannot print them by chance, because the marker is random. Nor does it by printing the
/// driver's variables, because those hold the marker without the `0x1e`.
pub(super) fn frame_prefix(marker: &str) -> Vec<u8> {
    [b"\x1e", marker.as_bytes()].concat()
}

/// Separates the driver's frames from what the code prints, on one output stream of one cell.
pub(super) struct FrameParser {
    prefix: Vec<u8>,
    /// Bytes that have been read from the stream, and not yet parsed.
    pub(super) buffer: Vec<u8>,
    /// What the code has printed.
    pub(super) printed: KeptOutput,
    /// What the code has printed since this was last emptied, if anybody follows the output.
    pub(super) fresh: Option<Vec<u8>>,
    pub(super) has_cell_ended: bool,
}

impl FrameParser {
    /// `buffer` has what the stream carried after the end of the previous cell.
    pub(super) fn new(marker: &str, buffer: Vec<u8>, printed: KeptOutput) -> Self {
        Self { prefix: frame_prefix(marker), buffer, printed, fresh: None, has_cell_ended: false }
    }

    /// Parses as much of the buffer as it can, and calls `on_frame` with each frame's kind and data,
    /// and with what has been printed up to that frame.
    /// An incomplete frame stays in the buffer, and so does whatever follows the end of the cell.
    pub(super) fn parse(&mut self, mut on_frame: impl FnMut(u8, &[u8], &mut KeptOutput)) {
        let mut rest = self.buffer.as_slice();
        while !self.has_cell_ended {
            let frame_start = memmem::find(rest, &self.prefix);
            let (text, after_text) =
                rest.split_at(frame_start.unwrap_or_else(|| unfinished_prefix(rest, &self.prefix)));
            self.printed.keep(text);
            if let Some(fresh) = &mut self.fresh {
                fresh.extend(text);
            }
            rest = after_text;
            if frame_start.is_none() {
                break;
            }

            let Some((frame, after)) = split_frame(&rest[self.prefix.len()..]) else {
                break;
            };
            self.has_cell_ended = frame.kind == kind::END_OF_CELL;
            on_frame(frame.kind, frame.data, &mut self.printed);
            rest = after;
        }
        let parsed_bytes = self.buffer.len() - rest.len();
        self.buffer.drain(..parsed_bytes);
    }
}

/// Returns where the last bytes begin that may be the start of `prefix`, or else the length.
fn unfinished_prefix(bytes: &[u8], prefix: &[u8]) -> usize {
    let mut starts = bytes.len().saturating_sub(prefix.len())..bytes.len();
    starts.find(|&start| prefix.starts_with(&bytes[start..])).unwrap_or(bytes.len())
}

struct Frame<'a> {
    kind: u8,
    data: &'a [u8],
}

/// Takes one frame from the bytes that follow a prefix, or returns `None` if it is incomplete.
fn split_frame(bytes: &[u8]) -> Option<(Frame<'_>, &[u8])> {
    let ([kind, digits @ ..], body) = bytes.split_first_chunk::<HEADER_BYTES>()?;
    // Hostile code can forge a frame. A length that is not hex counts as 0.
    let length = str::from_utf8(digits).ok().and_then(|hex| usize::from_str_radix(hex, 16).ok());
    let (data, after) = body.split_at_checked(length.unwrap_or(0))?;
    Some((Frame { kind: *kind, data }, after))
}
