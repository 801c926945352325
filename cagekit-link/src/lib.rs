//! The host's end of the stream to a cagekit guest.
//!
//! Every cagekit backend works in the same way. It starts the [`guest`], a small static program,
//! inside some isolation, and gets a byte stream to that program. This crate does the rest:
//! [`connect()`] turns the stream into a [`Sandbox`](cagekit_core::Sandbox), whose commands, file
//! calls and sockets all travel over the stream.
//!
//! A backend gives [`connect()`] two things besides the stream. A [`Boundary`] kills and removes the
//! isolation. [`Options`] says which protections are in place, and which limits the guest has to
//! apply itself. The documentation of [`connect()`] shows a whole backend.
//!
//! The guest is not trusted, because the code that runs beside it may take it over. Every frame,
//! buffer and wait in this crate is bounded, and a guest that breaks the protocol loses its
//! sandbox.
//!
//! # Helpers for backends
//!
//! - [`layout`] has the paths, the user and the environment that every sandbox has inside.
//! - [`system_view`] lists the host's system folders to show, and [`image`] supplies an image
//!   instead.
//! - [`cache`] is a private folder on the host, and [`Owner`] tells when a resource is abandoned.
//!
//! [`archive`] moves a whole folder into or out of a running sandbox.
//!
//! # Example
//!
//! Before it launches anything, a backend validates the policy and plans the sandbox's folders:
//!
//! ```
//! use cagekit_core::policy::Policy;
//! use cagekit_link::{Options, layout};
//!
//! let policy = Policy::default().resolve()?;
//! let options = Options::new("my-backend", &policy)?;
//! assert_eq!(options.workdir, layout::WORKSPACE);
//!
//! for (folder, mode) in layout::private_folders(&policy) {
//!     println!("mount an empty file system with mode {mode:o} at {folder}");
//! }
//! # Ok::<(), cagekit_core::Error>(())
//! ```

#![forbid(unsafe_code)]

mod boundary;
mod calls;
mod connect;
mod host;
mod mux;
mod options;
mod paths;
mod report;
mod seccomp;

pub use boundary::{Boundary, Ending};
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub use cagekit_guest::erase::remove_tree;
pub use calls::archive;
pub use connect::connect;
pub use host::owner::{Owner, is_own_proc};
pub use host::{cache, guest, image, layout, system_view};
pub use mux::connection::MAX_CALLS;
pub use options::{BoundaryFeatures, Options, WATCHED_MEMORY};
#[doc(hidden)]
pub use {
    calls::remote_transfers::RemoteTransfers, host::cores, host::floor::fits_above_floor,
    host::image_pins, host::path_map::PathMap, host::usual_files, options::BareMode,
    options::DiskControl, options::InPod, options::RootUser, report::GuardSupport,
    seccomp::runtime_filters,
};
