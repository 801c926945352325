//! The parser of `/proc/PID/mountinfo`.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cagekit_core::host::mountinfo::{MountEntry, parse};

#[test]
fn each_field_is_found_whatever_optional_fields_there_are() {
    let expected = MountEntry {
        device: "0:26".to_owned(),
        root: "/box".into(),
        mount_point: "/sys/fs/cgroup/cpu,cpuacct".into(),
        file_system_type: "cgroup".to_owned(),
        super_options: vec!["rw".to_owned(), "cpu".to_owned(), "cpuacct".to_owned()],
    };
    for optional in ["", "shared:9 ", "shared:9 master:2 "] {
        for source in ["cgroup", "", "-"] {
            let line = format!(
                "30 25 0:26 /box /sys/fs/cgroup/cpu,cpuacct ro {optional}- cgroup {source} rw,cpu,cpuacct"
            );
            assert_eq!(parse(line.as_bytes()), std::slice::from_ref(&expected), "{line}");
        }
    }
}

#[test]
fn escapes_are_undone_once_and_other_bytes_are_kept() {
    let cases: [(&[u8], &[u8]); 6] = [
        (br"/a\040b\011c\012d\134e", b"/a b\tc\nd\\e"),
        (br"/a\040-\040b", b"/a - b"),
        (br"/\134040", br"/\040"),
        (br"/\043", b"/#"),
        (b"/\xff\r", b"/\xff\r"),
        (br"/\400\08\", br"/\400\08\"),
    ];
    for (escaped, unescaped) in cases {
        let line = [b"1 0 8:1 ", escaped, b" ", escaped, b" rw - ext4 /dev/a rw\n"].concat();
        let entry = parse(&line).remove(0);
        assert_eq!(entry.root.as_os_str(), OsStr::from_bytes(unescaped));
        assert_eq!(entry.mount_point.as_os_str(), OsStr::from_bytes(unescaped));
    }
    let entry = parse(br"1 0 0:9 / / rw - overlay overlay rw,lowerdir=/a\054b").remove(0);
    assert_eq!(entry.super_options, ["rw", "lowerdir=/a,b"]);
}

#[test]
fn a_line_that_is_cut_short_is_left_out() {
    let line = b"1 0 8:1 / /mnt rw shared:1 - ext4 /dev/a ";
    for length in 0..line.len() {
        let table = [&line[..length], b"\n2 1 8:2 / /whole rw - ext4 /dev/b rw\n"].concat();
        let entries = parse(&table);
        assert_eq!(entries.len(), 1, "{length}");
        assert_eq!(entries[0].mount_point, Path::new("/whole"));
    }
}

#[test]
fn every_line_of_the_kernels_own_table_is_read() {
    let table = std::fs::read("/proc/self/mountinfo").unwrap();
    let entries = parse(&table);
    assert_eq!(entries.len(), table.split_inclusive(|&byte| byte == b'\n').count());
    let proc = entries.iter().find(|entry| entry.mount_point == Path::new("/proc")).unwrap();
    assert_eq!(proc.file_system_type, "proc");
}
