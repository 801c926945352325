//! `cagekit serve`, as a process of its own.

use std::fs::File;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::field;

pub(crate) const TOKEN: &str = "the-token-of-this-benchmark";

/// A server whose log goes to a file.
pub(crate) struct Server {
    process: Child,
    pub(crate) address: String,
    _folder: TempDir,
}

impl Server {
    pub(crate) fn start(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("log");
        let process = Command::new(std::env::current_exe().unwrap().with_file_name("../cagekit"))
            .args(["serve", "--port", "0"])
            .args(flags)
            .env_clear()
            .envs([("CAGEKIT_TOKEN", TOKEN.as_ref()), ("HOME", folder.path())])
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut server = Self { process, address: String::new(), _folder: folder };
        // The first line of the log has the server's address.
        while !server.address.ends_with('\n') {
            sleep(Duration::from_millis(10));
            server.address = std::fs::read_to_string(&log).unwrap();
        }
        server.address = server.address.trim().split_once("http://").unwrap().1.to_owned();
        server
    }

    /// The most memory that the server has used so far.
    pub(crate) fn peak_mib(&self) -> f64 {
        field(&format!("/proc/{}/status", self.process.id()), "VmHWM:") / 1024.0
    }

    pub(crate) fn resident_mib(&self) -> f64 {
        field(&format!("/proc/{}/status", self.process.id()), "VmRSS:") / 1024.0
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}
