//! The proxy's password, for a sandbox whose loopback is the host's.

use std::hash::{BuildHasher, RandomState};

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::Result;
use hyper::header::HeaderValue;

use crate::secrets::random_text;

pub(crate) struct Login(String);

impl Login {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(format!("cagekit:{}", random_text()?)))
    }

    pub(crate) fn in_url(&self) -> String {
        format!("{}@", self.0)
    }

    pub(crate) fn is_in(&self, header: Option<&HeaderValue>) -> bool {
        let given = header.and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim()).ok());
        // Freshly keyed hashes go first, so that the time taken says nothing of the password.
        let (keys, own) = (RandomState::new(), self.0.as_bytes());
        given.is_some_and(|given| keys.hash_one(&given[..]) == keys.hash_one(own) && given == own)
    }
}
