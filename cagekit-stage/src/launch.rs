//! Takes the set-up stage through the launch.
//!
//! `cagekit_guest::wire::plan` describes the messages that the host and the stage exchange.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use cagekit_core::text::inert;
use cagekit_core::{Error, Result, Sandbox};
use cagekit_guest::marks::MarkRange;
use cagekit_guest::wire::plan::{BoundaryPlan, StageReport};
use cagekit_guest::wire::{self, FileOwner};
use cagekit_link::{DiskControl, Options};
use rustix::io::Errno;

use crate::cgroup::{self, AppliedLimits, Group};
use crate::cleanup::{Broker, CleanupGuard, ExitDiagnostics, Keeper, RunningSandbox};
use crate::errors::host_error;
use crate::executable::Executable;
use crate::id_range::RootIdentity;
use crate::launcher::{Candidate, Launcher};
use crate::request::Request;
use crate::stage::{Control, Stage, has_runtime, stream_pair};

/// A boundary that has been built, with a guest inside. Dropping it removes the boundary.
#[derive(Debug)]
pub struct Launched {
    stream: UnixStream,
    boundary: RunningSandbox,
    /// The protections and limits that are really in place.
    pub applied: Applied,
}

/// What a launch really put in place, which may be less than was requested.
#[derive(Debug)]
pub struct Applied {
    /// The Landlock ABI version that is in force, or 0 if the stage runs a runtime.
    pub landlock_abi: u8,
    /// The guest's process id, as commands see it.
    pub guest_pid: u32,
    /// Which limits a cgroup enforces.
    pub limits: AppliedLimits,
    /// How many cores the sandbox is pinned to, if `cpus` is set and no cgroup enforces it.
    pub pinned_cores: Option<usize>,
    /// Whether the keeper counts as one of the processes of the sandbox's user.
    pub keeper_joins_sandbox: bool,
    /// What limits the private files, if they are on the host's disk.
    pub disk: Option<DiskControl>,
}

impl Launched {
    /// Connects to the guest, and returns the sandbox.
    pub async fn connect(self, mut options: Options) -> Result<Arc<dyn Sandbox>> {
        options.disk = self.applied.disk;
        let stream = into_async(self.stream)
            .map_err(|error| Error::sandbox_lost(format!("opening its stream failed: {error}")))?;
        let (reader, writer) = stream.into_split();
        cagekit_link::connect(reader, writer, self.boundary, options).await
    }
}

fn into_async(stream: UnixStream) -> io::Result<tokio::net::UnixStream> {
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream)
}

/// Builds the boundary that `request` describes. This function blocks.
pub(crate) fn launch(request: Request) -> Result<Launched> {
    let executable = get_executable()?;
    cgroup::prepare().map_err(|error| host_error("making a cgroup", error))?;

    let candidate = Candidate::of(&request.plan);
    // After any failure of a launcher's, a spawned stage either works or gives the better error.
    if let Some(launcher) = candidate.as_ref().and_then(|candidate| candidate.launcher(&executable))
    {
        match launch_through(&launcher, &request) {
            Some(launched) => return Ok(launched),
            None => launcher.give_up(),
        }
    }

    let launched = match launch_from(&executable, &request) {
        // Another sandbox has changed the shared executable's mode. Try once more with a new copy.
        Err(_) if executable.was_modified() => launch_from(&*get_executable()?, &request),
        result => result,
    }?;
    if let Some(candidate) = candidate {
        candidate.note_launch();
    }
    Ok(launched)
}

fn get_executable() -> Result<Arc<Executable>> {
    Executable::get().map_err(|error| host_error("preparing the guest", error))
}

fn launch_through(launcher: &Launcher, request: &Request) -> Option<Launched> {
    let BoundaryPlan::Namespaced(plan) = &request.plan else { return None };
    let (stream, guest_end) = stream_pair().ok()?;
    let control = launcher.ask(plan.host_ids, guest_end).ok()?;
    let launched = follow_stage(request, None, &control, stream).ok()?;
    launcher.note_success();
    Some(launched)
}

fn launch_from(executable: &Executable, request: &Request) -> Result<Launched> {
    let (stream, guest_end) =
        stream_pair().map_err(|error| host_error("making a socket", error))?;
    let temporary_folder = request.private_folder.as_ref().map(|folder| folder.join("tmp").into());
    let (stage, control) = Stage::spawn(executable, guest_end, &request.plan, temporary_folder)
        .map_err(|error| host_error("starting the set-up stage", error))?;
    control.send_plan(&request.plan, request.id_range.as_deref());
    follow_stage(request, Some(stage), &control, stream)
}

/// Takes the launch to its end. `stage` is the spawned stage, which has the plan. Without one, the
/// launcher has been asked for the sandbox's first process.
fn follow_stage(
    request: &Request,
    mut stage: Option<Stage>,
    control: &Control,
    stream: UnixStream,
) -> Result<Launched> {
    // The cgroup is made while the stage makes the namespaces. A failure is returned only further
    // down, once there is a guard to clean up the process that the stage forks.
    let (group, cgroup_result) = match cgroup::create(&request.limits) {
        Ok(cgroup) => (cgroup.group, Ok((cgroup.files, cgroup.applied))),
        Err(error) => (Group::default(), Err(host_error("making a cgroup", error))),
    };

    let mut keeper = None;
    let mut disk = request.private_folder.as_ref().map(|_| DiskControl::Watch);
    if let Some(folder) = &request.storage {
        let (StageReport::Keeping { has_hard_cap }, mut pidfds) = control.receive_report()? else {
            return Err(unexpected_report());
        };
        disk = Some(if has_hard_cap { DiskControl::CapAndWatch } else { DiskControl::Watch });
        let out_of_files = || host_error("taking over the sandbox", Errno::MFILE.into());
        keeper = Some(Keeper::new(pidfds.pop().ok_or_else(out_of_files)?, Arc::clone(folder)));
    }
    let (StageReport::Forked(forked_pid), mut pidfds) = control.receive_report()? else {
        return Err(unexpected_report());
    };
    let Some(guest_pidfd) = pidfds.pop() else {
        // The kernel dropped the pidfds, because this process is out of file descriptors.
        control.abandon(stage, forked_pid);
        return Err(host_error("taking over the sandbox", Errno::MFILE.into()));
    };
    let broker = match (&request.plan, pidfds.pop(), &request.private_folder, &mut stage) {
        (BoundaryPlan::Bare(plan), Some(pidfd), Some(private_folder), Some(stage)) => {
            stage.is_broker = true;
            Some(Broker {
                pidfd,
                mark_range: MarkRange::new(stage.process.id(), plan.mark_salt),
                private_folder: Arc::clone(private_folder),
            })
        }
        _ => None,
    };
    let cleanup =
        CleanupGuard::new(guest_pidfd, broker, keeper, group, request.image_locks.clone());

    let (files, limits) = cgroup_result?;
    // Where a cgroup limits the processor time, commands may leave their cores.
    let pinned_cores = if limits.cpus.is_err() { request.cores().map(<[_]>::len) } else { None };
    if stage.is_none() {
        control.send_plan(&request.plan, None);
    }
    control.send_controls(&files);

    let (StageReport::Built { landlock_abi, guest_pid }, _) = control.receive_report()? else {
        return Err(unexpected_report());
    };
    let keeper_joins_sandbox =
        matches!(&request.plan, BoundaryPlan::Namespaced(plan) if plan.keeper_joins_sandbox());
    let stderr = stage.as_mut().and_then(|stage| stage.process.stderr.take());
    // Only a runtime's whole sandbox is ended by its cgroup.
    let oom_kills = files.oom_kills.filter(|_| has_runtime(&request.plan));
    let diagnostics = stderr.map(|stderr| ExitDiagnostics { stderr, oom_kills });
    Ok(Launched {
        stream,
        boundary: RunningSandbox::new(cleanup, diagnostics),
        applied: Applied {
            landlock_abi,
            guest_pid,
            limits,
            pinned_cores,
            keeper_joins_sandbox,
            disk,
        },
    })
}

/// Has a stage remove a folder, with the rights of the caller's range of ids.
pub(crate) fn remove_with_range(folder: &[u8], id_range: &File) -> io::Result<()> {
    let plan = BoundaryPlan::Removal(folder.to_vec());
    let (_host_end, guest_end) = UnixStream::pair()?;
    let (mut stage, control) = Stage::spawn(&*Executable::get()?, guest_end, &plan, None)?;
    control.send_plan(&plan, Some(id_range));
    if stage.process.wait()?.success() { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
}

/// Has a stage copy the entries in `owners` from `image` to the empty folder `layer`, with their
/// owners.
pub(crate) fn copy_with_owners(
    image: &Path,
    layer: &Path,
    owners: &[FileOwner],
    identity: &RootIdentity,
) -> io::Result<()> {
    let bytes_of = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
    let plan = BoundaryPlan::OwnedCopy { image: bytes_of(image), layer: bytes_of(layer) };
    let (mut host_end, guest_end) = UnixStream::pair()?;
    let (mut stage, control) = Stage::spawn(&*Executable::get()?, guest_end, &plan, None)?;
    control.send_plan(&plan, identity.namespace());
    // A stage that has failed has sent the reason.
    let _ = host_end.write_all(&wire::encode(&owners));
    let _ = host_end.shutdown(std::net::Shutdown::Write);

    if stage.process.wait()?.success() {
        return Ok(());
    }
    match control.last_failure() {
        Some(error) => Err(io::Error::other(inert(&error.reason))),
        None => Err(io::Error::other("the copying process was killed")),
    }
}

fn unexpected_report() -> Error {
    host_error("talking to the set-up stage", io::ErrorKind::InvalidData.into())
}
