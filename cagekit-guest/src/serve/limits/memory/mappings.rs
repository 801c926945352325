//! A closer look at one process's pages, which takes each shared page once.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use crate::serve::process_table::{Usage, field};

/// The shared memory that is counted as a whole elsewhere, mapped or not.
pub(super) struct Counted<'a> {
    /// The devices of the private folders.
    pub(super) devices: &'a [u64],
    /// Memory files, by device and inode.
    pub(super) memory_files: &'a HashSet<(u64, u64)>,
    pub(super) system_v: bool,
}

/// Lowers the resident size to the process's share of its pages. Returns how much of that is shared
/// memory.
pub(super) fn reduce_to_own_share(usage: &mut Usage) -> u64 {
    if usage.resident_bytes == 0 {
        return 0;
    }
    if let Some((anonymous, shared)) = own_share(usage) {
        usage.resident_bytes = anonymous + shared;
        return shared;
    }
    if is_gone(usage) {
        usage.resident_bytes = 0;
        usage.page_table_bytes = 0;
    }
    0
}

fn own_share(usage: &Usage) -> Option<(u64, u64)> {
    let rollup = std::fs::read_to_string(usage.folder.join("smaps_rollup")).ok()?;
    Some((field(&rollup, "Pss_Anon:")? * 1024, field(&rollup, "Pss_Shmem:")? * 1024))
}

/// Whether the process has let go of its memory since the census.
fn is_gone(usage: &Usage) -> bool {
    let sizes = std::fs::read_to_string(usage.folder.join("statm"));
    sizes.ok().is_none_or(|sizes| sizes.starts_with("0 "))
}

/// How much of a process's share is counted elsewhere. It may have very many mappings, so this gives
/// what it has found by the deadline.
pub(super) fn bytes_counted_elsewhere(
    usage: &Usage,
    counted: &Counted<'_>,
    deadline: Instant,
) -> Option<u64> {
    let smaps = BufReader::new(File::open(usage.folder.join("smaps")).ok()?);
    let mut total = 0;
    let mut is_counted = false;
    for line in smaps.split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        // A mapping's first line starts with its address, and its figures with a capital.
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            if Instant::now() >= deadline {
                break;
            }
            is_counted = is_counted_mapping(&line, counted).unwrap_or(false);
        } else if is_counted {
            total += field(&line, "Pss:").unwrap_or(0);
        }
    }
    Some(total * 1024)
}

/// The line has the addresses, the permissions, an offset, the device, the inode and a name.
fn is_counted_mapping(line: &str, counted: &Counted<'_>) -> Option<bool> {
    let mut words = line.split_ascii_whitespace();
    let is_shared = words.nth(1)?.ends_with('s');
    let (major, minor) = words.nth(1)?.split_once(':')?;
    let major = u32::from_str_radix(major, 16).ok()?;
    let minor = u32::from_str_radix(minor, 16).ok()?;
    let device = rustix::fs::makedev(major, minor);
    let inode = words.next()?.parse().ok()?;
    let is_segment = counted.system_v && words.next()?.starts_with("/SYSV");
    let is_file =
        counted.devices.contains(&device) || counted.memory_files.contains(&(device, inode));
    Some(is_shared && (is_segment || is_file))
}
