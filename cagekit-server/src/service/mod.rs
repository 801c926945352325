//! Tenants, their profiles, caps and workspaces, and what keeps them apart.

pub(crate) mod app;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod metrics;
pub(crate) mod profiles;
pub(crate) mod separation;
pub(crate) mod settings;
pub(crate) mod tenant;
pub(crate) mod workspace;
