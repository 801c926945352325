//! Tokens that give less than a tenant's own token does.
//!
//! Such a token is signed rather than stored, so it still identifies its tenant after the sandbox has
//! closed. Its holder is then told that the sandbox is gone, and not that the token is wrong.

use cagekit::{Error, Result};

/// A token has this many hex digits of its signature, so that it fits in one label of a host name.
const TOKEN_DIGITS: usize = 48;

/// What a token gives access to in its sandbox.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Access {
    CommandsAndFiles,
    AllPorts,
    /// Like `AllPorts`, for a token that is a part of the ports' host names.
    AllPortsByName,
    Port(u16),
}

/// Has the key. The key is not stored, because no sandbox outlives this process.
pub(crate) struct Signer([u8; blake3::KEY_LEN]);

impl Signer {
    pub(crate) fn new() -> Result<Self> {
        let mut key = [0; blake3::KEY_LEN];
        getrandom::fill(&mut key)
            .map_err(|error| Error::config(format!("cannot make a key: {error}"), "try again"))?;
        Ok(Self(key))
    }

    pub(crate) fn token(&self, tenant: &str, sandbox_id: &str, access: Access) -> String {
        let scope = match access {
            Access::CommandsAndFiles => "commands-and-files".to_owned(),
            Access::AllPorts => "all-ports".to_owned(),
            Access::AllPortsByName => "all-ports-by-name".to_owned(),
            Access::Port(port) => format!("port-{port}"),
        };
        let message = format!("{scope} {tenant} {sandbox_id}");
        let mut token = blake3::keyed_hash(&self.0, message.as_bytes()).to_string();
        token.truncate(TOKEN_DIGITS);
        token
    }
}

/// Compares two secrets in constant time, so that timing does not reveal how much of a guess is right.
pub(crate) fn are_equal(first: &str, second: &str) -> bool {
    blake3::hash(first.as_bytes()) == blake3::hash(second.as_bytes())
}
