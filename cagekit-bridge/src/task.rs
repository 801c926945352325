//! A call that is under way, as a series of events.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use cagekit_core::sync::lock;
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::object::{Answer, Held};
use crate::{Data, Failure, Object, Result, runtime};

const MOST_UNREAD_EVENTS: usize = 1024;

/// What a task has to say.
#[derive(Debug)]
pub enum Event {
    /// Call the callback of this name with these values, and give the object its answer.
    Question(&'static str, Vec<Data>, Object),
    /// The call has ended.
    Done(Result<Data>),
}

/// A call that is under way. Dropping it cancels it.
#[derive(Debug)]
pub struct Task {
    events: Mutex<mpsc::Receiver<Event>>,
    work: Option<AbortHandle>,
}

/// The way to put questions to whoever waits for a task.
#[derive(Clone)]
pub(crate) struct Asker(mpsc::Sender<Event>);

tokio::task_local! {
    static CALLER: Asker;
}

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = Result<Data>> + Send + 'static) -> Result<Self> {
        let (asker, mut task) = Self::of_questions();
        let working = CALLER.scope(asker.clone(), AssertUnwindSafe(work).catch_unwind());
        let spawned = runtime::get()?.spawn(async move {
            let result = working.await.unwrap_or_else(|_| Err(Failure::panic()));
            if let Err(unsent) = asker.0.send(Event::Done(result)).await {
                abandon(unsent.0);
            }
        });
        task.work = Some(spawned.abort_handle());
        Ok(task)
    }

    /// A task that only asks, and ends when its last asker is dropped.
    pub(crate) fn of_questions() -> (Asker, Self) {
        let (sender, events) = mpsc::channel(MOST_UNREAD_EVENTS);
        (Asker(sender), Self { events: Mutex::new(events), work: None })
    }

    /// The next event. If there is none yet, `waker` is woken when there is.
    pub fn poll(&self, waker: &Waker) -> Option<Event> {
        match lock(&self.events).poll_recv(&mut Context::from_waker(waker)) {
            Poll::Ready(event) => Some(event.unwrap_or(Event::Done(Ok(().into())))),
            Poll::Pending => None,
        }
    }

    /// Blocks for the next event, for at most this long.
    pub fn wait(&self, most: Duration) -> Option<Event> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        self.poll(&waker).or_else(|| {
            thread::park_timeout(most);
            self.poll(&waker)
        })
    }

    /// Ends the call, and whatever it started. Its questions go unanswered.
    pub fn cancel(&self) {
        self.work.iter().for_each(AbortHandle::abort);
        let mut events = lock(&self.events);
        events.close();
        std::iter::from_fn(|| events.try_recv().ok()).for_each(abandon);
    }
}

/// A process runs on when its handle is dropped, and nobody would be left to end this one.
fn abandon(event: Event) {
    if let Event::Done(Ok(Data::Object(object))) = event
        && let Ok(Held::Process(process)) = object.held()
    {
        process.kill();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.cancel();
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

const NOBODY: &str = "nothing is left to run the callback, as its event loop or thread has ended";

impl Asker {
    /// Of the call that this is part of. So a callback runs on the thread that made that call.
    pub(crate) fn caller() -> std::result::Result<Self, String> {
        CALLER.try_with(Clone::clone).map_err(|_| NOBODY.to_owned())
    }

    pub(crate) async fn ask(&self, name: &'static str, values: Vec<Data>) -> Answer {
        let (reply, answer) = oneshot::channel();
        let reply = Object::new(Held::Reply(Mutex::new(Some(reply))));
        self.0.send(Event::Question(name, values, reply)).await.map_err(|_| NOBODY)?;
        answer.await.map_err(|_| NOBODY)?
    }

    /// Gives a way to pass on news that needs no answer, and may be lost if it is not read in time.
    pub(crate) fn teller(&self, name: &'static str) -> impl Fn(Data) + Send + Sync + use<> {
        let events = self.0.downgrade();
        move |news| {
            if let Some(events) = events.upgrade() {
                let reply = Object::new(Held::Reply(Mutex::new(None)));
                let _ = events.try_send(Event::Question(name, vec![news], reply));
            }
        }
    }
}
