//! Begins a call on the caller's own thread, and moves it to the runtime only when it can go on.
//!
//! A command then reaches the sandbox without waiting for another thread. The call is first woken by
//! the thread that reads the sandbox's answer, which runs the rest of it.

use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use cagekit_core::sync::lock;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

type BoxedCall = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A call that was begun early.
pub(crate) struct EarlyStart {
    runtime: &'static Runtime,
    state: Mutex<State>,
}

enum State {
    /// The caller's thread is polling the call, or the call has ended there.
    Polling {
        was_woken: bool,
    },
    Waiting(BoxedCall),
    Spawned(AbortHandle),
}

impl EarlyStart {
    /// Runs `call` until it first waits. Up to there, it must not block.
    pub(crate) fn begin(runtime: &'static Runtime, mut call: BoxedCall) -> Arc<Self> {
        let state = Mutex::new(State::Polling { was_woken: false });
        let start = Arc::new(Self { runtime, state });

        let _inside_runtime = runtime.enter();
        let waker = Waker::from(Arc::clone(&start));
        if call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            let previous = mem::replace(&mut *lock(&start.state), State::Waiting(call));
            if matches!(previous, State::Polling { was_woken: true }) {
                waker.wake();
            }
        }
        start
    }

    /// Spawns the call if it is waiting. Returns its handle, unless it never had to wait.
    pub(crate) fn spawn(&self) -> Option<AbortHandle> {
        let mut state = lock(&self.state);
        let handle = match mem::replace(&mut *state, State::Polling { was_woken: true }) {
            State::Polling { .. } => return None,
            State::Waiting(call) => self.runtime.spawn(call).abort_handle(),
            State::Spawned(handle) => handle,
        };
        *state = State::Spawned(handle.clone());
        Some(handle)
    }
}

impl Wake for EarlyStart {
    fn wake(self: Arc<Self>) {
        self.spawn();
    }
}

impl std::fmt::Debug for EarlyStart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("EarlyStart")
    }
}
