//! Remembers what was found, since asking a client takes far longer than starting a sandbox.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::{PerProcess, lock};

use super::{Client, Found, host};

const LIFE: Duration = Duration::from_secs(300);

/// An index that did not answer may be back soon.
const LIFE_IF_UNANSWERED: Duration = Duration::from_secs(15);

struct Entry {
    key: u64,
    until: Instant,
    found: Arc<Found>,
}

#[derive(Default)]
struct Cache {
    entries: Mutex<Vec<Entry>>,
    /// Held while the client is asked, so that sandboxes which start together ask once.
    asking: tokio::sync::Mutex<()>,
}

static CACHES: PerProcess<[Cache; Client::ALL.len()]> = PerProcess::new();

pub(super) async fn get(
    client: Client,
    policy: &ResolvedPolicy,
    find: impl Future<Output = Result<Found>>,
) -> Result<Arc<Found>> {
    let (key, cache) = (key(policy), &CACHES.get()[client as usize]);
    let known = || {
        let mut entries = lock(&cache.entries);
        entries.retain(|entry| Instant::now() < entry.until);
        entries.iter().find(|entry| entry.key == key).map(|entry| Arc::clone(&entry.found))
    };
    // What is known does not wait for another policy's question.
    if let Some(found) = known() {
        return Ok(found);
    }
    let _asking = cache.asking.lock().await;
    if let Some(found) = known() {
        return Ok(found);
    }
    let found = Arc::new(find.await?);
    let is_whole = found.downloads.iter().all(|downloads| downloads.was_answered);
    let until = Instant::now() + if is_whole { LIFE } else { LIFE_IF_UNANSWERED };
    lock(&cache.entries).push(Entry { key, until, found: Arc::clone(&found) });
    Ok(found)
}

fn key(policy: &ResolvedPolicy) -> u64 {
    let mut hasher = DefaultHasher::new();
    // Every variable may matter, since an `.npmrc` can name any.
    std::env::vars_os().for_each(|variable| variable.hash(&mut hasher));
    // The index is asked under the policy's rules.
    (&policy.network, &policy.deny_network, &policy.pinned_hosts).hash(&mut hasher);
    // A workspace counts only if it hides part of `PATH`, so that each new one is not a miss.
    let writable = host::writable_folders(policy);
    let is_hidden =
        |folder: &std::path::PathBuf| writable.iter().any(|one| folder.starts_with(one));
    host::path_folders().filter(is_hidden).for_each(|folder| folder.hash(&mut hasher));
    hasher.finish()
}
