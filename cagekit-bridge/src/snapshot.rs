//! Finds the snapshot that an argument refers to.

use std::path::{Path, PathBuf};

use cagekit::{Error, SandboxHandle, Snapshot, SnapshotScope, SnapshotStore};

use crate::arguments::{Arguments, FromInput};
use crate::server_store::store_on_server;
use crate::{Failure, Input, Result, Spelling};

/// A snapshot as the other language passes it: its record, which names its store, or only its id.
pub(crate) struct SnapshotRef {
    pub(crate) id: String,
    pub(crate) store: Option<String>,
}

impl FromInput for SnapshotRef {
    fn from_input(input: Input, name: &str) -> Result<Self> {
        let mut fields = match input {
            Input::Text(id) => return Ok(Self { id, store: None }),
            Input::Map(_) => Arguments::new(input, name, Spelling::Snake)?,
            other => return Err(Failure::wrong_type(name, "a snapshot or its id", other.kind())),
        };
        Ok(Self { id: fields.required("id")?, store: fields.optional("store")? })
    }
}

impl SnapshotRef {
    /// Loads the snapshot. A bare id is looked up in the store that the policy names.
    pub(crate) async fn load(self, policy_store: Option<PathBuf>) -> cagekit::Result<Snapshot> {
        let folder = self.store.map(PathBuf::from).or(policy_store);
        open_store(folder)?.get(&self.id).await
    }

    /// Loads the snapshot for a call on a sandbox. A remote sandbox has only its server's store.
    pub(crate) async fn load_for(self, sandbox: &SandboxHandle) -> cagekit::Result<Snapshot> {
        match store_on_server(sandbox) {
            Some(store) => store.get(&self.id).await,
            None => self.load(sandbox.policy().snapshot_store.clone()).await,
        }
    }
}

/// Reads the optional `scope` argument.
pub(crate) fn take_scope(arguments: &mut Arguments) -> Result<SnapshotScope> {
    match arguments.optional::<String>("scope")? {
        Some(name) => Ok(name.parse()?),
        None => Ok(SnapshotScope::default()),
    }
}

/// Opens the store in `folder`, or the default store.
///
/// The record of a server's snapshot has a URL as its store, which must not be taken for a folder.
pub(crate) fn open_store(folder: Option<PathBuf>) -> cagekit::Result<SnapshotStore> {
    match folder {
        Some(folder) if is_url(&folder) => Err(Error::invalid_argument(
            "the snapshot store is on a server, and only a folder can be used here",
            "open it with `SnapshotStore.connect`, and export a snapshot to use it locally",
        )),
        Some(folder) => Ok(SnapshotStore::new(folder)),
        None => SnapshotStore::usual(),
    }
}

fn is_url(folder: &Path) -> bool {
    let text = folder.to_string_lossy();
    text.starts_with("http://") || text.starts_with("https://")
}
