//! Decides what the root file system of a sandbox with namespaces holds.

use std::path::Path;

use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::wire::plan::NodeKind;
use cagekit_stage::Root;

/// Language runtimes read this folder to count the cores.
pub(crate) const CPU_INFO_FOLDER: &str = "/sys/devices/system/cpu";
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

pub(crate) fn root(policy: &ResolvedPolicy) -> Result<Root> {
    let mut root = Root::default();
    root.add_system("")?;
    root.add_sandbox_files("", policy);
    if Path::new(CPU_INFO_FOLDER).is_dir() {
        root.add(
            CPU_INFO_FOLDER,
            NodeKind::HostBind { source: CPU_INFO_FOLDER.to_owned(), is_dir: true },
        );
    }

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
