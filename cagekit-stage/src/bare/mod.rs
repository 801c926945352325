//! The host's part of a launch without namespaces.
//!
//! A bare sandbox has no user namespace and no tmpfs. So the host must pick a real user for it,
//! with [`choose_user`], and give it a [`PrivateFolder`] on the host's own file system.

mod private;
mod tools;
mod user;

pub use private::PrivateFolder;
pub(crate) use private::remove_abandoned_folders;
pub(crate) use tools::drop_unreachable_tools;
pub use user::{can_search, choose_user};
