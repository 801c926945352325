//! Collects the frames of a driver's reply, within limits.

use cagekit_core::text::shorten;

use super::frames::kind;
use super::output::{CodeError, CodeOutput};

/// The limit on a cell's value, error and images together.
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_IMAGES: usize = 64;

/// What a driver has reported of one cell so far.
#[derive(Default)]
pub(super) struct Reply {
    value: Option<Vec<u8>>,
    error_name: Option<Vec<u8>>,
    error_message: Option<Vec<u8>>,
    traceback: Option<Vec<u8>>,
    images: Vec<Vec<u8>>,
    total_bytes: usize,
    /// Set when a limit is reached. Every later frame is ignored.
    is_truncated: bool,
}

impl Reply {
    pub(super) fn add_frame(&mut self, frame_kind: u8, data: &[u8]) {
        if self.is_truncated {
            return;
        }
        self.total_bytes = self.total_bytes.saturating_add(data.len());
        let is_one_image_too_many =
            frame_kind == kind::NEW_IMAGE && self.images.len() == MAX_IMAGES;
        if self.total_bytes > MAX_REPLY_BYTES || is_one_image_too_many {
            self.is_truncated = true;
            if frame_kind == kind::IMAGE_DATA {
                // Half an image is of no use.
                self.images.pop();
            }
            return;
        }

        match frame_kind {
            kind::VALUE => self.value.get_or_insert_default().extend(data),
            kind::ERROR_NAME => self.error_name.get_or_insert_default().extend(data),
            kind::ERROR_MESSAGE => self.error_message.get_or_insert_default().extend(data),
            kind::TRACEBACK => self.traceback.get_or_insert_default().extend(data),
            kind::NEW_IMAGE => self.images.push(Vec::new()),
            kind::IMAGE_DATA => {
                if let Some(image) = self.images.last_mut() {
                    image.extend(data);
                }
            }
            _ => {}
        }
    }

    /// Returns an output with the value, the error and the images. Each text is cut to `max_output`.
    pub(super) fn into_output(self, max_output: u64) -> CodeOutput {
        let max_bytes = usize::try_from(max_output).unwrap_or(usize::MAX);
        let texts = [&self.value, &self.error_name, &self.error_message, &self.traceback];
        let has_long_text = texts.into_iter().flatten().any(|text| text.len() > max_bytes);

        let to_text = |bytes: Vec<u8>| shorten(&String::from_utf8_lossy(&bytes), max_bytes);
        let error = self.error_name.map(|name| CodeError {
            name: to_text(name),
            message: self.error_message.map(to_text).unwrap_or_default(),
            traceback: self.traceback.map(to_text).unwrap_or_default(),
        });
        CodeOutput {
            value: self.value.map(to_text),
            error,
            images: self.images,
            truncated: self.is_truncated || has_long_text,
            ..CodeOutput::default()
        }
    }
}
