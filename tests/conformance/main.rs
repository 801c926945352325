//! The conformance suite: the behaviour that every backend must have, tested through the public
//! API.
//!
//! `CAGEKIT_TEST_BACKEND` names the backend. Each containment test tries a forbidden action inside
//! the sandbox. It also has a *control*, which shows that the same action works without the
//! protection. Where the kinds of sandbox differ, a test asks the table in
//! `support/capabilities.rs`.
//!
//! The shared helpers are in `support`, and the test servers in `mock_servers` and
//! `package_servers`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod audit;
mod bare_mode;
mod browser;
mod cases;
mod code;
mod commands;
mod containment;
mod copy_on_write;
mod descriptor_limits;
mod disk_storage;
mod editing;
mod files;
mod git;
mod gvisor_launch;
mod home;
mod honest_work;
mod host_trust;
mod job_containment;
mod killed_host;
mod landlock_launch;
mod lifecycle;
mod limits;
mod machine;
mod memory_limits;
mod mock_servers;
mod mounts;
mod network;
mod network_clients;
mod network_refusals;
mod package_presets;
mod package_servers;
mod paths;
mod pausing;
mod policy;
mod pools;
mod processes;
mod projects;
mod restoring;
mod root_user;
mod secrets;
mod snapshots;
mod support;
mod timeouts;
mod tool_processes;
mod tools;
mod transfers;
mod usage;
mod workdir;
