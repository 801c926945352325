//! Spawns the set-up stage and sees it through.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::{Error, Result, Sandbox};
use cagekit_guest::marks::Marks;
use cagekit_guest::wire::plan::{
    Access, BarePlan, Controls, MAX_PACKET, Order, Plan, Report, STAGE_ARGUMENT,
};
use cagekit_guest::wire::{self, GREETING, packet};
use cagekit_link::{Options, layout};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_send_buffer_size, set_socket_timeout};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::CpuSet;

use crate::bare::{PrivateFolder, User};
use crate::cleanup::{Broker, Remains, Standing, Witness};
use crate::errors::{for_backend, host_error, stage_error};
use crate::executable::Executable;
use crate::{Root, cgroup, identity};

/// How long the stage may stay silent. A mount of a dead network file system can hang it.
const STAGE_TIME: Duration = Duration::from_secs(60);
const MAX_REPORT: usize = 16 * 1024;

/// A boundary to build.
#[derive(Debug)]
pub struct Request {
    backend: &'static str,
    order: Order,
    private_folder: Option<Arc<PrivateFolder>>,
    /// The policy's, unless the backend changes them.
    pub limits: cgroup::Wanted,
}

/// A boundary that stands. Dropping it removes it.
#[derive(Debug)]
pub struct Launched {
    stream: UnixStream,
    boundary: Standing,
    /// What is really in place.
    pub applied: Applied,
}

/// What a launch really put in place.
#[derive(Debug)]
pub struct Applied {
    /// The version up to which Landlock's rules hold, or 0 around a runtime.
    pub landlock_abi: u8,
    /// The guest's process id, as commands see it.
    pub guest: u32,
    /// For each limit, the kind of cgroup that holds it or the reason that none does.
    pub limits: cgroup::Applied,
    /// How many cores the sandbox is kept on, for want of a cgroup.
    pub cores: Option<usize>,
}

impl Request {
    /// A boundary in which the stage applies Landlock and becomes the guest.
    pub fn new(backend: &'static str, policy: &ResolvedPolicy, mut root: Root) -> Result<Self> {
        let (outside, privileged) = identity::choose().map_err(|e| for_backend(backend, e))?;
        let private_bytes = layout::private_bytes(policy);
        let plan = Plan {
            outside,
            privileged,
            hostname: layout::HOSTNAME.to_owned(),
            private_bytes,
            // An empty file takes kernel memory too.
            private_inodes: 1024 + private_bytes / 4096,
            nodes: root.take_nodes(),
            grants: root.grants,
            image: None,
            runtime: None,
            newest_abi: u8::MAX,
        };
        Self::of(backend, policy, Order::Namespaced(plan))
    }

    /// A boundary with no namespaces, in which `user` may use these real paths.
    pub fn bare(
        backend: &'static str,
        policy: &ResolvedPolicy,
        user: User,
        folder: PrivateFolder,
        paths: Vec<(Vec<u8>, Access)>,
    ) -> Result<Self> {
        let plan = BarePlan {
            user: user.is_other.then_some(user.ids),
            paths,
            private_folder: folder.path().into(),
            salt: RandomState::new().hash_one(()) as u8,
            newest_abi: u8::MAX,
        };
        Ok(Self {
            private_folder: Some(Arc::new(folder)),
            ..Self::of(backend, policy, Order::Bare(plan))?
        })
    }

    fn of(backend: &'static str, policy: &ResolvedPolicy, order: Order) -> Result<Self> {
        if wire::encode(&order).len() > MAX_PACKET - 8192 {
            let cause = format!("the mounts' paths take more than {MAX_PACKET} bytes");
            return Err(Error::config(cause, "mount a common parent instead"));
        }
        let (memory, processes, cpus) = (policy.memory.bytes(), policy.processes, policy.cpus);
        let limits = cgroup::Wanted { memory, processes, cpus };
        Ok(Self { backend, order, private_folder: None, limits })
    }

    /// Has the stage use nothing of a later ABI.
    pub fn use_landlock_up_to(&mut self, abi: u8) {
        let (Order::Namespaced(Plan { newest_abi, .. }) | Order::Bare(BarePlan { newest_abi, .. })) =
            &mut self.order;
        *newest_abi = abi;
    }

    /// Has the stage run a runtime instead, which starts the guest. Relative sources in the root
    /// start at `image`.
    pub fn run_runtime(&mut self, argv: Vec<String>, image: Option<&Path>) {
        let Order::Namespaced(plan) = &mut self.order else { return };
        plan.runtime = Some(argv);
        plan.image = image.map(|folder| folder.as_os_str().as_encoded_bytes().to_vec());
        // The runtime's copy of the guest lies on the same tmpfs as the private folders.
        plan.private_bytes += cagekit_link::guest::BYTES.len() as u64;
    }

    /// Builds it. If the future is dropped, so is the result, which removes it again.
    pub async fn launch(self) -> Result<Launched> {
        let backend = self.backend;
        let launched = tokio::task::spawn_blocking(|| launch(self)).await;
        let launched = launched.unwrap_or_else(|error| Err(host_error("launching", error.into())));
        launched.map_err(|error| for_backend(backend, error))
    }
}

impl Launched {
    /// Makes a sandbox of it.
    pub async fn connect(self, options: Options) -> Result<Arc<dyn Sandbox>> {
        let stream = self.stream.set_nonblocking(true).map(|()| self.stream);
        let (reader, writer) = stream
            .and_then(tokio::net::UnixStream::from_std)
            .map_err(|error| Error::sandbox_lost(format!("opening its stream failed: {error}")))?
            .into_split();
        cagekit_link::connect(reader, writer, self.boundary, options).await
    }
}

/// The stage's process, which exits once it has made the namespaces, or else stays as the broker.
struct Stage {
    process: Child,
    control: OwnedFd,
    is_broker: bool,
}

fn launch(request: Request) -> Result<Launched> {
    let get = || Executable::get().map_err(|error| host_error("preparing the guest", error));
    let executable = get()?;
    cgroup::prepare().map_err(|error| host_error("making a cgroup", error))?;
    match launch_from(&executable, &request) {
        Err(_) if executable.was_touched() => launch_from(&*get()?, &request),
        launched => launched,
    }
}

fn launch_from(
    executable: &Executable,
    Request { order, private_folder, limits, .. }: &Request,
) -> Result<Launched> {
    let (stream, guests_end) = UnixStream::pair().map_err(|e| host_error("making a socket", e))?;
    // With room for a whole window, a bulk transfer seldom waits. The system may grant less.
    for end in [&stream, &guests_end] {
        let _ = set_socket_send_buffer_size(end, wire::WINDOW);
    }
    let has_runtime = matches!(order, Order::Namespaced(Plan { runtime: Some(_), .. }));
    let mut stage = Stage::spawn(executable, guests_end, has_runtime, private_folder.as_deref())
        .map_err(|e| host_error("starting the set-up stage", e))?;
    // A stage that has already failed has also said why, which the next read finds.
    let _ = packet::send(&stage.control, &GREETING, &[])
        .and_then(|()| packet::send(&stage.control, order, &[]));

    // The stage is making namespaces meanwhile.
    let (group, made) = match cgroup::create(limits) {
        Ok((group, files, applied)) => (group, Ok((files, applied))),
        Err(error) => (cgroup::Group::default(), Err(host_error("making a cgroup", error))),
    };

    let (Report::Forked(pid), mut fds) = stage.report()? else { return Err(out_of_turn()) };
    let Some(guest) = fds.pop() else {
        // It is this process's child, and exits when the stage's socket ends.
        let _ = rustix::net::shutdown(&stage.control, rustix::net::Shutdown::Both);
        drop(stage);
        let _ = retry_on_intr(|| waitpid(Pid::from_raw(pid.max(1)), WaitOptions::empty()));
        return Err(host_error("taking over the sandbox", Errno::MFILE.into()));
    };
    let broker = match (order, fds.pop().zip(private_folder.clone())) {
        (Order::Bare(plan), Some((process, folder))) => {
            Some(Broker { process, marks: Marks::new(stage.process.id(), plan.salt), folder })
        }
        _ => None,
    };
    stage.is_broker = broker.is_some();
    let remains = Remains::new(guest, broker, group);
    let (files, applied) = made?;
    let cores = limits.cpus.filter(|_| applied.cpus.is_err()).map(choose_cores).transpose();
    let cores = cores.map_err(|error| host_error("choosing cores", error))?;
    let controls = Controls {
        joins: files.joins.len(),
        counts_oom_kills: files.oom_kills.is_some(),
        counts_refused_forks: files.refused_forks.is_some(),
        cores: cores.clone(),
    };
    let fds = files.joins.iter().chain(&files.oom_kills).chain(&files.refused_forks);
    let _ = packet::send(&stage.control, &controls, &Vec::from_iter(fds.map(AsFd::as_fd)));

    let (Report::Built { landlock_abi, guest }, _) = stage.report()? else {
        return Err(out_of_turn());
    };
    let applied =
        Applied { landlock_abi, guest, limits: applied, cores: cores.map(|cores| cores.len()) };
    let witness =
        stage.process.stderr.take().map(|errors| Witness { errors, oom_kills: files.oom_kills });
    Ok(Launched { stream, boundary: Standing::new(remains, witness), applied })
}

fn out_of_turn() -> Error {
    host_error("talking to the set-up stage", io::ErrorKind::InvalidData.into())
}

impl Stage {
    fn spawn(
        executable: &Executable,
        stream: UnixStream,
        keep_errors: bool,
        private_folder: Option<&PrivateFolder>,
    ) -> io::Result<Self> {
        let (control, theirs) = packet::pair()?;
        set_socket_timeout(&control, Timeout::Recv, Some(STAGE_TIME))?;
        // With these settings std uses posix_spawn, which does not copy the host's memory.
        let process = Command::new(&executable.path)
            .arg0("cagekit-guest")
            .arg(STAGE_ARGUMENT)
            .env_clear()
            .envs(private_folder.map(|folder| ("TMPDIR", folder.join("tmp"))))
            .stdin(OwnedFd::from(stream))
            .stdout(theirs)
            .stderr(if keep_errors { Stdio::piped() } else { Stdio::null() })
            .process_group(0)
            .spawn()?;
        Ok(Self { process, control, is_broker: false })
    }

    fn report(&self) -> Result<(Report, Vec<OwnedFd>)> {
        let mut received = packet::receive(&self.control, MAX_REPORT);
        // A stage that exits with packets unread resets the socket, ahead of its last words.
        if received.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset) {
            received = packet::receive(&self.control, MAX_REPORT);
        }
        match received.map_err(|error| host_error("hearing from the set-up stage", error))? {
            (Report::Failed(error), _) => Err(stage_error(error)),
            report => Ok(report),
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // If the host program reaps all children, the number may be someone else's by now.
        if !self.is_broker && matches!(self.process.try_wait(), Ok(None)) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

/// Enough of the caller's cores for `cpus`. Successive sandboxes start at different ones.
fn choose_cores(cpus: f64) -> io::Result<Vec<usize>> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
    let count = (cpus.ceil() as usize).min(cores.len());
    let first = NEXT.fetch_add(count, Ordering::Relaxed).wrapping_add(std::process::id() as usize);
    Ok(cores.iter().copied().cycle().skip(first % cores.len().max(1)).take(count).collect())
}
