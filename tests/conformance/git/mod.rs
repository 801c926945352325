//! Git works in a host repository as it does in the caller's own shell, without their credentials.

mod identity;
mod private_config;
