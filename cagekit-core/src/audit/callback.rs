//! A sink made from a callback.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::draft::{Draft, Tail};
use super::record::Record;
use super::sink::AuditSink;
use crate::text::quoted;
use crate::{Error, Result};

/// What the callback returns for one record.
type DeliveryResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Makes a sink that starts a new chain and hands each record to `deliver`, one at a time and in
/// order. A record that `deliver` refuses is an error and does not advance the chain.
///
/// A delivery that has begun is not cancelled when its `append` is dropped, because nobody could
/// then tell whether the record had arrived. It is finished on the current tokio runtime or, if
/// there is none, by the next `append`. Give `deliver` a timeout of its own: while it hangs, all
/// calls wait.
///
/// # Example
///
/// ```
/// # use cagekit_core::audit;
/// let sink = audit::from_fn(|record| async move {
///     println!("{}", record.as_json());
///     Ok(())
/// });
/// ```
pub fn from_fn<F, Fut>(deliver: F) -> impl AuditSink
where
    F: Fn(Record) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    CallbackSink { deliver, chain: Arc::default() }
}

struct CallbackSink<F> {
    deliver: F,
    chain: Arc<Mutex<Chain>>,
}

#[derive(Default)]
struct Chain {
    tail: Option<Tail>,
    /// The delivery in progress. It is stored here, and not in the future of the `append` that
    /// began it, so that it survives if that future is dropped.
    in_progress: Option<Delivery>,
}

/// A running call of the callback, and the chain's tail if that call succeeds.
struct Delivery {
    tail: Tail,
    callback: Pin<Box<dyn Future<Output = DeliveryResult> + Send>>,
}

impl Chain {
    /// Finishes the delivery in progress, if there is one, and advances the chain if it succeeds.
    async fn finish_delivery(&mut self) -> DeliveryResult {
        poll_fn(|context| {
            // Take the delivery out while it is polled, so that a callback that panics counts as a
            // refusal.
            let Some(mut delivery) = self.in_progress.take() else { return Poll::Ready(Ok(())) };
            let poll = delivery.callback.as_mut().poll(context);
            match poll {
                Poll::Pending => self.in_progress = Some(delivery),
                Poll::Ready(Ok(())) => self.tail = Some(delivery.tail),
                Poll::Ready(Err(_)) => {}
            }
            poll
        })
        .await
    }
}

/// The lock that one `append` holds on the chain. If it is dropped during a delivery, it spawns a
/// task that finishes the delivery.
struct ChainGuard(OwnedMutexGuard<Chain>);

impl Drop for ChainGuard {
    fn drop(&mut self) {
        if self.0.in_progress.is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let chain = Arc::clone(OwnedMutexGuard::mutex(&self.0));
            runtime.spawn(async move { chain.lock().await.finish_delivery().await });
        }
    }
}

#[async_trait]
impl<F, Fut> AuditSink for CallbackSink<F>
where
    F: Fn(Record) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = DeliveryResult> + Send + 'static,
{
    async fn append(&self, draft: Draft) -> Result<Record> {
        let mut guard = ChainGuard(Arc::clone(&self.chain).lock_owned().await);
        let chain = &mut guard.0;
        // Ignore an error here. It belongs to an earlier `append`, whose caller has gone.
        let _ = chain.finish_delivery().await;

        let record = draft.seal_after(chain.tail.as_ref())?;
        let callback = Box::pin((self.deliver)(record.clone()));
        chain.in_progress = Some(Delivery { tail: Tail::of(&record), callback });
        chain.finish_delivery().await.map_err(|error| {
            Error::audit_failed(
                format!("the sink refused the record ({})", quoted(&error.to_string())),
                "repair the sink, then try again",
            )
        })?;
        Ok(record)
    }
}
