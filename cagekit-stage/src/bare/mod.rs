//! The host's part of a launch without namespaces.

mod private;
mod user;

pub use private::PrivateFolder;
pub(crate) use private::sweep_all;
pub use user::User;
