//! File locks that keep any process from removing blobs while another uses them.
//!
//! Code that reads or writes blobs holds a shared lock on the file `format`, and code that removes
//! them holds an exclusive one. Linux grants shared locks even while an exclusive one is waiting,
//! so overlapping restores could starve a delete. A second lock, on the folder of manifests,
//! therefore acts as a queue: it is taken in the same mode, and held only while waiting for the
//! first lock. A waiting delete then blocks new readers, and waiting readers block the next delete.
//!
//! Safety rests on the first lock alone, so a version of cagekit that has no queue can share a store.

use std::fs::{File, TryLockError};
use std::time::Duration;

use cagekit_core::Result;

use crate::layout::MANIFESTS;
use crate::{SnapshotStore, blocking, file_error};

const MIN_POLL_INTERVAL: Duration = Duration::from_micros(500);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(16);

#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// To read and add blobs.
    Shared,
    /// To remove blobs.
    Exclusive,
}

/// An open file that is explicitly unlocked on drop. Closing the file would not release the lock
/// while a forked child has a copy of the file descriptor.
pub(crate) struct FileLock(File);

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A caller that does not have the store's lock yet.
struct Waiter {
    store: SnapshotStore,
    access: Access,
    queue: FileLock,
    is_in_queue: bool,
    format: FileLock,
}

impl Waiter {
    fn new(store: SnapshotStore, access: Access) -> Result<Self> {
        let format = FileLock(store.open()?);
        let manifests = store.folder().join(MANIFESTS);
        let queue = FileLock(File::open(&manifests).map_err(file_error(&manifests))?);
        Ok(Self { store, access, queue, is_in_queue: false, format })
    }

    /// Tries to take the queue's lock and then the store's. Returns whether the store's lock is
    /// held.
    fn try_acquire(&mut self) -> Result<bool> {
        if !self.is_in_queue {
            self.is_in_queue = self.try_lock(&self.queue)?;
        }
        Ok(self.is_in_queue && self.try_lock(&self.format)?)
    }

    fn try_lock(&self, FileLock(file): &FileLock) -> Result<bool> {
        let attempt = match self.access {
            Access::Shared => file.try_lock_shared(),
            Access::Exclusive => file.try_lock(),
        };
        match attempt {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(file_error(self.store.folder())(error)),
        }
    }
}

impl SnapshotStore {
    /// Waits for the store's lock. The lock is not reentrant: a holder that asks again could
    /// deadlock behind a delete that is waiting for the holder.
    ///
    /// The lock is polled, and the thread is given back after each attempt. Callers that blocked in
    /// the kernel could use up tokio's blocking threads, and the lock's holder needs one to finish.
    /// Polling also lets a cancelled call leave the queue.
    pub(crate) async fn lock(&self, access: Access) -> Result<FileLock> {
        let store = self.clone();
        let (mut is_acquired, mut waiter) = blocking(move || {
            let mut waiter = Waiter::new(store, access)?;
            Ok((waiter.try_acquire()?, waiter))
        })
        .await?;

        let mut poll_interval = MIN_POLL_INTERVAL;
        while !is_acquired {
            (is_acquired, waiter) = blocking(move || {
                // The thread sleeps, so that a store also works in a runtime without timers.
                std::thread::sleep(poll_interval);
                Ok((waiter.try_acquire()?, waiter))
            })
            .await?;
            poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 2);
        }
        Ok(waiter.format)
    }

    /// Takes the exclusive lock if the store is not in use.
    pub(crate) fn lock_if_idle(&self) -> Result<Option<FileLock>> {
        let mut waiter = Waiter::new(self.clone(), Access::Exclusive)?;
        if waiter.try_acquire()? { Ok(Some(waiter.format)) } else { Ok(None) }
    }

    /// Does blocking work under the store's lock.
    pub(crate) async fn with_lock<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lock = self.lock(access).await?;
        let store = self.clone();
        blocking(move || {
            let _lock = lock;
            work(&store)
        })
        .await
    }
}
