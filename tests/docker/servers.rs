//! A daemon and a registry that a test has to itself.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use cagekit::{Builder, Value};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::*;

/// A Docker daemon in its own mount, PID and network namespaces, so that everything it creates ends
/// with it.
pub(crate) struct PrivateDaemon {
    namespaces: Child,
    folder: TempDir,
    cgroup: String,
}

impl PrivateDaemon {
    /// Starts a daemon with `settings` as its `daemon.json`. `launcher` is shell text that goes
    /// before `dockerd`: a wrapper command, or set-up commands that end in `;`.
    pub(crate) async fn start(settings: Value, launcher: &str) -> Self {
        // A socket's path must be short.
        let folder = TempDir::with_prefix_in("cagekit-test.", "/tmp").unwrap();
        fs::write(folder.path().join("daemon.json"), settings.to_string()).unwrap();
        let cgroup = unique_name();
        let dockerd = format!(
            "dockerd --config-file daemon.json --data-root $PWD/data --cgroup-parent /{cgroup} \
             --host unix://$PWD/docker.sock --iptables=false --ip6tables=false --ip-forward=false \
             --ip-masq=false --bridge=none"
        );
        let script = format!(
            "mount -t tmpfs tmpfs /run; chmod 755 .; {launcher} {dockerd} & \
             while read _; do wait; {dockerd} & done"
        );
        let namespaces = Command::new("unshare")
            .args(["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .args(["sh", "-ec", &script])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let daemon = Self { namespaces, folder, cgroup };
        daemon.wait_until_ready().await;
        daemon
    }

    async fn wait_until_ready(&self) {
        let is_ready = || self.docker(&["version"]).output().unwrap().status.success();
        eventually("the daemon answers", is_ready).await;
    }

    /// Starts the daemon again after [`crash`](Self::crash).
    pub(crate) async fn restart(&self) {
        writeln!(self.namespaces.stdin.as_ref().unwrap()).unwrap();
        self.wait_until_ready().await;
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.folder.path().join("docker.sock")
    }

    pub(crate) fn host(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    pub(crate) fn docker(&self, arguments: &[&str]) -> Command {
        docker_command(&self.host(), arguments)
    }

    /// Loads the BusyBox image into the daemon, and returns a builder for a sandbox on that image.
    pub(crate) fn builder(&self) -> Builder {
        let archive = self.folder.path().join("image.tar");
        docker(&["save", "--output", path_str(&archive), BUSYBOX]);
        stdout_of(self.docker(&["load", "--input", path_str(&archive)]).output().unwrap());
        builder().docker_host(self.host())
    }

    /// Kills `dockerd` alone. Its containers live on, as after a crash.
    pub(crate) async fn crash(&self) {
        let connection = tokio::net::UnixStream::connect(self.socket()).await.unwrap();
        let pid = connection.peer_cred().unwrap().pid().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    }
}

impl Drop for PrivateDaemon {
    fn drop(&mut self) {
        // `wait` closes the shell's standard input. The shell then exits, which ends every process
        // in its namespaces.
        let _ = self.namespaces.wait();
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.folder.path().join("log")).unwrap_or_default());
        }
        let cgroups =
            format!("find /sys/fs/cgroup/{0} /sys/fs/cgroup/*/{0} -type d -delete", self.cgroup);
        let _ = Command::new("sh").args(["-c", &cgroups]).output();
    }
}

/// An image registry on loopback.
pub(crate) struct Registry {
    server: Child,
    pub(crate) address: String,
    _folder: TempDir,
}

impl Registry {
    pub(crate) async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let settings = cagekit::json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": folder.path() } },
            "http": { "addr": address },
        });
        let file = folder.path().join("settings.yml");
        fs::write(&file, settings.to_string()).unwrap();
        let mut server = Command::new("docker-registry");
        server.args(["serve", path_str(&file)]).stdout(Stdio::null()).stderr(Stdio::null());
        let registry = Self { server: server.spawn().unwrap(), address, _folder: folder };
        eventually("the registry listens", || TcpStream::connect(&registry.address).is_ok()).await;
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
