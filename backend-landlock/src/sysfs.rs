//! Decides what `/sys` holds in a sandbox with namespaces.
//!
//! A real sysfs lists the host's disks and other devices, with their serial numbers. So `/sys` is
//! made of plain folders, as on a machine that has processors, loopback and no other device.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use cagekit_core::{Result, host};
use cagekit_guest::wire::plan::NodeKind;
use cagekit_stage::Root;

/// Language runtimes read this folder to count the cores.
pub(crate) const CPU_FOLDER: &str = "/sys/devices/system/cpu";
/// Memory allocators read the size of huge pages from this folder.
pub(crate) const HUGE_PAGES_FOLDER: &str = "/sys/kernel/mm/transparent_hugepage";

/// Programs list these folders to find devices, and some fail if a folder is missing.
const EMPTY_FOLDERS: [&str; 8] = [
    "/sys/block",
    "/sys/bus",
    "/sys/class/block",
    "/sys/class/hwmon",
    "/sys/class/power_supply",
    "/sys/class/thermal",
    "/sys/dev/block",
    "/sys/dev/char",
];

/// The attributes of the loopback interface, which are the same in every network namespace.
const LOOPBACK: [(&str, &str); 6] = [
    ("address", "00:00:00:00:00:00\n"),
    ("flags", "0x9\n"),
    ("ifindex", "1\n"),
    ("mtu", "65536\n"),
    ("operstate", "unknown\n"),
    ("type", "772\n"),
];

/// Adds `/sys`. If the sandbox has only some `cores`, the others are left out.
pub(crate) fn add_to(root: &mut Root, cores: Option<&[usize]>) -> Result<()> {
    for folder in EMPTY_FOLDERS {
        root.add(folder, NodeKind::Folder);
    }
    for (name, text) in LOOPBACK {
        root.add(&format!("/sys/class/net/lo/{name}"), NodeKind::File(text.into()));
    }
    if Path::new(HUGE_PAGES_FOLDER).is_dir() {
        add_from_host(root, HUGE_PAGES_FOLDER, true);
    }

    match cores {
        None if Path::new(CPU_FOLDER).is_dir() => add_from_host(root, CPU_FOLDER, true),
        None => {}
        Some(cores) => match add_cores(root, cores) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(host::cannot_read("the list of cores", CPU_FOLDER.as_ref(), &error));
            }
            // A host may have no sysfs.
            _ => {}
        },
    }
    Ok(())
}

/// Adds the entries of [`CPU_FOLDER`] one by one. The stage later covers `online` and `present`.
fn add_cores(root: &mut Root, cores: &[usize]) -> io::Result<()> {
    for entry in fs::read_dir(CPU_FOLDER)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let core = name.strip_prefix("cpu").and_then(|number| number.parse().ok());
        let is_other_core = core.is_some_and(|core| !cores.contains(&core));
        let file_type = entry.file_type()?;
        if !is_other_core && !file_type.is_symlink() {
            add_from_host(root, &format!("{CPU_FOLDER}/{name}"), file_type.is_dir());
        }
    }
    Ok(())
}

fn add_from_host(root: &mut Root, path: &str, is_dir: bool) {
    root.add(path, NodeKind::HostBind { source: path.to_owned(), is_dir });
}
