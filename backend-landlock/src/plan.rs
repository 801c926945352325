//! Decides what the sandbox's file system holds.

use std::path::Path;

use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::wire::plan::NodeKind;
use cagekit_stage::Root;

pub(crate) const CORES: &str = "/sys/devices/system/cpu";
pub(crate) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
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
    root.add_own("", policy);
    // Runtimes count cores here.
    if Path::new(CORES).is_dir() {
        root.add(CORES, NodeKind::System { source: CORES.to_owned(), is_dir: true });
    }
    DEVICES.iter().for_each(|name| root.add(&format!("/dev/{name}"), NodeKind::Device));
    for (name, target) in DEVICE_LINKS {
        root.add(&format!("/dev/{name}"), NodeKind::Link(target.to_owned()));
    }
    root.add("/dev/pts", NodeKind::Terminals);
    root.add("/proc", NodeKind::Proc);
    Ok(root)
}
