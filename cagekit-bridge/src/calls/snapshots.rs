//! Snapshots and their stores, which need no sandbox.

use std::path::PathBuf;

use cagekit::{Snapshot, SnapshotStore};

use super::{Work, unknown, work};
use crate::arguments::{Arguments, FromInput};
use crate::{Failure, Input, Result, Spelling};

/// A snapshot as the other language holds it: its record, or its id alone.
pub(crate) struct Named {
    id: String,
    store: Option<String>,
}

impl FromInput for Named {
    fn from_input(input: Input, name: &str) -> Result<Self> {
        let mut fields = match input {
            Input::Text(id) => return Ok(Self { id, store: None }),
            Input::Map(_) => Arguments::new(input, name, Spelling::Snake)?,
            other => return Err(Failure::wrong_type(name, "a snapshot or its id", other.kind())),
        };
        Ok(Self { id: fields.required("id")?, store: fields.optional("store")? })
    }
}

impl Named {
    /// An id alone is looked for in the policy's store.
    pub(crate) async fn find(self, of_policy: Option<PathBuf>) -> cagekit::Result<Snapshot> {
        store(self.store.map(PathBuf::from).or(of_policy))?.get(&self.id).await
    }
}

fn store(folder: Option<PathBuf>) -> cagekit::Result<SnapshotStore> {
    folder.map_or_else(SnapshotStore::usual, |folder| Ok(SnapshotStore::new(folder)))
}

pub(super) fn prepare(name: &str, given: &mut Arguments) -> Result<Work> {
    let store = store(given.optional::<String>("folder")?.map(PathBuf::from))?;
    match name {
        "snapshots.list" => return work(async move { store.list().await }),
        "snapshots.reclaim" => return work(async move { store.reclaim().await }),
        "snapshots.import" => {
            let tar: String = given.required("tar")?;
            return work(async move { store.import(tar).await });
        }
        _ => {}
    }
    let Named { id, store: own } = given.required("snapshot")?;
    let store = own.map_or(store, SnapshotStore::new);
    match name {
        "snapshots.get" => work(async move { store.get(&id).await }),
        "snapshots.delete" => work(async move { store.delete(&id).await }),
        "snapshots.verify" => work(async move { store.get(&id).await?.verify().await }),
        "snapshots.export" => {
            let tar: String = given.required("tar")?;
            work(async move { store.get(&id).await?.export(tar).await })
        }
        _ => Err(unknown(name)),
    }
}
