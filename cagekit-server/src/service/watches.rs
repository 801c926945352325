//! Reports the changes in a folder, by comparing one listing with the next.
//!
//! That works on every backend and file system. A change that is undone between two listings is not
//! seen, and a rename is seen as a removal and a creation.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use cagekit::{Error, FileInfo, FileKind, Listing, SandboxHandle};
use cagekit_core::sync::lock;
use tokio::sync::OwnedSemaphorePermit;

use super::failure::{Failure, Result};
use super::tenant::Tenant;

const MAX_WATCHES: usize = 64;
const MAX_ENTRIES: usize = 20_000;
/// The memory that a watch takes for each entry, besides its path.
const BYTES_PER_ENTRY: usize = 128;
/// The guest writes a file under such a name first, and then renames it.
const TEMPORARY_PREFIX: &str = ".cagekit-";

#[derive(Clone, Copy)]
pub(crate) enum ChangeKind {
    Created,
    Written,
    Removed,
    ModeChanged,
}

pub(crate) struct Change {
    pub(crate) kind: ChangeKind,
    /// The file as it is now, or as it was before its removal. Its path is relative to the folder.
    pub(crate) file: FileInfo,
}

/// A watch on one folder.
pub(crate) struct FolderWatch {
    sandbox: SandboxHandle,
    pub(crate) folder: String,
    /// Whether the client wants each change with the file's description.
    pub(crate) describes_files: bool,
    is_recursive: bool,
    known: BTreeMap<String, FileInfo>,
    /// Counts `known` against the tenant's memory budget.
    memory: Option<OwnedSemaphorePermit>,
}

impl FolderWatch {
    /// Starts to watch. The audit log records this as one listing of the folder.
    pub(crate) async fn start(
        tenant: &Tenant,
        sandbox: &SandboxHandle,
        folder: String,
        is_recursive: bool,
    ) -> Result<Self> {
        let listing = sandbox.as_sandbox().list(&folder, is_recursive).await?;
        let mut watch = Self {
            sandbox: sandbox.clone(),
            folder,
            describes_files: false,
            is_recursive,
            known: BTreeMap::new(),
            memory: None,
        };
        watch.replace_known(tenant, listing)?;
        Ok(watch)
    }

    /// Returns what has changed since the previous call.
    pub(crate) async fn changes(&mut self, tenant: &Tenant) -> Result<Vec<Change>> {
        let _permit = tenant.large_reply_permits.acquire().await;
        let listing = match self.sandbox.list_again(&self.folder, self.is_recursive).await {
            Err(error) if error.code() == "ENOENT" => Listing::default(),
            listing => listing?,
        };
        let mut earlier = self.replace_known(tenant, listing)?;

        let mut changes = Vec::new();
        for file in self.known.values() {
            let mut add = |kind| changes.push(Change { kind, file: file.clone() });
            let is_file = file.kind == FileKind::File;
            match earlier.remove(&file.path).filter(|old| old.kind == file.kind) {
                None => {
                    add(ChangeKind::Created);
                    if is_file && file.size > 0 {
                        add(ChangeKind::Written);
                    }
                }
                Some(old) => {
                    if is_file && (old.size, old.modified) != (file.size, file.modified) {
                        add(ChangeKind::Written);
                    }
                    if old.mode != file.mode {
                        add(ChangeKind::ModeChanged);
                    }
                }
            }
        }

        // Removals come first, and what was in a folder comes before the folder.
        let removed = earlier.into_values().rev();
        Ok(removed.map(|file| Change { kind: ChangeKind::Removed, file }).chain(changes).collect())
    }

    /// Keeps a new listing, and returns the one before.
    fn replace_known(
        &mut self,
        tenant: &Tenant,
        mut listing: Listing,
    ) -> Result<BTreeMap<String, FileInfo>> {
        if listing.len() > MAX_ENTRIES {
            let cause = format!("the watched folder has over {MAX_ENTRIES} entries");
            return Err(Error::exhausted(cause, "watch a smaller one").into());
        }
        listing
            .entries
            .retain(|file| !file.path.split('/').any(|name| name.starts_with(TEMPORARY_PREFIX)));

        let bytes = listing.iter().map(|file| 2 * file.path.len() + BYTES_PER_ENTRY).sum();
        self.memory = None;
        self.memory = Some(tenant.reserve_memory(bytes)?);
        let known = listing.into_iter().map(|file| (file.path.clone(), file)).collect();
        Ok(std::mem::replace(&mut self.known, known))
    }
}

/// The watches of one sandbox that its clients come back to, by id.
#[derive(Default)]
pub(crate) struct Watches(Mutex<HashMap<String, Arc<tokio::sync::Mutex<FolderWatch>>>>);

impl Watches {
    /// Keeps a watch, and returns its id.
    pub(crate) fn add(&self, watch: FolderWatch) -> Result<String> {
        let id = format!("{:016x}", getrandom::u64().map_err(Failure::internal)?);
        let mut watches = lock(&self.0);
        if watches.len() == MAX_WATCHES {
            let cause = format!("the sandbox has {MAX_WATCHES} watches");
            return Err(Error::exhausted(cause, "stop one first").into());
        }
        watches.insert(id.clone(), Arc::new(watch.into()));
        Ok(id)
    }

    pub(crate) fn find(&self, id: &str) -> Result<Arc<tokio::sync::Mutex<FolderWatch>>> {
        lock(&self.0).get(id).cloned().ok_or_else(no_such_watch)
    }

    pub(crate) fn remove(&self, id: &str) -> Result<()> {
        lock(&self.0).remove(id).ok_or_else(no_such_watch)?;
        Ok(())
    }
}

fn no_such_watch() -> Failure {
    Failure::not_found("there is no such watch; start another")
}
