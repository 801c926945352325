//! The namespaces, mounts and cgroup in which cagekit's Landlock and gVisor backends start.
//!
//! The *stage* is the guest program's set-up phase. It builds the boundary in a process of its own,
//! so the host program is never forked or changed, and needs no `unsafe`. This crate is the host's
//! half of that launch.
//!
//! A backend describes the sandbox's file system as a [`Root`], and makes a [`Request`] of it.
//! [`Request::launch`] spawns the stage, makes the cgroup, and returns a [`Launched`]. Its
//! [`Applied`] says which limits are really in place, and [`report`] helps to describe them.
//! [`Launched::connect`] then gives the sandbox. On a host that refuses namespaces, a backend uses
//! [`Request::bare`] and the [`bare`] module instead of a [`Root`].
//!
//! A process that starts alike sandboxes in quick succession has them forked by a `launcher`,
//! which is faster than spawning a stage for each.
//!
//! This crate is an implementation detail of cagekit. Its interface may change in any release.
//!
//! # Example
//!
//! ```no_run
//! use cagekit_core::Protection;
//! use cagekit_core::policy::Policy;
//! use cagekit_guest::wire::plan::NodeKind;
//! use cagekit_link::Options;
//! use cagekit_stage::{Request, Root, choose_machine, report};
//!
//! # async fn example() -> cagekit_core::Result<()> {
//! let policy = Policy::default().resolve()?;
//! let mut options = Options::new("example", &policy)?;
//!
//! let mut root = Root::default();
//! root.add_system("")?;
//! root.add_sandbox_files("", &policy);
//! root.add("/proc", NodeKind::Proc);
//! root.add("/dev/null", NodeKind::Device);
//!
//! let machine = choose_machine(&policy)?;
//! let launched = Request::new("example", &policy, machine, root)?.launch().await?;
//! let cpus = report::cpus(&policy, &launched.applied);
//! options.enforcement = options.enforcement.with(Protection::Cpus, cpus);
//! let sandbox = launched.connect(options).await?;
//! # sandbox.close().await
//! # }
//! ```

#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

pub mod bare;
mod cgroup;
mod cleanup;
mod errors;
mod executable;
mod id_range;
mod identity;
mod image;
mod launch;
mod launcher;
mod machine;
mod owners_layer;
pub mod report;
mod request;
mod rootfs;
mod stage;
mod storage;

pub use cgroup::{AppliedLimits, CgroupLimits, CgroupVersion};
pub use errors::{namespace_refusal_cause, with_backend_name};
pub use id_range::{RootIdentity, SubordinateRange};
pub use identity::{HostUser, check_owner_of_rootfs};
pub use image::root_image;
pub use launch::{Applied, Launched};
pub use machine::choose_machine;
pub use owners_layer::OwnersLayer;
pub use request::Request;
pub use rootfs::{DEVICE_LINKS, DEVICES, GrantAccess, KERNEL_FOLDERS, Root};

/// Does the one-time work of a process's first launch ahead of time, so that the launch is faster.
///
/// A failure is ignored here. The first launch tries again, and reports it.
pub fn warm_up() {
    let _ = executable::Executable::get();
}

/// Removes the cgroups and private folders that dead host processes left behind. Returns a short
/// description of each.
pub fn prune() -> Vec<String> {
    let mut removed = Vec::new();
    for path in [bare::remove_abandoned_folders(), storage::remove_abandoned_folders()].concat() {
        removed.push(format!("the folder {}", path.display()));
    }
    for path in owners_layer::remove_unused() {
        removed.push(format!("the copy of an image's files in {}", path.display()));
    }
    for path in cgroup::remove_abandoned_groups() {
        removed.push(format!("the cgroup {}", path.display()));
    }
    removed
}
