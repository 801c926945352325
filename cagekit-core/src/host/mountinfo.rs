//! Parses Linux's table of mounts, `/proc/PID/mountinfo`.
//!
//! The table is parsed as bytes, because a path need not be UTF-8. Within a field, the kernel
//! escapes a space, a tab, a line feed or a backslash as a backslash and three octal digits.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// One line of the table, with every escape undone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountEntry {
    /// The file system's device, as `major:minor`.
    pub device: String,
    /// The path within the file system that the mount shows.
    pub root: PathBuf,
    /// The mount point, as the process that owns the table sees it.
    pub mount_point: PathBuf,
    /// The file system's type, such as `ext4` or `cgroup2`.
    pub file_system_type: String,
    /// The file system's own options, such as `rw` and `memory`.
    pub super_options: Vec<String>,
}

/// Parses the mounts in the table's order, in which a later mount covers an earlier one at the same
/// path. An incomplete line is skipped.
pub fn parse(table: &[u8]) -> Vec<MountEntry> {
    table.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    // The source may be empty, so two spaces in a row are two separators.
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let [_id, _parent, device, root, mount_point, _options, rest @ ..] = fields.as_slice() else {
        return None;
    };
    // Any number of optional fields, such as `shared:9`, come before a hyphen.
    let hyphen = rest.iter().position(|&field| field == b"-")?;
    let [file_system_type, _source, super_options, ..] = rest.get(hyphen + 1..)? else {
        return None;
    };
    Some(MountEntry {
        device: to_text(device),
        root: to_path(root),
        mount_point: to_path(mount_point),
        file_system_type: to_text(file_system_type),
        super_options: super_options.split(|&byte| byte == b',').map(to_text).collect(),
    })
}

fn to_path(field: &[u8]) -> PathBuf {
    PathBuf::from(OsString::from_vec(unescape(field)))
}

fn to_text(field: &[u8]) -> String {
    String::from_utf8_lossy(&unescape(field)).into_owned()
}

fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                bytes.push((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'));
                field = rest;
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                field = rest;
            }
            [] => return bytes,
        }
    }
}
