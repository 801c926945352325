//! Overwrites secrets in a response with `*`, without changing its length.
//!
//! A secret may be split between two chunks of a stream, so the end of each chunk is held back
//! until the next arrives. The amount held back must not depend on the secret. If it did, a sandbox
//! could have a server echo a guess and pause, and so learn the secret one byte at a time.
//!
//! So the mask holds back everything after the last line end or other control character, up to a
//! limit. No secret contains such a character. Streamed events end with one, so they are not
//! delayed.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use super::encodings;

/// The most bytes that are held back, unless a secret is longer than 170 bytes.
const DEFAULT_MAX_HELD: usize = 1024;

/// Masks one stream. Give it each chunk with [`push`](Self::push), and end with
/// [`flush`](Self::flush).
#[derive(Clone, Default)]
pub(crate) struct Mask {
    /// Every encoding of every secret.
    patterns: Arc<[Vec<u8>]>,
    max_held: usize,
    /// The unmasked end of the previous chunk, which may turn out to be the start of a secret.
    held: Vec<u8>,
    /// How many bytes at the start of `held` belong to a secret that has already been found.
    matched_len: usize,
}

impl Mask {
    pub(crate) fn new<'a>(values: impl IntoIterator<Item = &'a Vec<u8>>) -> Self {
        let mut patterns = Vec::new();
        let mut max_held = DEFAULT_MAX_HELD;
        for value in values.into_iter().filter(|value| !value.is_empty()) {
            patterns.extend(encodings::all_of(value));
            max_held = max_held.max((value.len() * encodings::MAX_GROWTH).next_power_of_two());
        }
        patterns.sort();
        patterns.dedup();
        Self { patterns: patterns.into(), max_held, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Takes the next chunk, and returns the masked bytes that can be forwarded. An empty chunk
    /// releases everything that was held back.
    pub(crate) fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let text = [&self.held, chunk].concat();
        let last_line = text.iter().rev().take_while(|byte| !byte.is_ascii_control());
        let held_len = if chunk.is_empty() { 0 } else { last_line.take(self.max_held).count() };
        let released_len = text.len() - held_len;

        // Search the unmasked text, so that overlapping secrets are all found.
        let mut masked = text.clone();
        masked[..self.matched_len].fill(b'*');
        for pattern in self.patterns.iter() {
            let mut search_from = 0;
            while let Some(offset) = memmem::find(&text[search_from..], pattern) {
                let start = search_from + offset;
                if start >= released_len {
                    break;
                }
                let end = start + pattern.len();
                masked[start..end].fill(b'*');
                self.matched_len = self.matched_len.max(end);
                search_from = start + 1;
            }
        }

        self.held = text[released_len..].to_vec();
        self.matched_len = self.matched_len.saturating_sub(released_len);
        masked.truncate(released_len);
        masked
    }

    /// Returns the bytes that were held back, masked.
    pub(crate) fn flush(&mut self) -> Vec<u8> {
        self.push(&[])
    }

    /// Masks secrets in the headers' values, and removes each header that has one in its name.
    pub(crate) fn mask_headers(&self, headers: &mut HeaderMap) {
        // A name cannot be overwritten in place. Names are compared in lower case, because that is
        // how the map stores them, although the client receives the server's own letter case.
        let has_secret = |name: &&HeaderName| {
            let is_in_name = |pattern: &Vec<u8>| {
                memmem::find(name.as_ref(), &pattern.to_ascii_lowercase()).is_some()
            };
            self.patterns.iter().any(is_in_name)
        };
        let leaking_names: Vec<HeaderName> = headers.keys().filter(has_secret).cloned().collect();
        for name in leaking_names {
            headers.remove(name);
        }

        for value in headers.values_mut() {
            let mut mask = Self { patterns: Arc::clone(&self.patterns), ..Self::default() };
            let masked = [mask.push(value.as_bytes()), mask.flush()].concat();
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static("*"));
        }
    }
}

/// A response body with the secrets masked in its data and in its trailers.
pub(crate) struct MaskedBody {
    pub(crate) body: Incoming,
    pub(crate) mask: Mask,
    /// Trailers that have arrived. They are sent after the last bytes that the mask held back.
    pub(crate) trailers: Option<HeaderMap>,
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        while let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            match frame?.into_data() {
                Ok(chunk) if chunk.is_empty() => {}
                Ok(chunk) => {
                    return Poll::Ready(Some(Ok(Frame::data(self.mask.push(&chunk).into()))));
                }
                Err(other) => self.trailers = other.into_trailers().ok(),
            }
        }

        let rest = self.mask.flush();
        if !rest.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(rest.into()))));
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            self.mask.mask_headers(&mut trailers);
            Ok(Frame::trailers(trailers))
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn every_byte_of_a_secret_is_masked_however_the_stream_is_split(
            secrets in prop::collection::vec("[ab]{2,5}", 1..3),
            chunks in prop::collection::vec("[abc\n]{1,6}|[abc]{700}", 0..8),
        ) {
            let text = chunks.concat();
            let mut expected = text.clone().into_bytes();
            for start in 0..text.len() {
                for secret in secrets.iter().filter(|secret| text[start..].starts_with(*secret)) {
                    expected[start..start + secret.len()].fill(b'*');
                }
            }
            let mut mask = mask_of(&secrets);
            let mut output = Vec::new();
            for chunk in &chunks {
                output.extend(mask.push(chunk.as_bytes()));
                prop_assert!(!chunk.ends_with('\n') || mask.held.is_empty());
            }
            output.extend(mask.flush());
            prop_assert_eq!(output, expected);
        }

        #[test]
        fn what_is_held_back_is_the_same_for_every_secret(
            secrets in ["[ab]{2,5}", "[ -~]{4,170}"],
            chunks in prop::collection::vec("[abc\n]{1,6}|[abc]{700}", 0..8),
        ) {
            let [mut one, mut other] = secrets.map(|secret| mask_of(&[secret]));
            for chunk in chunks.iter().map(String::as_bytes) {
                prop_assert_eq!(one.push(chunk).len(), other.push(chunk).len());
            }
        }

        #[test]
        fn no_form_is_longer_than_what_is_held_back(value in prop::collection::vec(32..=255_u8, 1..40)) {
            prop_assert!(encodings::all_of(&value).iter().all(|form| form.len() <= value.len() * encodings::MAX_GROWTH));
        }
    }

    fn mask_of(secrets: &[String]) -> Mask {
        let values: Vec<Vec<u8>> =
            secrets.iter().map(|secret| secret.clone().into_bytes()).collect();
        Mask::new(&values)
    }
}
