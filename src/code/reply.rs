//! Collects the frames of a driver's reply, within limits.

use cagekit_core::text::shorten;

use super::frames::kind;
use super::output::{CodeError, CodeOutput, MimeData, RichResult};

/// The limit on a cell's results together.
const MAX_RESULT_BYTES: usize = 32 << 20;
/// The limit on the JSON among them, which takes many times its size once it is parsed.
const MAX_JSON_BYTES: usize = 1 << 20;
/// The limit on each of the value and the three parts of the error.
const MAX_TEXT_BYTES: usize = 32 << 20;
const MAX_RESULTS: usize = 1000;
const MAX_FORMS: usize = 16;
const MAX_MIME_TYPE_BYTES: usize = 128;
const BINARY_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// What a driver has reported of one cell so far.
#[derive(Default)]
pub(super) struct Reply {
    value: Option<Vec<u8>>,
    error_name: Option<Vec<u8>>,
    error_message: Option<Vec<u8>>,
    traceback: Option<Vec<u8>>,
    results: Vec<RichResult>,
    /// The forms of the result that is arriving. A form that has passed a limit has no data.
    forms: Vec<(String, Option<Vec<u8>>)>,
    result_bytes: usize,
    json_bytes: usize,
    is_truncated: bool,
}

impl Reply {
    /// Takes one frame, and returns the result that it completes, if it completes one.
    pub(super) fn add_frame(&mut self, frame_kind: u8, data: &[u8]) -> Option<&RichResult> {
        let text = match frame_kind {
            kind::VALUE => &mut self.value,
            kind::ERROR_NAME => &mut self.error_name,
            kind::ERROR_MESSAGE => &mut self.error_message,
            kind::TRACEBACK => &mut self.traceback,
            _ => return self.add_result_frame(frame_kind, data),
        };
        let text = text.get_or_insert_default();
        if text.len() + data.len() > MAX_TEXT_BYTES {
            self.is_truncated = true;
        } else {
            text.extend(data);
        }
        None
    }

    fn add_result_frame(&mut self, frame_kind: u8, data: &[u8]) -> Option<&RichResult> {
        match frame_kind {
            kind::NEW_RESULT => self.forms.clear(),
            kind::MIME_TYPE => self.begin_form(data),
            kind::DATA => self.add_data(data),
            kind::END_OF_RESULT => return self.finish_result(),
            _ => {}
        }
        None
    }

    fn begin_form(&mut self, mime_type: &[u8]) {
        let is_valid = mime_type.len() <= MAX_MIME_TYPE_BYTES
            && mime_type.contains(&b'/')
            && mime_type.iter().all(u8::is_ascii_graphic);
        // The form after the last that is allowed takes the data of all the further ones.
        self.forms.truncate(MAX_FORMS);
        if is_valid && self.forms.len() < MAX_FORMS && self.results.len() < MAX_RESULTS {
            self.forms.push((String::from_utf8_lossy(mime_type).into_owned(), Some(Vec::new())));
        } else {
            self.forms.push((String::new(), None));
            self.is_truncated = true;
        }
    }

    fn add_data(&mut self, data: &[u8]) {
        let Some((_, slot)) = self.forms.last_mut() else { return };
        let Some(content) = slot else { return };
        if self.result_bytes + data.len() <= MAX_RESULT_BYTES {
            self.result_bytes += data.len();
            content.extend(data);
        } else {
            // Half a form is of no use.
            self.result_bytes -= content.len();
            *slot = None;
            self.is_truncated = true;
        }
    }

    fn finish_result(&mut self) -> Option<&RichResult> {
        let mut result = RichResult::new();
        for (mime_type, content) in std::mem::take(&mut self.forms) {
            match content.and_then(|content| self.decode(&mime_type, content)) {
                Some(data) => drop(result.insert(mime_type, data)),
                None => self.is_truncated = true,
            }
        }
        if result.is_empty() {
            return None;
        }
        self.results.push(result);
        self.results.last()
    }

    fn decode(&mut self, mime_type: &str, content: Vec<u8>) -> Option<MimeData> {
        if BINARY_TYPES.contains(&mime_type) {
            return Some(MimeData::Bytes(content));
        }
        if mime_type != "application/json" && !mime_type.ends_with("+json") {
            return Some(MimeData::Text(String::from_utf8_lossy(&content).into_owned()));
        }
        if self.json_bytes + content.len() > MAX_JSON_BYTES {
            return None;
        }
        self.json_bytes += content.len();
        serde_json::from_slice(&content).ok().map(MimeData::Json)
    }

    /// Returns an output with the value, the error and the results. Plain text is cut to `max_output`.
    pub(super) fn into_output(mut self, max_output: u64) -> CodeOutput {
        let max_bytes = usize::try_from(max_output).unwrap_or(usize::MAX);
        let mut truncated = self.is_truncated;
        let mut cut = |text: &str| {
            truncated |= text.len() > max_bytes;
            shorten(text, max_bytes)
        };
        for result in &mut self.results {
            if let Some(MimeData::Text(text)) = result.get_mut("text/plain") {
                *text = cut(text);
            }
        }

        let mut to_text = |bytes: Vec<u8>| cut(&String::from_utf8_lossy(&bytes));
        let value = self.value.map(&mut to_text);
        let error = self.error_name.map(|name| CodeError {
            name: to_text(name),
            message: to_text(self.error_message.unwrap_or_default()),
            traceback: to_text(self.traceback.unwrap_or_default()),
        });
        let images = CodeOutput::images_among(&self.results);
        CodeOutput {
            value,
            error,
            results: self.results,
            images,
            truncated,
            has_lost_results: self.is_truncated,
            ..CodeOutput::default()
        }
    }
}
