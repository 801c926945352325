//! The threads that do the work. A forked process starts its own.

use cagekit::Error;
use cagekit_core::sync::PerProcess;
use once_cell::race::OnceBox;
use tokio::runtime::{Builder, Runtime};

use crate::Result;

/// They only move bytes.
const MOST_THREADS: usize = 4;

pub(crate) fn get() -> Result<&'static Runtime> {
    static RUNTIME: PerProcess<OnceBox<Runtime>> = PerProcess::new();
    let slot = RUNTIME.get();
    if let Some(runtime) = slot.get() {
        return Ok(runtime);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let mut builder = Builder::new_multi_thread();
    let built = builder.worker_threads(threads).thread_name("cagekit").enable_all().build();
    let runtime = built.map_err(|error| {
        Error::exhausted(format!("cagekit cannot start its threads ({error})"), "close some files")
    })?;
    Ok(slot.get_or_init(|| Box::new(runtime)))
}
