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
mod backend;
mod content;
mod document;
mod file;
mod guards;
mod keys;
mod landlock_mode;
mod load;
mod mount;
mod origin;
mod profile;
mod quantity;
mod read;
mod resolve;
mod resolved;
mod schema;
mod scoped_secret;
mod secret;
mod size;
mod span;

pub use additions::Additions;
pub use backend::BackendKind;
pub use content::FileContent;
pub use file::PolicyFile;
#[doc(hidden)]
pub use guards::{Change, DownloadGuard, GuardWatch, UploadGuard, Verdict, is_sample_hook};
pub use keys::Policy;
pub use landlock_mode::LandlockMode;
pub use mount::Mount;
pub use resolve::DEFAULT_PATH;
#[doc(hidden)]
pub use resolve::{Covered, Repository, Tracked, TrackedFiles};
pub use resolved::{MountPurpose, ResolvedMount, ResolvedPolicy};
pub use scoped_secret::{ResolvedSecret, ScopedSecret};
pub use secret::{Secret, SecretValue};
pub use size::{IntoSize, Size};
pub use span::{IntoDuration, Span};
