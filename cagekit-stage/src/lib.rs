//! The namespaces, mounts and cgroup in which cagekit's Landlock and gVisor backends start.
//!
//! A backend plans a [`Root`]. A small set-up stage builds it in a process of its own, so the host
//! program is never copied or changed, and needs no `unsafe`.
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

pub mod bare;
mod cgroup;
mod cleanup;
mod errors;
mod executable;
mod identity;
mod launch;
pub mod report;
mod rootfs;

pub use cgroup::{Version, Wanted};
pub use errors::{for_backend, refusal_of_namespaces};
pub use launch::{Applied, Launched, Request};
pub use rootfs::Root;

/// Does ahead of time what a process's first launch would have to. That one reports any failure.
pub fn warm_up() {
    let _ = executable::Executable::get();
}

/// Removes the cgroups and private folders of hosts that died, and gives a few words on each.
pub fn prune() -> Vec<String> {
    let folders = bare::sweep_all().into_iter().map(|path| ("folder", path));
    let groups = cgroup::swept().into_iter().map(|path| ("cgroup", path));
    folders.chain(groups).map(|(kind, path)| format!("the {kind} {}", path.display())).collect()
}
