//! Sends a stream of replies, and stops the work behind it when the client no longer reads.

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::service::caller::Caller;
use crate::service::failure::{Failure, Result};
use crate::service::streams::produced_by;

pub(super) type Replies<T> = BoxStream<'static, Result<T>>;

/// How many replies that are ready at once are sent together with the head of the answer.
const MAX_EARLY_REPLIES: usize = 3;

/// Waits for the first reply, so that a call that fails at once has a plain status and a true line in
/// the log. The call ends if a later reply stays unread for the client timeout.
pub(super) async fn unless_stalled<T: Send + 'static>(
    caller: &Caller,
    mut replies: Replies<T>,
) -> Result<Replies<T>> {
    let Some(first) = replies.try_next().await? else { return Ok(stream::empty().boxed()) };

    // A short call is over by now, and is answered in one write.
    let mut early = vec![Ok(first)];
    while early.len() < MAX_EARLY_REPLIES {
        match replies.next().now_or_never() {
            Some(Some(reply)) => early.push(reply),
            Some(None) => return Ok(stream::iter(early).boxed()),
            None => break,
        }
    }

    let timeout = caller.tenant.limits.client_timeout;
    let later = from_task(async move |sender| {
        while let Some(reply) = replies.try_next().await? {
            sender.send_timeout(reply, timeout).await.map_err(|_| Failure::unread(timeout))?;
        }
        Ok(())
    });
    Ok(stream::iter(early).chain(later).boxed())
}

/// Streams what `work` sends. The work goes on while the client is not reading, and is cancelled when
/// the client leaves.
pub(super) fn from_task<T, Work>(work: impl FnOnce(mpsc::Sender<T>) -> Work) -> Replies<T>
where
    T: Send + 'static,
    Work: Future<Output = Result<()>> + Send + 'static,
{
    produced_by(|sender| {
        let task = AbortOnDropHandle::new(tokio::spawn(work(sender)));
        async move { task.await.map_err(Failure::internal)? }
    })
}
