//! Tests the system view in a process that has no free file descriptor. The test has a file to
//! itself, because it uses up all of its process's descriptors.
#![allow(clippy::unwrap_used)]

use std::fs::File;

use cagekit_link::system_view;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn a_shortage_is_an_error_and_is_not_remembered() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let open_files: Vec<File> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    assert_eq!(system_view::try_entries().unwrap_err().code(), "Exhausted");
    drop(open_files);
    assert!(system_view::try_entries().unwrap().iter().any(|(path, _)| path == "/usr"));
}
