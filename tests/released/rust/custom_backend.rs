//! A backend of the user's own, which starts the guest under bubblewrap.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use cagekit::backend::{Boundary, Ending, Options, connect, layout};
use cagekit::policy::ResolvedPolicy;
use cagekit::{
    Backend, Error, Level, Limit, Protection, Result, Sandbox, Status, async_trait, json,
};
use tokio::process::{Child, Command};

use crate::support::{GUEST_FILE, error_code, host_shell, shell, temporary_folder};

struct Bubblewrap {
    adjust: fn(&mut Options),
}

#[async_trait]
impl Backend for Bubblewrap {
    fn name(&self) -> &str {
        "bubblewrap"
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let mut options = Options::new(self.name(), policy)?;
        options.enforcement = (options.enforcement)
            .with(Protection::Filesystem, Status::enforced("a mount namespace"))
            .with(Protection::Network, Status::enforced("a network namespace"));
        (self.adjust)(&mut options);

        // The test copies the guest, for the reason that `host_shell` gives.
        let (_guard, folder) = temporary_folder();
        host_shell(&folder, &format!("cp '{}' guest", GUEST_FILE.display()));

        let mut bwrap = Command::new("bwrap");
        bwrap.args(["--unshare-all", "--as-pid-1", "--new-session", "--cap-drop", "ALL"]);
        for folder in ["/usr", "/bin", "/lib", "/lib64"] {
            bwrap.args(["--ro-bind-try", folder, folder]);
        }
        bwrap.args(["--proc", "/proc", "--dev", "/dev"]);
        for (folder, _mode) in layout::private_folders(policy) {
            bwrap.args(["--size", &layout::private_bytes(policy).to_string(), "--tmpfs", folder]);
        }
        bwrap.arg("--ro-bind").arg(folder.join("guest")).args(["/guest", "/guest"]);
        bwrap.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = bwrap.spawn().unwrap();
        let (from_guest, to_guest) = (child.stdout.take().unwrap(), child.stdin.take().unwrap());
        connect(from_guest, to_guest, Running(Mutex::new(Some(child))), options).await
    }
}

/// Has only the methods that the trait requires.
struct Running(Mutex<Option<Child>>);

#[async_trait]
impl Boundary for Running {
    fn kill(&self) {
        if let Some(child) = self.0.lock().unwrap().as_mut() {
            let _ = child.start_kill();
        }
    }

    async fn remove(&self) -> Result<()> {
        let child = self.0.lock().unwrap().take();
        if let Some(mut child) = child {
            let _ = child.wait().await;
        }
        Ok(())
    }
}

/// A boundary whose guest never started, and which knows why.
struct Ended(Ending);

#[async_trait]
impl Boundary for Ended {
    fn kill(&self) {}

    async fn remove(&self) -> Result<()> {
        Ok(())
    }

    async fn ending(&self) -> Ending {
        self.0.clone()
    }
}

#[tokio::test]
async fn a_backend_that_starts_the_guest_gets_every_call() {
    let builder = cagekit::builder().custom_backend(Bubblewrap { adjust: |_| {} });
    let sandbox = builder.env("WORD", "set").file("note", "text").start().await.unwrap();
    assert_eq!(sandbox.backend(), "bubblewrap");
    assert_eq!(shell(&sandbox, "echo $(cat note) $WORD $PWD").await, "text set /workspace\n");
    let result = sandbox.call_tool("file_read", json!({"path": "note"})).await.unwrap();
    assert!(result.text.contains("text"));
    assert_eq!(sandbox.enforcement().get(Protection::Syscalls).level, Level::Enforced);
    assert_eq!(sandbox.enforcement().get(Protection::Memory).level, Level::Absent);

    let fork = sandbox.fork().await.unwrap();
    assert_eq!(shell(&fork, "cat note").await, "text");
    fork.close().await.unwrap();
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn a_protection_that_the_backend_lacks_cannot_be_asked_for() {
    let builder = cagekit::builder().custom_backend(Bubblewrap { adjust: |_| {} });
    assert_eq!(error_code(builder.clone().memory("64MiB").start().await), "ConfigError");
    assert_eq!(error_code(builder.require([Protection::Disk]).start().await), "ConfigError");
}

#[tokio::test]
async fn the_options_tell_the_guest_what_to_do() {
    let adjust = |options: &mut Options| {
        options.workdir = "/tmp".to_owned();
        options.base_env.insert("FROM_BACKEND".to_owned(), "set".to_owned());
        options.private_folders = vec!["/tmp".to_owned()];
        options.watch_memory = true;
        options.limit_processes = true;
        options.pin_cores = true;
        options.own_kernel = false;
        for limit in [Protection::Memory, Protection::Processes, Protection::Disk] {
            let status = Status::approximate("by the guest");
            options.enforcement = options.enforcement.clone().with(limit, status);
        }
    };
    let builder = cagekit::builder().custom_backend(Bubblewrap { adjust });
    let sandbox = builder.memory("64MiB").disk("1MiB").processes(4321).start().await.unwrap();
    assert_eq!(sandbox.workdir(), "/tmp");
    assert_eq!(shell(&sandbox, "echo $PWD $FROM_BACKEND").await, "/tmp set\n");
    let most_processes = shell(&sandbox, "bash -c 'ulimit -u'").await;
    assert!(most_processes.trim_end().parse::<u32>().unwrap() < 4400);

    let script = "import time; held = b'x' * 2**27; time.sleep(1000)";
    assert_eq!(sandbox.run(["python3", "-c", script]).await.unwrap().limit, Some(Limit::Memory));
    let output = sandbox.run("head -c 2000000 /dev/zero > large").await.unwrap();
    assert_eq!(output.limit, Some(Limit::Disk));
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn a_boundary_can_say_why_its_guest_is_gone() {
    let policy = cagekit::builder().check().unwrap();
    let fail = async |ending| {
        let options = Options::new("own", &policy).unwrap();
        connect(tokio::io::empty(), tokio::io::sink(), Ended(ending), options).await.err().unwrap()
    };
    let unknown = fail(Ending::Unknown).await;
    assert!(matches!(unknown, Error::BackendUnavailable { backend, .. } if backend == "own"));
    let explained = fail(Ending::Because("the runtime crashed".to_owned())).await;
    assert!(explained.to_string().contains("the runtime crashed"));
    assert!(fail(Ending::OutOfMemory).await.to_string().contains("memory"));
}
