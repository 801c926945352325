//! Sandboxes that are started before they are asked for.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use cagekit_core::{Error, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::{Builder, SandboxHandle, lock, start};

const MOST_WAITING: usize = 1024;

/// Keeps some sandboxes started. Each is handed out once, and never reused.
///
/// Dropping the pool closes those that wait in it. Those that were acquired live on.
pub struct Pool {
    builder: Arc<Builder>,
    waiting: Mutex<VecDeque<JoinHandle<Result<SandboxHandle>>>>,
    places: Arc<Semaphore>,
}

impl Builder {
    /// Starts `size` sandboxes and returns when all are ready, so a bad policy fails here.
    pub async fn pool(&self, size: usize) -> Result<Pool> {
        if self.policy.id.is_some() {
            return Err(Error::config(
                "a pool's sandboxes cannot share one `id`",
                "use `labels` instead",
            ));
        }
        if !(1..=MOST_WAITING).contains(&size) {
            return Err(Error::config(
                format!("the pool's size is {size}"),
                format!("use 1 to {MOST_WAITING}"),
            ));
        }
        // The first one alone, since it may pull or build an image.
        let first = start::start(self).await?;
        let mut builder = self.clone();
        builder.policy.rebuild = false;
        let places = Arc::new(Semaphore::new(Semaphore::MAX_PERMITS));
        let pool = Pool { builder: Arc::new(builder), waiting: Mutex::default(), places };
        let mut ready = vec![first];
        for starting in Vec::from_iter((1..size).map(|_| pool.start_one())) {
            ready.push(starting.await.map_err(|_| Error::SandboxClosed)??);
        }
        lock(&pool.waiting)
            .extend(ready.into_iter().map(|sandbox| tokio::spawn(async { Ok(sandbox) })));
        Ok(pool)
    }
}

impl Pool {
    /// Has [`acquire`](Self::acquire) wait while this many acquired sandboxes are open.
    #[must_use]
    pub fn max_concurrent(mut self, count: usize) -> Self {
        self.places = Arc::new(Semaphore::new(count.clamp(1, Semaphore::MAX_PERMITS)));
        self
    }

    fn start_one(&self) -> JoinHandle<Result<SandboxHandle>> {
        let builder = Arc::clone(&self.builder);
        tokio::spawn(async move { start::start(&builder).await })
    }

    /// Takes a fresh sandbox, and starts another in its place. Its `lifetime` begins now.
    pub async fn acquire(&self) -> Result<SandboxHandle> {
        let place =
            Arc::clone(&self.places).acquire_owned().await.map_err(|_| Error::SandboxClosed)?;
        let next = {
            let mut waiting = lock(&self.waiting);
            let next = waiting.pop_front().ok_or(Error::SandboxClosed)?;
            waiting.push_back(self.start_one());
            next
        };
        // It may have failed or died long ago, for a reason that has passed.
        let sandbox = match next.await {
            Ok(Ok(sandbox)) if !sandbox.is_closed() => sandbox,
            _ => start::start(&self.builder).await?,
        };
        Ok(sandbox.hand_over(Some(place)))
    }

    /// Closes the sandboxes that wait, and fails every later `acquire`.
    pub async fn close(&self) -> Result<()> {
        self.places.close();
        let mut closed = Ok(());
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        for starting in waiting {
            if let Ok(Ok(sandbox)) = starting.await {
                closed = closed.and(sandbox.close().await);
            }
        }
        closed
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("size", &lock(&self.waiting).len()).finish_non_exhaustive()
    }
}
