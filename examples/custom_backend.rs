//! Implements a backend of your own, here with bubblewrap. A backend only has to start the guest
//! program and pass its stream to `connect`. Commands, files, tools and the audit log then work.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use cagekit::backend::{Boundary, Options, connect, guest, layout};
use cagekit::policy::ResolvedPolicy;
use cagekit::{Backend, Error, Protection, Result, Sandbox, Status, async_trait};
use tokio::process::{Child, Command};

struct Bubblewrap;

#[async_trait]
impl Backend for Bubblewrap {
    fn name(&self) -> &str {
        "bubblewrap"
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        if policy.workspace.is_some() || !policy.mounts.is_empty() {
            return Err(Error::config("this backend has no host folders", "leave them out"));
        }
        let mut options = Options::new(self.name(), policy)?;
        let unavailable = |error: std::io::Error| {
            Error::backend_unavailable(self.name(), error.to_string(), "install bubblewrap")
        };

        let mut bwrap = Command::new("bwrap");
        bwrap.args(["--unshare-all", "--as-pid-1", "--new-session", "--cap-drop", "ALL"]);
        for folder in ["/usr", "/bin", "/lib", "/lib64"] {
            bwrap.args(["--ro-bind-try", folder, folder]);
        }
        bwrap.args(["--proc", "/proc", "--dev", "/dev"]);
        for (folder, _) in layout::private_folders(policy) {
            bwrap.args(["--tmpfs", folder]);
        }
        bwrap.arg("--ro-bind").arg(guest::file().map_err(unavailable)?).args(["/guest", "/guest"]);
        bwrap.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = bwrap.spawn().map_err(unavailable)?;

        // Report only the protections that were applied. This backend reports no resource limits,
        // so cagekit refuses a policy that sets one.
        options.enforcement = (options.enforcement)
            .with(Protection::Filesystem, Status::enforced("bubblewrap's mount namespace"))
            .with(Protection::Network, Status::enforced("bubblewrap's network namespace"));

        let (Some(from_guest), Some(to_guest)) = (child.stdout.take(), child.stdin.take()) else {
            return Err(Error::sandbox_lost("bubblewrap has no pipes"));
        };
        let boundary = BubblewrapProcess(Mutex::new(Some(child)));
        connect(from_guest, to_guest, boundary, options).await
    }
}

/// The running `bwrap` process, which cagekit uses to end the sandbox.
///
/// The guest kills the sandbox's processes when its stream closes. A backend for hostile code must
/// not rely on that, and has to be able to kill the guest itself.
struct BubblewrapProcess(Mutex<Option<Child>>);

#[async_trait]
impl Boundary for BubblewrapProcess {
    fn kill(&self) {
        if let Ok(Some(child)) = self.0.lock().as_deref_mut() {
            let _ = child.start_kill();
        }
    }

    async fn remove(&self) -> Result<()> {
        if let Some(mut child) = self.0.lock().ok().and_then(|mut child| child.take()) {
            let _ = child.wait().await;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let sandbox = cagekit::builder().custom_backend(Bubblewrap).start().await?;
    sandbox.files().write("greeting", "hello from").await?;
    let output = sandbox.run("echo $(cat greeting) $PWD").check(true).await?;
    println!("{}: {}{}", sandbox.backend(), output.stdout_text(), sandbox.enforcement());
    sandbox.close().await
}
