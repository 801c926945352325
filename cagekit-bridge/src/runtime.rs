//! The tokio runtime that runs every call. A forked process starts a runtime of its own.

use cagekit::{Error, Result};
use cagekit_core::sync::PerProcess;
use once_cell::race::OnceBox;
use tokio::runtime::{Builder, Runtime};

/// A few worker threads are enough, because they only move bytes.
const MAX_THREADS: usize = 4;

/// Returns this process's runtime, which the first call starts.
pub(crate) fn get() -> Result<&'static Runtime> {
    static RUNTIME: PerProcess<OnceBox<Runtime>> = PerProcess::new();
    let slot = RUNTIME.get();
    if let Some(runtime) = slot.get() {
        return Ok(runtime);
    }

    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(cpus.min(MAX_THREADS)).thread_name("cagekit").enable_all();
    let runtime = builder.build().map_err(|error| {
        Error::exhausted(format!("cagekit cannot start its threads ({error})"), "close some files")
    })?;
    Ok(slot.get_or_init(|| Box::new(runtime)))
}
