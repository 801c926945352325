//! The calls that take and use snapshots, and the calls of a snapshot store, which need no sandbox.

use std::path::PathBuf;

use cagekit::SnapshotStore;

use super::target::Target;
use crate::Result;
use crate::arguments::Arguments;
use crate::snapshot::{SnapshotRef, open_store, take_scope};
use crate::task::{Work, work};

pub(super) fn snapshot(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let scope = take_scope(arguments)?;
    Ok(work(async move { sandbox.snapshot_with(scope).await }))
}

pub(super) fn restore(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let snapshot: SnapshotRef = arguments.required("snapshot")?;
    Ok(work(async move {
        let snapshot = snapshot.load_for(&sandbox).await?;
        sandbox.restore(&snapshot).await
    }))
}

pub(super) fn diff(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let sandbox = target.sandbox()?;
    let snapshot: SnapshotRef = arguments.required("snapshot")?;
    Ok(work(async move {
        let snapshot = snapshot.load_for(&sandbox).await?;
        sandbox.diff(&snapshot).await
    }))
}

pub(super) fn list(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let store = take_store(target, arguments)?;
    Ok(work(async move { store.list().await }))
}

pub(super) fn get(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let (store, id) = take_store_and_id(target, arguments)?;
    Ok(work(async move { store.get(&id).await }))
}

pub(super) fn verify(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let (store, id) = take_store_and_id(target, arguments)?;
    Ok(work(async move { store.get(&id).await?.verify().await }))
}

pub(super) fn export(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let (store, id) = take_store_and_id(target, arguments)?;
    let tar: String = arguments.required("tar")?;
    Ok(work(async move { store.get(&id).await?.export(tar).await }))
}

pub(super) fn import(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let store = take_store(target, arguments)?;
    let tar: String = arguments.required("tar")?;
    Ok(work(async move { store.import(tar).await }))
}

pub(super) fn delete(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let (store, id) = take_store_and_id(target, arguments)?;
    Ok(work(async move { store.delete(&id).await }))
}

pub(super) fn reclaim(target: Target<'_>, arguments: &mut Arguments) -> Result<Work> {
    let store = take_store(target, arguments)?;
    Ok(work(async move { store.reclaim().await }))
}

/// A store on a server is the call's target. A local store has no object, and is named by `folder`.
fn take_store(target: Target<'_>, arguments: &mut Arguments) -> Result<SnapshotStore> {
    let folder = arguments.optional::<String>("folder")?;
    if target.object().is_some() {
        return target.get().cloned();
    }
    Ok(open_store(folder.map(PathBuf::from))?)
}

/// Reads the `snapshot` argument. A snapshot's record names its own store, which overrides
/// `folder`. A store on a server is only ever asked for its own snapshots.
fn take_store_and_id(
    target: Target<'_>,
    arguments: &mut Arguments,
) -> Result<(SnapshotStore, String)> {
    let mut store = take_store(target, arguments)?;
    let snapshot: SnapshotRef = arguments.required("snapshot")?;
    if let Some(folder) = snapshot.store
        && !store.is_remote()
    {
        store = open_store(Some(folder.into()))?;
    }
    Ok((store, snapshot.id))
}
