//! Caches the answers of clients and indexes, since asking takes far longer than starting a
//! sandbox.
//!
//! Settings files are not cached. They are read, and checked, at every start.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cagekit_core::sync::lock;

/// How long an answer is normally kept.
pub(super) const TTL: Duration = Duration::from_secs(300);

/// A value and the time at which it expires. The slot stays locked while the value is being
/// computed, so that sandboxes which start together ask only once.
type Slot<T> = Arc<tokio::sync::Mutex<Option<(Arc<T>, Instant)>>>;

pub(super) struct Cache<T>(Mutex<HashMap<u64, Slot<T>>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Cache<T> {
    /// Returns the cached value, or else awaits `compute`, which gives the value and how long to
    /// keep it. An error is not cached.
    pub(super) async fn get_or_compute<E>(
        &self,
        key: u64,
        compute: impl Future<Output = Result<(T, Duration), E>>,
    ) -> Result<Arc<T>, E> {
        let slot = {
            let mut slots = lock(&self.0);
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_fresh(slot));
            Arc::clone(slots.entry(key).or_default())
        };
        let mut entry = slot.lock().await;
        if let Some((value, _)) = &*entry {
            return Ok(Arc::clone(value));
        }

        let (value, ttl) = compute.await?;
        let value = Arc::new(value);
        *entry = Some((Arc::clone(&value), Instant::now() + ttl));
        Ok(value)
    }
}

fn is_fresh<T>(slot: &Slot<T>) -> bool {
    slot.try_lock().is_ok_and(|entry| {
        entry.as_ref().is_some_and(|(_, expires_at)| Instant::now() < *expires_at)
    })
}

/// A cache key made of `parts` and the caller's whole environment. The environment is included
/// because it can choose a proxy, root certificates and toolchains.
pub(super) fn key(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    for variable in std::env::vars_os() {
        variable.hash(&mut hasher);
    }
    hasher.finish()
}
