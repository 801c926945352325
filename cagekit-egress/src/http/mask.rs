//! Blanks secrets out of a reply, without changing its length.
//!
//! A secret may be split between two pieces of a stream, so the end of each piece is held back. How
//! much must not depend on the secret: a sandbox could have a server echo a guess and pause, and so
//! learn a secret one byte at a time. All that follows the last line end, or other control
//! character, is held back, up to a bound. No secret has such a character, and events end with one.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use super::encodings;

/// The most that is held back of a line, for every secret of up to 170 bytes.
const USUAL_MAX_HELD: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Mask {
    /// Every form of every secret.
    secrets: Arc<[Vec<u8>]>,
    max_held: usize,
    /// The end of the last piece, which the next may make a secret of.
    held: Vec<u8>,
    /// How much of `held` is part of a secret that has been seen whole.
    covered: usize,
}

impl Mask {
    pub(crate) fn new<'a>(values: impl IntoIterator<Item = &'a Vec<u8>>) -> Self {
        let mut secrets = Vec::new();
        let mut max_held = USUAL_MAX_HELD;
        for value in values.into_iter().filter(|value| !value.is_empty()) {
            secrets.extend(encodings::of(value));
            max_held = max_held.max((value.len() * encodings::MAX_GROWTH).next_power_of_two());
        }
        secrets.sort();
        secrets.dedup();
        Self { secrets: secrets.into(), max_held, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// What can be passed on after this piece. An empty piece ends the stream.
    pub(crate) fn pass(&mut self, piece: &[u8]) -> Vec<u8> {
        let text = [&self.held, piece].concat();
        let open_line = text.iter().rev().take_while(|byte| !byte.is_ascii_control());
        let held = if piece.is_empty() { 0 } else { open_line.take(self.max_held).count() };
        let passed = text.len() - held;

        let mut masked = text.clone();
        masked[..self.covered].fill(b'*');
        for secret in self.secrets.iter() {
            let mut from = 0;
            while let Some(start) = memmem::find(&text[from..], secret).map(|at| from + at) {
                if start >= passed {
                    break;
                }
                masked[start..start + secret.len()].fill(b'*');
                self.covered = self.covered.max(start + secret.len());
                from = start + 1;
            }
        }
        self.held = text[passed..].to_vec();
        self.covered = self.covered.saturating_sub(passed);
        masked.truncate(passed);
        masked
    }

    pub(crate) fn headers(&self, headers: &mut HeaderMap) {
        // A name cannot be blanked in place, and reaches the client in the server's letter case.
        let has_secret = |name: &&HeaderName| {
            let is_in = |secret: &Vec<u8>| {
                memmem::find(name.as_ref(), &secret.to_ascii_lowercase()).is_some()
            };
            self.secrets.iter().any(is_in)
        };
        for name in Vec::from_iter(headers.keys().filter(has_secret).cloned()) {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            let mut mask = Self { secrets: Arc::clone(&self.secrets), ..Self::default() };
            let masked = [mask.pass(value.as_bytes()), mask.pass(&[])].concat();
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static("*"));
        }
    }
}

pub(crate) struct MaskedBody {
    pub(crate) body: Incoming,
    pub(crate) mask: Mask,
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
                Ok(piece) if piece.is_empty() => {}
                Ok(piece) => {
                    return Poll::Ready(Some(Ok(Frame::data(self.mask.pass(&piece).into()))));
                }
                Err(other) => self.trailers = other.into_trailers().ok(),
            }
        }
        let rest = self.mask.pass(&[]);
        if !rest.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(rest.into()))));
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            self.mask.headers(&mut trailers);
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
            pieces in prop::collection::vec("[abc\n]{1,6}|[abc]{700}", 0..8),
        ) {
            let text = pieces.concat();
            let mut expected = text.clone().into_bytes();
            for start in 0..text.len() {
                for secret in secrets.iter().filter(|secret| text[start..].starts_with(*secret)) {
                    expected[start..start + secret.len()].fill(b'*');
                }
            }
            let mut mask = mask_of(&secrets);
            let mut passed = Vec::new();
            for piece in &pieces {
                passed.extend(mask.pass(piece.as_bytes()));
                prop_assert!(!piece.ends_with('\n') || mask.held.is_empty());
            }
            passed.extend(mask.pass(&[]));
            prop_assert_eq!(passed, expected);
        }

        #[test]
        fn what_is_held_back_is_the_same_for_every_secret(
            secrets in ["[ab]{2,5}", "[ -~]{4,170}"],
            pieces in prop::collection::vec("[abc\n]{1,6}|[abc]{700}", 0..8),
        ) {
            let [mut one, mut other] = secrets.map(|secret| mask_of(&[secret]));
            for piece in pieces.iter().map(String::as_bytes) {
                prop_assert_eq!(one.pass(piece).len(), other.pass(piece).len());
            }
        }

        #[test]
        fn no_form_is_longer_than_what_is_held_back(value in prop::collection::vec(32..=255_u8, 1..40)) {
            prop_assert!(encodings::of(&value).iter().all(|it| it.len() <= value.len() * encodings::MAX_GROWTH));
        }
    }

    fn mask_of(secrets: &[String]) -> Mask {
        Mask::new(&Vec::from_iter(secrets.iter().map(|secret| secret.clone().into_bytes())))
    }
}
