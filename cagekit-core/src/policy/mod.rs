//! The policy: what a sandbox may use and do.
//!
//! A [`Policy`] is what the user wrote, in a program or in a file. [`Policy::resolve`] checks it
//! against this machine and fills in the defaults, which gives the [`ResolvedPolicy`] that a
//! backend applies.
//!
//! ```
//! use cagekit_core::policy::Policy;
//!
//! let policy = Policy::from_toml("memory = '512MiB'")?.resolve()?;
//! assert_eq!(policy.disk.to_string(), "256MiB");
//! # Ok::<(), cagekit_core::Error>(())
//! ```

mod additions;
mod guards;
mod keys;
mod origin;
mod parse;
mod profile;
mod resolve;
mod resolved;
mod schema;
mod values;

pub use additions::Additions;
#[doc(hidden)]
pub use guards::{Change, DownloadGuard, GuardWatch, UploadGuard, Verdict, is_sample_hook};
pub use keys::Policy;
pub use parse::PolicyFile;
pub use resolve::DEFAULT_PATH;
#[doc(hidden)]
pub use resolve::{Covered, Repository, Tracked, TrackedFiles};
pub use resolved::{MountPurpose, ResolvedMount, ResolvedPolicy};
pub use values::{
    BackendKind, FileContent, IntoDuration, IntoSize, LandlockMode, Mount, ResolvedSecret,
    ScopedSecret, Secret, SecretValue, Size, Span,
};
