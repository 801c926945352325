//! Keeps a sandbox's private files within `disk`, and the host's disk above its floor.
//!
//! A `watch` runs where commands cannot reach it and where it may block: in the keeper, in bare
//! mode's broker, in a helper `container` on Docker, or in a pod's relay.
//!
//! It reads the file system's free [`Space`] often, which is cheap. Only when that has
//! changed by enough to matter does it ask the `meter`, which is not.
//!
//! When the files grow past a limit, the watch tells the guest over a socket (`protocol`). The guest
//! kills every command, and the sandbox lives on so that a later command can free space. If the files
//! keep growing, the watch ends the sandbox. It therefore does not rely on the guest. The host's `floor`
//! does not rely on the meter either.
//!
//! The meter counts the files in a folder (`walk`), and the deleted ones that the sandbox's
//! `processes` still hold (`open_files`). A root caller's sandbox needs no meter: it gets an `image`
//! with a hard cap, and the watch only keeps the host's floor.

mod container;
mod floor;
mod image;
mod meter;
mod open_files;
mod processes;
pub(crate) mod protocol;
mod space;
mod walk;
mod watch;

pub(crate) use container::{connect_to_watch, watch_container};
pub(crate) use image::DiskImage;
pub(crate) use meter::Meter;
pub(crate) use processes::ProcessTree;
pub use space::Space;
pub use walk::{FolderSize, measure_folder};
pub(crate) use watch::{Storage, Watch, end_sandbox};

/// The least that an entry is counted as, so that empty files count too.
pub(crate) const MIN_ENTRY_BYTES: u64 = 4096;

/// The threads of a watch on a folder: its own, and the floor's guard.
pub(crate) const WATCH_THREADS: u64 = 2;

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;
