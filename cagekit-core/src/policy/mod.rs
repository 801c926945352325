//! The policy: what a sandbox may use and do.
//!
//! A [`Policy`] is what the user wrote, in a program or in a [`PolicyFile`]. [`Policy::resolve`]
//! checks it against this machine and fills in the defaults. The result is a [`ResolvedPolicy`],
//! which a backend applies.
//!
//! ```
//! use cagekit_core::policy::Policy;
//!
//! let policy = Policy::from_toml("memory = '512MiB'")?.resolve()?;
//! assert_eq!(policy.disk.to_string(), "256MiB");
//! # Ok::<(), cagekit_core::Error>(())
//! ```

// Where things are in the source:
//
// | Module | Job |
// |---|---|
// | `keys` | `Policy`, with one field for each key |
// | `values` | The types of the keys' values, such as `Size`, `Span`, `Mount` and `Secret` |
// | `parse` | Reads TOML, YAML and JSON, from text or from a file |
// | `profile`, `additions` | Merge a policy with its profiles, and apply the `add` key |
// | `resolve` | Checks a policy and fills in the defaults |
// | `resolved` | `ResolvedPolicy` |
// | `guards` | Finds the host paths that a sandbox must not read or change |
// | `origin` | Remembers which files a policy was read from |
// | `schema` | Generates the JSON Schema |
//
// `CONTRIBUTING.md` has the steps for adding a key.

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
#[doc(hidden)]
pub use guards::{EnclosingRepository, GitIdentity, PrivateGitConfig, WriteBack};
pub use keys::Policy;
pub use parse::PolicyFile;
#[doc(hidden)]
pub use resolve::{
    CoveredPath, PrivateGitFiles, PrivateMount, Repository, TrackedEntry, TrackedFiles,
    is_home_keyword,
};
pub use resolve::{DEFAULT_PATH, HOST_WORKDIR, ResolvedHome};
#[doc(hidden)]
pub use resolved::SharedFiles;
pub use resolved::{MountPurpose, ResolvedMount, ResolvedPolicy};
pub use values::{
    BackendKind, FileContent, IntoDuration, IntoSize, LandlockMode, Mount, ResolvedSecret,
    SandboxUser, ScopedSecret, Secret, SecretValue, Size, Span, Storage,
};
#[doc(hidden)]
pub use values::{ImageFile, ImageFormat};
