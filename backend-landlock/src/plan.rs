//! Decides what the root file system of a sandbox with namespaces holds.

use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::machine::Machine;
use cagekit_guest::wire::plan::NodeKind;
use cagekit_stage::Root;

use crate::sysfs;

/// The host's devices in `/dev` that a sandbox may use.
pub(crate) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The symlinks in `/dev`, with their targets.
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

pub(crate) fn root(policy: &ResolvedPolicy, machine: &Machine) -> Result<Root> {
    let mut root = Root::default();
    root.add_system("")?;
    root.add_sandbox_files("", policy);
    sysfs::add_to(&mut root, machine.cores.as_deref())?;

    for name in DEVICES {
        root.add(&format!("/dev/{name}"), NodeKind::Device);
    }
    for (name, target) in DEVICE_LINKS {
        root.add(&format!("/dev/{name}"), NodeKind::Link(target.to_owned()));
    }
    root.add("/dev/pts", NodeKind::Terminals);
    root.add("/proc", NodeKind::Proc);
    Ok(root)
}
