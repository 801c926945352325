//! Carries connections from the sandbox to the hosts that it may reach.

pub(crate) mod dial;
pub(crate) mod dns;
pub(crate) mod host_proxy;
pub(crate) mod listener;
pub(crate) mod login;
mod meter;
pub(crate) mod sniff;
pub(crate) mod tunnel;
