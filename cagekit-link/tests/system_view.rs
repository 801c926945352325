//! The system view, in a process that has no free descriptor. It is alone, since it takes them all.
#![allow(clippy::unwrap_used)]

use std::fs::File;

use cagekit_link::system_view;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn a_shortage_is_an_error_and_is_not_remembered() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let taken = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
    assert_eq!(system_view::try_entries().unwrap_err().code(), "Exhausted");
    drop(taken);
    assert!(system_view::try_entries().unwrap().iter().any(|(path, _)| path == "/usr"));
}
