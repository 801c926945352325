//! The hash of a record, and the key that keeps others from forging it.

use std::fmt;

// BLAKE3's contexts for key derivation. Both are part of the stored format.
const KEY_CONTEXT: &str = "cagekit audit v1 record key";
const ID_CONTEXT: &str = "cagekit audit v1 key id";

/// A secret without which nobody can make a record that verifies.
#[derive(Clone)]
pub struct Key {
    derived: [u8; blake3::KEY_LEN],
    id: u64,
}

impl Key {
    /// Derives a key from `secret`.
    ///
    /// Use 32 random bytes or more: whoever can read the log can test guesses against it.
    pub fn new(secret: &[u8]) -> Self {
        // The id is the first eight bytes of a separate derivation.
        let [a, b, c, d, e, f, g, h, ..] = blake3::derive_key(ID_CONTEXT, secret);
        let id = u64::from_be_bytes([a, b, c, d, e, f, g, h]);
        Self { derived: blake3::derive_key(KEY_CONTEXT, secret), id }
    }

    /// A public id for the key. Records carry it, so that a verifier can tell a wrong key from an
    /// edited record.
    pub(super) fn id(&self) -> String {
        format!("{:016x}", self.id)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// Hashes a record's JSON object without its `hash` member. `members` is that object without its
/// closing brace.
pub(super) fn hash(members: &str, key: Option<&Key>) -> blake3::Hash {
    let mut hasher = match key {
        Some(key) => blake3::Hasher::new_keyed(&key.derived),
        None => blake3::Hasher::new(),
    };
    hasher.update(members.as_bytes()).update(b"}").finalize()
}
