//! Measures a process's memory more exactly, so that each shared page is counted once.
//!
//! The kernel's *proportional set size* (PSS) divides each page among the processes that map it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use crate::serve::process_table::{ProcessUsage, parse_field};

/// The shared memory that is already counted as a whole, whether or not any process maps it.
pub(super) struct CountedElsewhere<'a> {
    /// The devices of the private folders.
    pub(super) devices: &'a [u64],
    /// Memory files, by device and inode.
    pub(super) memory_files: &'a HashSet<(u64, u64)>,
    /// Whether System V segments are counted.
    pub(super) system_v: bool,
}

/// Lowers the resident size to the process's proportional share. Returns how many bytes of that
/// share are shared memory.
pub(super) fn reduce_to_proportional_share(usage: &mut ProcessUsage) -> u64 {
    if usage.resident_bytes == 0 {
        return 0;
    }
    if let Some((anonymous, shared)) = read_proportional_share(usage) {
        usage.resident_bytes = anonymous + shared;
        return shared;
    }
    if has_released_memory(usage) {
        usage.resident_bytes = 0;
        usage.page_table_bytes = 0;
    }
    0
}

/// Returns the process's share of anonymous memory and of shared memory, in bytes.
fn read_proportional_share(usage: &ProcessUsage) -> Option<(u64, u64)> {
    let rollup = std::fs::read_to_string(usage.proc_path.join("smaps_rollup")).ok()?;
    Some((parse_field(&rollup, "Pss_Anon:")? * 1024, parse_field(&rollup, "Pss_Shmem:")? * 1024))
}

/// Whether the process has exited, or released its address space, since its usage was read.
fn has_released_memory(usage: &ProcessUsage) -> bool {
    let sizes = std::fs::read_to_string(usage.proc_path.join("statm"));
    sizes.ok().is_none_or(|sizes| sizes.starts_with("0 "))
}

/// Returns how many bytes of a process's share are counted elsewhere. A process can have very many
/// mappings, so this stops at the deadline and returns what it has found by then.
pub(super) fn bytes_counted_elsewhere(
    usage: &ProcessUsage,
    counted: &CountedElsewhere<'_>,
    deadline: Instant,
) -> Option<u64> {
    let smaps = BufReader::new(File::open(usage.proc_path.join("smaps")).ok()?);
    let mut total_kibibytes = 0;
    let mut is_counted = false;

    for line in smaps.split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        // A mapping's first line starts with its address. The lines with its figures start with a
        // capital letter.
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            if Instant::now() >= deadline {
                break;
            }
            is_counted = is_counted_mapping(&line, counted).unwrap_or(false);
        } else if is_counted {
            total_kibibytes += parse_field(&line, "Pss:").unwrap_or(0);
        }
    }
    Some(total_kibibytes * 1024)
}

/// Whether the mapping that `line` introduces is counted elsewhere. The line has the addresses, the
/// permissions, an offset, the device, the inode and a name.
fn is_counted_mapping(line: &str, counted: &CountedElsewhere<'_>) -> Option<bool> {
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
