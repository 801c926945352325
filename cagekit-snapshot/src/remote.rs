//! The calls of a store that is on a server. The remote client implements them.

use std::fmt;
use std::fs::File;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use cagekit_core::Result;

use crate::SnapshotScope;

/// Each method does the work of the public one of its name.
#[async_trait]
#[allow(missing_docs, reason = "the public methods have the documentation")]
pub trait RemoteStore: Send + Sync + 'static {
    async fn list(&self) -> Result<Vec<RemoteSnapshot>>;
    async fn get(&self, id: &str) -> Result<RemoteSnapshot>;
    async fn verify(&self, id: &str) -> Result<()>;
    async fn export(&self, id: &str, tar: File) -> Result<()>;
    async fn delete(&self, id: &str) -> Result<u64>;
}

/// A `Snapshot` without its store.
#[derive(Debug)]
#[allow(missing_docs, reason = "`Snapshot` has the documentation")]
pub struct RemoteSnapshot {
    pub id: String,
    pub sandbox: String,
    pub created: SystemTime,
    pub entries: usize,
    pub bytes: u64,
    pub damaged: bool,
    pub scope: SnapshotScope,
}

/// A store's connection. It has the traits that the public types have always had, and any two are
/// equal, so that the URL alone tells stores apart.
#[derive(Clone)]
pub(crate) struct Remote(Arc<AssertUnwindSafe<Box<dyn RemoteStore>>>);

impl Remote {
    pub(crate) fn new(calls: impl RemoteStore) -> Self {
        Self(Arc::new(AssertUnwindSafe(Box::new(calls))))
    }
}

impl Deref for Remote {
    type Target = dyn RemoteStore;

    fn deref(&self) -> &Self::Target {
        &***self.0
    }
}

impl PartialEq for Remote {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Remote {}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").finish_non_exhaustive()
    }
}
