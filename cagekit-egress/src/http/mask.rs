//! Blanks secrets out of a reply, without changing its length or holding up its stream.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

#[derive(Clone, Default)]
pub(crate) struct Mask {
    secrets: Vec<Vec<u8>>,
    /// The end of the last piece, which the next may make a secret of.
    held: Vec<u8>,
    /// How much of `held` is part of a secret that has been seen whole.
    covered: usize,
}

impl Mask {
    pub(crate) fn new(mut secrets: Vec<Vec<u8>>) -> Self {
        secrets.retain(|secret| !secret.is_empty());
        Self { secrets, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// What can be passed on after this piece. An empty piece ends the stream.
    pub(crate) fn pass(&mut self, piece: &[u8]) -> Vec<u8> {
        let text = [&self.held, piece].concat();
        let might_begin = |start: &usize| {
            let rest = &text[*start..];
            self.secrets.iter().any(|secret| secret.len() > rest.len() && secret.starts_with(rest))
        };
        let longest = self.secrets.iter().map(Vec::len).max().filter(|_| !piece.is_empty());
        let mut starts = text.len().saturating_sub(longest.unwrap_or(0))..text.len();
        let passed = starts.find(might_begin).unwrap_or(text.len());

        let mut masked = text.clone();
        masked[..self.covered].fill(b'*');
        for secret in &self.secrets {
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
        (self.held, self.covered) = (text[passed..].to_vec(), self.covered.saturating_sub(passed));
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
            let mut mask = Self::new(self.secrets.clone());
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
            pieces in prop::collection::vec("[abc]{1,6}", 0..8),
        ) {
            let text = pieces.concat();
            let mut expected = text.clone().into_bytes();
            for start in 0..text.len() {
                for secret in secrets.iter().filter(|secret| text[start..].starts_with(*secret)) {
                    expected[start..start + secret.len()].fill(b'*');
                }
            }
            let mut mask = Mask::new(secrets.into_iter().map(String::into_bytes).collect());
            let mut passed = Vec::new();
            for piece in &pieces {
                passed.extend(mask.pass(piece.as_bytes()));
                prop_assert!(!piece.ends_with('c') || mask.held.is_empty());
            }
            passed.extend(mask.pass(&[]));
            prop_assert_eq!(passed, expected);
        }
    }
}
