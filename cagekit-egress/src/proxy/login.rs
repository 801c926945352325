//! The proxy's password, which is needed when the sandbox shares the host's loopback.

use std::hash::{BuildHasher, RandomState};

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::Result;
use hyper::header::HeaderValue;

use crate::secrets::random_hex;

/// A login in the form `user:password`, with a random password.
pub(crate) struct ProxyLogin(String);

impl ProxyLogin {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(format!("cagekit:{}", random_hex()?)))
    }

    /// The login as it is written before the host in a URL, with its `@`.
    pub(crate) fn url_user_info(&self) -> String {
        format!("{}@", self.0)
    }

    pub(crate) fn user_and_password(&self) -> Option<(&str, &str)> {
        self.0.split_once(':')
    }

    /// Whether a `Proxy-Authorization` header has this login.
    pub(crate) fn matches(&self, header: Option<&HeaderValue>) -> bool {
        let parts = header.and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_scheme, encoded)) = parts else { return false };
        let Ok(given) = BASE64_STANDARD.decode(encoded.trim()) else { return false };

        // Compare hashes with a fresh key first, so that timing reveals nothing about the password.
        let hasher = RandomState::new();
        let expected = self.0.as_bytes();
        hasher.hash_one(&given[..]) == hasher.hash_one(expected) && given == expected
    }
}
