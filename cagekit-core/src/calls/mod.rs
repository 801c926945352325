//! The calls as programs and tools write them.

mod files;
mod run;
mod spawn;

pub use files::{Files, MAX_READ_BYTES};
pub use run::Run;
pub use spawn::Spawn;

pub(crate) type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
