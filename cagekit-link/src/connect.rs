//! Greets a guest, has it confine itself, and makes a sandbox of the stream.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::{inert, shorten};
use cagekit_core::{Enforcement, Error, Level, Protection, Result, Sandbox, Status, deadline};
use cagekit_guest::wire::{
    self, Body, Decoder, Filter, GREETING, Limits, MAX_CHUNK, SETUP_STREAM, Setup, ToGuest, ToHost,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::paths::Paths;
use crate::calls::sandbox::LinkedSandbox;
use crate::mux::connection::Link;
use crate::mux::driver;
use crate::seccomp::{Bare, Variant};
use crate::{GuardSupport, Relocation, report, layout, seccomp};

/// How long a guest may take to say that it is ready.
const START_TIME: Duration = Duration::from_secs(60);

/// The least time that a call waits on a silent guest.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

/// What [`Options::watch_memory`] counts on Linux and what it misses, for a backend's report.
#[doc(hidden)]
pub const WATCHED_MEMORY: &str = "watching processes, page tables, memory files, System V objects, \
    pipes and sockets, which misses the kernel's other records, shared memory that is neither mapped \
    nor open, the descriptors of a non-dumpable process, in transit or past what it can search, and sockets that sock_diag \
    does not list";

/// The isolation that a guest runs in. Dropping it must do what both methods do.
#[async_trait]
pub trait Boundary: Send + Sync + 'static {
    /// Begins to end everything inside, whatever the guest does. It must not block.
    fn kill(&self);

    /// After [`kill`](Self::kill), waits until nothing runs inside and removes what is left.
    async fn remove(&self) -> Result<()>;

    /// Why the stream has ended, if the boundary knows. It has five seconds to answer.
    async fn ending(&self) -> Ending {
        Ending::Unknown
    }
}

/// Why a guest went away.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Nothing is known.
    Unknown,
    /// The memory limit ended the whole sandbox. Commands that were running get it as their `limit`.
    OutOfMemory,
    /// A cause in words, such as the runtime's last ones.
    Because(String),
}

pub(crate) async fn ask_ending(boundary: &dyn Boundary) -> Ending {
    match tokio::time::timeout(Duration::from_secs(5), boundary.ending()).await {
        Ok(Ending::Because(why)) => Ending::Because(inert(&shorten(why.trim(), 600))),
        ending => ending.unwrap_or(Ending::Unknown),
    }
}

/// What a backend tells [`connect`] about the sandbox that it has built.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// What the backend applied. [`connect`] adds `syscalls`, once the guest has its filter.
    pub enforcement: Enforcement,
    /// The workspace's path inside.
    pub workdir: String,
    /// The environment before the policy adds to it.
    pub base_env: BTreeMap<String, String>,
    /// One folder on each private file system, to tell when the disk is full.
    pub private_folders: Vec<String>,
    /// Has the guest watch memory, because nothing else limits it.
    pub watch_memory: bool,
    /// Says that the sandbox has a kernel to itself, whose count of memory is the one to watch.
    pub own_kernel: bool,
    /// Says that the IPC and network namespaces are the sandbox's own. A guest that watches memory
    /// then counts all that is in them, and removes System V objects that are over the limit.
    pub own_namespaces: bool,
    /// Has the guest apply `processes` with `RLIMIT_NPROC`. The sandbox's user must be its own.
    pub limit_processes: bool,
    /// Keeps commands on the cores that the guest was started on.
    pub pin_cores: bool,
    #[doc(hidden)]
    pub bare: Option<Bare>,
    #[doc(hidden)]
    pub relocation: Relocation,
    /// Has the guest watch this folder's size, because nothing else limits it.
    #[doc(hidden)]
    pub watch_disk: Option<String>,
    #[doc(hidden)]
    pub guard_support: GuardSupport,
    disk: u64,
    backend: String,
    env: BTreeMap<String, String>,
    denied_syscalls: Vec<String>,
    command_filter: Option<Filter>,
    memory: u64,
    processes: u32,
    patience: Duration,
    most_download: u64,
    policy: Arc<ResolvedPolicy>,
}

impl Options {
    /// The options for a policy. Make them before launching, since a bad policy fails here.
    pub fn new(backend: &str, policy: &ResolvedPolicy) -> Result<Self> {
        Ok(Self {
            enforcement: Enforcement::default(),
            workdir: layout::WORKSPACE.to_owned(),
            base_env: layout::base_env(),
            // No mount can cover this one.
            private_folders: vec!["/dev/shm".to_owned()],
            watch_memory: false,
            own_kernel: false,
            own_namespaces: false,
            limit_processes: false,
            pin_cores: false,
            bare: None,
            relocation: Relocation::default(),
            watch_disk: None,
            disk: policy.disk.bytes(),
            backend: backend.to_owned(),
            env: policy.env.clone(),
            denied_syscalls: policy.deny_syscalls.clone(),
            command_filter: seccomp::denying(&policy.deny_syscalls)?,
            memory: policy.memory.bytes(),
            processes: policy.processes,
            guard_support: GuardSupport::Mounts,
            policy: Arc::new(policy.clone()),
            most_download: match policy.workspace.is_none() && policy.mounts.is_empty() {
                true => policy.disk.bytes(),
                false => cagekit_core::PackOptions::default().most_bytes,
            },
            patience: policy.call_timeout.duration().max(LEAST_PATIENCE),
        })
    }

    /// Compiles the usual filter, which each process does once, for a backend that is waiting anyway.
    #[doc(hidden)]
    pub fn warm_up() {
        seccomp::allowlist(Variant::Plain, None);
    }

    fn setup(&self) -> Setup {
        let mut env = self.base_env.clone();
        env.extend(self.env.clone());
        let variant = match (self.own_kernel, self.pin_cores) {
            (true, _) => Variant::Gvisor,
            (false, true) => Variant::PinnedCores,
            (false, false) => Variant::Plain,
        };
        Setup {
            workdir: self.workdir.clone(),
            env: self.relocation.env(env),
            filter: seccomp::allowlist(variant, self.bare),
            command_filter: self.command_filter.clone(),
            mark_key: seccomp::mark_key(),
            limits: Limits {
                processes: self.processes,
                limit_processes: self.limit_processes,
                watch_memory: self.watch_memory.then_some(self.memory),
                own_kernel: self.own_kernel,
                own_namespaces: self.own_namespaces,
                private_folders: self.private_folders.clone(),
                watch_disk: self.watch_disk.clone().map(|folder| (folder, self.disk)),
            },
        }
    }

    /// What will hold once the guest is ready.
    fn whole_enforcement(&self) -> Result<Enforcement> {
        let filesystem = self.enforcement.get(Protection::Filesystem).clone();
        let filesystem = report::filesystem(filesystem, &self.policy, self.guard_support)?;
        let mut enforcement = self
            .enforcement
            .clone()
            .with(Protection::Syscalls, self.syscalls_status())
            .with(Protection::Filesystem, filesystem);
        if self.policy.writable_grants().could_write(Path::new("/")) {
            enforcement = Protection::ALL.iter().fold(enforcement, within_reach);
        }
        Ok(enforcement)
    }

    fn syscalls_status(&self) -> Status {
        let allowlist = format!("seccomp allowlist for {}", std::env::consts::ARCH);
        Status::enforced(match self.denied_syscalls.as_slice() {
            [] => allowlist,
            denied => format!("{allowlist}, less {}", denied.join(", ")),
        })
    }
}

/// The host's `/` has its cgroups, its sockets and its start-up files.
fn within_reach(all: Enforcement, &protection: &Protection) -> Enforcement {
    match all.get(protection).clone() {
        Status { level: Level::Enforced, detail, .. } => all
            .with(protection, Status::approximate(format!("{detail}; the host's `/` is writable"))),
        _ => all,
    }
}

/// Makes a sandbox of the stream to a freshly started guest. If that fails, `boundary` is removed.
///
/// A task on the current tokio runtime serves the stream, so the sandbox lives no longer than that.
pub async fn connect(
    mut from_guest: impl AsyncRead + Send + Unpin + 'static,
    mut to_guest: impl AsyncWrite + Send + Unpin + 'static,
    boundary: impl Boundary,
    options: Options,
) -> Result<Arc<dyn Sandbox>> {
    let enforcement = match options.whole_enforcement() {
        Ok(enforcement) => enforcement,
        Err(error) => {
            boundary.kill();
            let _ = boundary.remove().await;
            return Err(error);
        }
    };
    let mut decoder = Decoder::new(MAX_CHUNK);
    let greeting = greet(&mut from_guest, &mut to_guest, &mut decoder, options.setup());
    let greeted = deadline::within(START_TIME, greeting).await;
    if let Err(cause) = greeted.unwrap_or_else(|| Err(format!("was not ready in {START_TIME:?}"))) {
        let ending = ask_ending(&boundary).await;
        boundary.kill();
        let _ = boundary.remove().await;
        let cure =
            "check that the kernel has seccomp, and that a prebuilt guest is of this version";
        let cause = match ending {
            Ending::Unknown => format!("the guest {cause}"),
            Ending::Because(why) => format!("the guest {cause} ({why})"),
            Ending::OutOfMemory => {
                return Err(Error::config(
                    "the sandbox ran out of memory at once",
                    "raise `memory`",
                ));
            }
        };
        return Err(Error::backend_unavailable(options.backend, cause, cure));
    }

    let (writer, paths) = (Box::new(to_guest), Paths::new(&options, &options.policy));
    let link = Arc::new(Link::new(writer, Arc::new(boundary), options.patience, paths));
    driver::spawn(Arc::clone(&link), from_guest, decoder);
    Ok(Arc::new(LinkedSandbox {
        link,
        workdir: options.workdir,
        enforcement,
        most_download: options.most_download,
        policy: options.policy,
        is_bare: options.bare.is_some(),
    }))
}

/// No command has run yet, so what the guest says here can be believed.
async fn greet(
    from_guest: &mut (impl AsyncRead + Unpin),
    to_guest: &mut (impl AsyncWrite + Unpin),
    decoder: &mut Decoder,
    setup: Setup,
) -> std::result::Result<(), String> {
    let mut bytes = GREETING.to_vec();
    wire::put_message(&mut bytes, SETUP_STREAM, &ToGuest::Setup(setup));
    // If the guest has gone, what it said first is the better account.
    if to_guest.write_all(&bytes).await.is_ok() {
        let _ = to_guest.flush().await;
    }
    loop {
        if let Some(frame) = decoder.next_frame().map_err(|error| format!("sent {error}"))? {
            let Body::Message(bytes) = frame.body else { return Err("sent data too early".into()) };
            return match wire::decode(bytes).map_err(|error| format!("sent {error}"))? {
                ToHost::Ready => Ok(()),
                ToHost::SetupFailed(why) => Err(format!("failed: {}", inert(&shorten(&why, 500)))),
                _ => Err("sent a message too early".into()),
            };
        }
        match from_guest.read(decoder.space()).await {
            Ok(0) | Err(_) => return Err("ended before it was ready".into()),
            Ok(count) => decoder.filled(count),
        }
    }
}
