//! Keeps the removal of blobs apart from their use, across processes.
//!
//! Whoever reads or writes blobs has a shared lock on the file `format`, and whoever removes them
//! has an exclusive one. Linux gives out shared locks past a waiting exclusive one, so restores that
//! overlap would keep a delete out for good. A second lock, on the folder of manifests, is therefore
//! the queue: it is taken in the same way, and held only while waiting for the first. A waiting
//! delete then holds up newcomers, and waiting newcomers hold up the next delete.
//!
//! Safety rests on the first lock alone, so a version of cagekit that has no queue can share a store.

use std::fs::{File, TryLockError};
use std::time::Duration;

use cagekit_core::Result;

use crate::layout::MANIFESTS;
use crate::{SnapshotStore, at, blocking};

const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// To read and add blobs.
    Shared,
    /// To remove them.
    Exclusive,
}

/// An open file, which is unlocked when this is dropped. Closing the file would not do that while a
/// forked child has a copy.
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A caller that does not have the store's lock yet.
struct Waiter {
    store: SnapshotStore,
    access: Access,
    queue: Lock,
    is_in_queue: bool,
    format: Lock,
}

impl Waiter {
    fn new(store: SnapshotStore, access: Access) -> Result<Self> {
        let format = Lock(store.open()?);
        let manifests = store.folder().join(MANIFESTS);
        let queue = Lock(File::open(&manifests).map_err(at(&manifests))?);
        Ok(Self { store, access, queue, is_in_queue: false, format })
    }

    /// Returns whether it has the store's lock now.
    fn try_enter(&mut self) -> Result<bool> {
        if !self.is_in_queue {
            self.is_in_queue = self.try_lock(&self.queue)?;
        }
        Ok(self.is_in_queue && self.try_lock(&self.format)?)
    }

    fn try_lock(&self, Lock(file): &Lock) -> Result<bool> {
        let attempt = match self.access {
            Access::Shared => file.try_lock_shared(),
            Access::Exclusive => file.try_lock(),
        };
        match attempt {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(at(self.store.folder())(error)),
        }
    }
}

impl SnapshotStore {
    /// Waits for the store's lock. A caller that has it must not ask again, or it could wait behind
    /// a delete that waits for it.
    ///
    /// It polls, and gives its thread back after each attempt. Callers that blocked in the kernel
    /// could take up all of tokio's threads, of which the lock's holder needs one to finish. Polling
    /// also lets a cancelled call leave the queue.
    pub(crate) async fn lock(&self, access: Access) -> Result<Lock> {
        let store = self.clone();
        let (mut has_entered, mut waiter) = blocking(move || {
            let mut waiter = Waiter::new(store, access)?;
            Ok((waiter.try_enter()?, waiter))
        })
        .await?;
        let mut pause = FIRST_PAUSE;
        while !has_entered {
            (has_entered, waiter) = blocking(move || {
                // A store needs no runtime that has timers.
                std::thread::sleep(pause);
                Ok((waiter.try_enter()?, waiter))
            })
            .await?;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(waiter.format)
    }

    /// Takes the exclusive lock if the store is not in use.
    pub(crate) fn lock_if_idle(&self) -> Result<Option<Lock>> {
        let mut waiter = Waiter::new(self.clone(), Access::Exclusive)?;
        if waiter.try_enter()? { Ok(Some(waiter.format)) } else { Ok(None) }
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
