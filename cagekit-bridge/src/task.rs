//! A call that is under way, which the binding sees as a series of events.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use cagekit_core::sync::lock;
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::early_start::EarlyStart;
use crate::object::ObjectValue;
use crate::process::SharedProcess;
use crate::{Data, Failure, Input, Object, Result, runtime};

const MAX_UNREAD_EVENTS: usize = 1024;

const CALLER_GONE: &str =
    "nothing is left to run the callback, as its event loop or thread has ended";

/// The work of a call whose arguments have been checked. Nothing happens until it is polled.
pub(crate) type Work = Pin<Box<dyn Future<Output = Result<Data>> + Send>>;

/// Boxes a library call, and converts its value and its error to the bridge's types.
pub(crate) fn work<T: Into<Data>, E: Into<Failure>>(
    call: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Work {
    Box::pin(async { call.await.map(Into::into).map_err(Into::into) })
}

/// What a callback returned, or the text of the error that it raised.
pub(crate) type Answer = std::result::Result<Input, String>;

/// A message from a task to the binding.
#[derive(Debug)]
pub enum Event {
    /// Asks the binding to run the callback of this name with these values, and to pass its result
    /// to [`Object::answer`] on the object.
    Question(&'static str, Vec<Data>, Object),
    /// The call has ended, with this result.
    Done(Result<Data>),
}

/// A call that is under way. Dropping the task cancels the call.
#[derive(Debug)]
pub struct Task {
    events: Mutex<mpsc::Receiver<Event>>,
    running: Option<Running>,
}

#[derive(Debug)]
enum Running {
    Spawned(AbortHandle),
    BegunEarly(Arc<EarlyStart>),
}

/// Where a task's work begins.
#[derive(Clone, Copy)]
pub(crate) enum FirstThread {
    Runtime,
    /// This is faster, but only for work that cannot block before it first waits.
    Caller,
}

impl ObjectValue for Task {}

impl Task {
    pub(crate) fn spawn(work: Work, first_thread: FirstThread) -> Result<Self> {
        let (caller, mut task) = Self::for_callbacks();
        let scoped_work = CALLER.scope(caller.clone(), AssertUnwindSafe(work).catch_unwind());
        let call = async move {
            let result = scoped_work.await.unwrap_or_else(|_| Err(Failure::panicked()));
            if let Err(unsent) = caller.events.send(Event::Done(result)).await {
                discard_event(unsent.0);
            }
        };
        let runtime = runtime::get()?;
        task.running = Some(match first_thread {
            FirstThread::Runtime => Running::Spawned(runtime.spawn(call).abort_handle()),
            FirstThread::Caller => Running::BegunEarly(EarlyStart::begin(runtime, Box::pin(call))),
        });
        Ok(task)
    }

    /// Makes a task that does no work and only carries questions. The task ends when the last clone
    /// of the [`Caller`] is dropped.
    pub(crate) fn for_callbacks() -> (Caller, Self) {
        let (sender, receiver) = mpsc::channel(MAX_UNREAD_EVENTS);
        (Caller { events: sender }, Self { events: Mutex::new(receiver), running: None })
    }

    /// Returns the next event. If there is none yet, `waker` is woken when one arrives.
    pub fn poll(&self, waker: &Waker) -> Option<Event> {
        match lock(&self.events).poll_recv(&mut Context::from_waker(waker)) {
            Poll::Ready(Some(event)) => Some(event),
            Poll::Ready(None) => Some(Event::Done(Ok(().into()))),
            Poll::Pending => None,
        }
    }

    /// Blocks until the next event, for at most `timeout`.
    pub fn wait(&self, timeout: Duration) -> Option<Event> {
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        if let Some(event) = self.poll(&waker) {
            return Some(event);
        }
        thread::park_timeout(timeout);
        self.poll(&waker)
    }

    /// Ends the call and whatever it started. Its pending questions get no answer.
    pub fn cancel(&self) {
        let abort_handle = match &self.running {
            Some(Running::Spawned(handle)) => Some(handle.clone()),
            // The work is dropped on the runtime, because its clean-up may spawn tasks.
            Some(Running::BegunEarly(start)) => start.spawn(),
            None => None,
        };
        if let Some(abort_handle) = abort_handle {
            abort_handle.abort();
        }
        let mut events = lock(&self.events);
        events.close();
        while let Ok(event) = events.try_recv() {
            discard_event(event);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Drops an event that the binding will never read. If the event holds a newly spawned process, the
/// process is killed: dropping its handle would leave it running, with nobody able to end it.
fn discard_event(event: Event) {
    if let Event::Done(Ok(Data::Object(object))) = event
        && let Ok(Some(process)) = object.get::<SharedProcess>()
    {
        process.control().kill();
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Where the answer to one question goes. The sender is absent once it has been used, and for a
/// notification, which needs no answer.
struct Reply(Mutex<Option<oneshot::Sender<Answer>>>);

impl ObjectValue for Reply {}

impl Object {
    /// Returns the task that this object refers to. [`begin`](crate::begin) gives such an object.
    pub fn task(&self) -> Result<&Task> {
        self.get()?.ok_or_else(|| Failure::wrong_type("task", "a task", "another handle"))
    }

    /// Answers the question that this object came with. The answer is what the callback returned,
    /// or the text of the error that it raised.
    pub fn answer(&self, answer: Answer) {
        if let Ok(Some(Reply(sender))) = self.get()
            && let Some(sender) = lock(sender).take()
        {
            let _ = sender.send(answer);
        }
    }
}

/// The thread or event loop that waits for a task, and runs the task's callbacks.
#[derive(Clone)]
pub(crate) struct Caller {
    events: mpsc::Sender<Event>,
}

tokio::task_local! {
    static CALLER: Caller;
}

impl Caller {
    /// Returns the caller of the task that is running, so that a callback runs on the thread that
    /// made the call.
    pub(crate) fn current() -> std::result::Result<Self, String> {
        CALLER.try_with(Clone::clone).map_err(|_| CALLER_GONE.to_owned())
    }

    /// Has the caller run a callback, and waits for the result.
    pub(crate) async fn ask(&self, callback: &'static str, values: Vec<Data>) -> Answer {
        let (sender, receiver) = oneshot::channel();
        let reply = Object::new(Reply(Mutex::new(Some(sender))));
        let question = Event::Question(callback, values, reply);
        self.events.send(question).await.map_err(|_| CALLER_GONE)?;
        receiver.await.map_err(|_| CALLER_GONE)?
    }

    /// Returns a function that sends a value to a callback without waiting. The value is dropped if
    /// the caller has fallen too far behind, or if the task has ended.
    pub(crate) fn notifier(&self, callback: &'static str) -> impl Fn(Data) + Send + Sync + use<> {
        let events = self.events.downgrade();
        move |value| {
            if let Some(events) = events.upgrade() {
                let reply = Object::new(Reply(Mutex::new(None)));
                let _ = events.try_send(Event::Question(callback, vec![value], reply));
            }
        }
    }
}

/// Has the caller of the running task run a callback, and waits for the result.
pub(crate) async fn ask_caller(callback: &'static str, values: Vec<Data>) -> Answer {
    Caller::current()?.ask(callback, values).await
}
