//! Remembers what a client or an index has answered, since asking takes far longer than a start.
//!
//! Settings files are not remembered. They are read, and checked, at every start.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cagekit_core::sync::lock;

pub(super) const LIFE: Duration = Duration::from_secs(300);

/// A value, with the time at which it goes stale. It is locked while the value is being found, so
/// that sandboxes which start together ask once.
type Slot<T> = Arc<tokio::sync::Mutex<Option<(Arc<T>, Instant)>>>;

pub(super) struct Cache<T>(Mutex<HashMap<u64, Slot<T>>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Cache<T> {
    /// `find` gives the value and how long to keep it. An error is not kept.
    pub(super) async fn get_or_find<E>(
        &self,
        key: u64,
        find: impl Future<Output = Result<(T, Duration), E>>,
    ) -> Result<Arc<T>, E> {
        let slot = {
            let mut slots = lock(&self.0);
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_fresh(slot));
            Arc::clone(slots.entry(key).or_default())
        };
        let mut kept = slot.lock().await;
        if let Some((value, _)) = &*kept {
            return Ok(Arc::clone(value));
        }
        let (value, life) = find.await?;
        let value = Arc::new(value);
        *kept = Some((Arc::clone(&value), Instant::now() + life));
        Ok(value)
    }
}

fn is_fresh<T>(slot: &Slot<T>) -> bool {
    slot.try_lock()
        .is_ok_and(|kept| kept.as_ref().is_some_and(|(_, until)| Instant::now() < *until))
}

/// A key for these parts and the caller's variables, which choose a proxy, roots and toolchains.
pub(super) fn key(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    for variable in std::env::vars_os() {
        variable.hash(&mut hasher);
    }
    hasher.finish()
}
