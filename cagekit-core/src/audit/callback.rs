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

type Delivered = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Makes a sink that starts a new chain and hands each record to `deliver`, one at a time and in
/// order. A record that `deliver` refuses is an error and does not advance the chain.
///
/// A delivery that has begun is not cancelled when its `append` is dropped, since nobody could then
/// tell whether the record had arrived. It is finished on the current tokio runtime, or with none,
/// by the next `append`. So give `deliver` a timeout of its own: while it hangs, all calls wait.
///
/// ```
/// let sink = cagekit_core::audit::from_fn(|record| async move {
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
    /// Lives here and not in the `append` that began it, so that it outlives that future.
    underway: Option<Delivery>,
}

struct Delivery {
    tail: Tail,
    callback: Pin<Box<dyn Future<Output = Delivered> + Send>>,
}

impl Chain {
    /// Finishes the delivery that is underway, if any, and advances the chain if it succeeds.
    async fn settle(&mut self) -> Delivered {
        poll_fn(|context| {
            // Taken out while it runs, so that a callback that panics counts as a refusal.
            let Some(mut delivery) = self.underway.take() else { return Poll::Ready(Ok(())) };
            let progress = delivery.callback.as_mut().poll(context);
            match progress {
                Poll::Pending => self.underway = Some(delivery),
                Poll::Ready(Ok(())) => self.tail = Some(delivery.tail),
                Poll::Ready(Err(_)) => {}
            }
            progress
        })
        .await
    }
}

/// One append's hold on the chain. Dropped in mid-delivery, it leaves the rest to the runtime.
struct Turn(OwnedMutexGuard<Chain>);

impl Drop for Turn {
    fn drop(&mut self) {
        if self.0.underway.is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let chain = Arc::clone(OwnedMutexGuard::mutex(&self.0));
            runtime.spawn(async move { chain.lock().await.settle().await });
        }
    }
}

#[async_trait]
impl<F, Fut> AuditSink for CallbackSink<F>
where
    F: Fn(Record) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Delivered> + Send + 'static,
{
    async fn append(&self, draft: Draft) -> Result<Record> {
        let Turn(chain) = &mut Turn(Arc::clone(&self.chain).lock_owned().await);
        // A refusal here answers an earlier append, whose caller has gone.
        let _ = chain.settle().await;

        let record = draft.seal_after(chain.tail.as_ref())?;
        let callback = Box::pin((self.deliver)(record.clone()));
        chain.underway = Some(Delivery { tail: Tail::of(&record), callback });
        chain.settle().await.map_err(|refusal| {
            Error::audit_failed(
                format!("the sink refused the record ({})", quoted(&refusal.to_string())),
                "repair the sink, then try again",
            )
        })?;
        Ok(record)
    }
}
