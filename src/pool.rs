//! Sandboxes that are started before they are needed.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use cagekit_core::sync::lock;
use cagekit_core::{Error, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::builder::Builder;
use crate::handle::SandboxHandle;

const MAX_POOL_SIZE: usize = 1024;

/// A task that starts a sandbox, and holds it until it is acquired.
type StartTask = JoinHandle<Result<SandboxHandle>>;

/// Keeps some sandboxes started, so that a caller does not wait for a start. [`Builder::pool`]
/// makes one.
///
/// Each sandbox is handed out once, and never reused. Dropping the pool closes the sandboxes that
/// are still waiting in it, but not those that were acquired.
///
/// ```no_run
/// # async fn example() -> cagekit::Result<()> {
/// // Keep 4 sandboxes ready, and let at most 16 be in use at once.
/// let pool = cagekit::builder().memory("512MiB").pool(4).await?.max_concurrent(16);
///
/// let sandbox = pool.acquire().await?;
/// sandbox.run("echo hello").await?;
/// sandbox.close().await?;
/// # Ok(()) }
/// ```
pub struct Pool {
    builder: Arc<Builder>,
    waiting: Mutex<VecDeque<StartTask>>,
    /// Each acquired sandbox holds one permit until it closes.
    permits: Arc<Semaphore>,
}

impl Builder {
    /// Starts a pool of `size` sandboxes. It returns when all are ready, so a bad policy fails here.
    pub async fn pool(&self, size: usize) -> Result<Pool> {
        if self.policy.id.is_some() {
            let cause = "a pool's sandboxes cannot share one `id`";
            return Err(Error::config(cause, "use `labels` instead"));
        }
        if !(1..=MAX_POOL_SIZE).contains(&size) {
            let cause = format!("the pool's size is {size}");
            return Err(Error::config(cause, format!("use 1 to {MAX_POOL_SIZE}")));
        }

        let mut builder = self.clone();
        builder.policy.rule_out_project_home("a pool's sandboxes")?;

        // The first sandbox starts alone, because it may pull or build the image that all will use.
        let first = builder.start_without_timers().await?;
        let pool = Pool {
            builder: Arc::new(builder.rebuild(false)),
            waiting: Mutex::default(),
            permits: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
        };
        let start_tasks: Vec<StartTask> = (1..size).map(|_| pool.start_in_background()).collect();

        let mut ready = vec![first];
        for task in start_tasks {
            let started = task.await.map_err(|_| Error::SandboxClosed)?;
            ready.push(started?);
        }
        for sandbox in ready {
            lock(&pool.waiting).push_back(tokio::spawn(async { Ok(sandbox) }));
        }
        Ok(pool)
    }
}

impl Pool {
    /// Makes [`acquire`](Self::acquire) wait while this many acquired sandboxes are open.
    #[must_use]
    pub fn max_concurrent(mut self, count: usize) -> Self {
        self.permits = Arc::new(Semaphore::new(count.clamp(1, Semaphore::MAX_PERMITS)));
        self
    }

    /// Takes a fresh sandbox, and starts another in its place. The sandbox's `lifetime` begins now.
    pub async fn acquire(&self) -> Result<SandboxHandle> {
        let permit =
            Arc::clone(&self.permits).acquire_owned().await.map_err(|_| Error::SandboxClosed)?;
        let oldest = {
            let mut waiting = lock(&self.waiting);
            let oldest = waiting.pop_front().ok_or(Error::SandboxClosed)?;
            waiting.push_back(self.start_in_background());
            oldest
        };
        let sandbox = match oldest.await {
            Ok(Ok(sandbox)) if !sandbox.is_closed() => sandbox,
            // The sandbox failed to start or has died. That may be long ago, so try once more.
            _ => self.builder.start_without_timers().await?,
        };
        Ok(sandbox.hand_over(Some(permit)))
    }

    /// Closes the sandboxes that are waiting, and makes every later `acquire` fail.
    pub async fn close(&self) -> Result<()> {
        self.permits.close();
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        let mut result = Ok(());
        for task in waiting {
            if let Ok(Ok(sandbox)) = task.await {
                // Every sandbox is closed even if one fails, and the first error is returned.
                let closed = sandbox.close().await;
                result = result.and(closed);
            }
        }
        result
    }

    fn start_in_background(&self) -> StartTask {
        let builder = Arc::clone(&self.builder);
        tokio::spawn(async move { builder.start_without_timers().await })
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("size", &lock(&self.waiting).len()).finish_non_exhaustive()
    }
}
