//! The set-up stage's process, and the packets that the host exchanges with it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use cagekit_core::Result;
use cagekit_guest::wire::plan::{
    BoundaryPlan, NamespacePlan, ResourceControls, StageError, StageReport,
};
use cagekit_guest::wire::{self, GREETING, packet};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_send_buffer_size, set_socket_timeout};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::cgroup::ControlFiles;
use crate::errors::{host_error, stage_error};
use crate::executable::Executable;

/// How long the host waits for each of the stage's reports. Mounting a dead network file system can
/// hang the stage.
const STAGE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPORT_BYTES: usize = 16 * 1024;

/// Makes the two ends of the stream between the host and the guest.
pub(crate) fn stream_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (host_end, guest_end) = UnixStream::pair()?;
    // With a buffer as large as a lane's window, a bulk transfer seldom blocks. The system may
    // grant a smaller one.
    for end in [&host_end, &guest_end] {
        let _ = set_socket_send_buffer_size(end, wire::WINDOW_BYTES);
    }
    Ok((host_end, guest_end))
}

pub(crate) fn has_runtime(plan: &BoundaryPlan) -> bool {
    matches!(plan, BoundaryPlan::Namespaced(NamespacePlan { runtime: Some(_), .. }))
}

/// The host's end of the socket for orders and reports.
pub(crate) struct Control(pub(crate) OwnedFd);

impl Control {
    /// Makes the host's end and the stage's.
    pub(crate) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (host_end, stage_end) = packet::pair()?;
        set_socket_timeout(&host_end, Timeout::Recv, Some(STAGE_TIMEOUT))?;
        Ok((Self(host_end), stage_end))
    }

    /// Sends the greeting and the plan. A send error is ignored: a stage that has failed has sent
    /// the reason, which [`receive_report`](Self::receive_report) finds.
    pub(crate) fn send_plan(&self, plan: &BoundaryPlan, id_range: Option<&File>) {
        if packet::send(&self.0, &GREETING, &[]).is_ok() {
            let _ = packet::send(&self.0, plan, id_range.map(AsFd::as_fd).as_slice());
        }
    }

    /// Sends the cgroup's files. A send error is ignored, as in [`send_plan`](Self::send_plan).
    pub(crate) fn send_controls(&self, files: &ControlFiles) {
        let controls = ResourceControls {
            join_file_count: files.joins.len(),
            has_oom_kill_counter: files.oom_kills.is_some(),
            has_refused_fork_counter: files.refused_forks.is_some(),
            has_memory_stat: files.memory_stat.is_some(),
        };
        let mut fds: Vec<BorrowedFd<'_>> = files.joins.iter().map(AsFd::as_fd).collect();
        let counters = [&files.oom_kills, &files.refused_forks, &files.memory_stat];
        fds.extend(counters.into_iter().flatten().map(AsFd::as_fd));
        let _ = packet::send(&self.0, &controls, &fds);
    }

    /// Receives the next report and its file descriptors. A report of a failure becomes an error.
    pub(crate) fn receive_report(&self) -> Result<(StageReport, Vec<OwnedFd>)> {
        let mut received = packet::receive(&self.0, MAX_REPORT_BYTES);
        // A stage that exits with unread packets resets the socket. The kernel reports the reset
        // before the stage's last report, so read again.
        if received.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset) {
            received = packet::receive(&self.0, MAX_REPORT_BYTES);
        }
        match received.map_err(|error| host_error("hearing from the set-up stage", error))? {
            (StageReport::Failed(error), _) => Err(stage_error(error)),
            report => Ok(report),
        }
    }

    /// Returns the failure that a stage has reported before it exited.
    pub(crate) fn last_failure(&self) -> Option<StageError> {
        match packet::receive(&self.0, MAX_REPORT_BYTES) {
            Ok((StageReport::Failed(error), _)) => Some(error),
            _ => None,
        }
    }

    /// Ends the launch when there is no pidfd for the sandbox's first process. That process is a child
    /// of the host, and exits when this socket is shut down and its `stage` is gone.
    pub(crate) fn abandon(&self, stage: Option<Stage>, forked_pid: i32) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
        drop(stage);
        let _ = retry_on_intr(|| waitpid(Pid::from_raw(forked_pid.max(1)), WaitOptions::empty()));
    }
}

/// The stage's process. It exits once it has made the namespaces or, in bare mode, stays as the
/// broker.
pub(crate) struct Stage {
    pub(crate) process: Child,
    /// Whether the process is the broker, which must not be killed when this value is dropped.
    pub(crate) is_broker: bool,
}

impl Stage {
    pub(crate) fn spawn(
        executable: &Executable,
        stream: UnixStream,
        plan: &BoundaryPlan,
        temporary_folder: Option<PathBuf>,
    ) -> io::Result<(Self, Control)> {
        let (control, stage_control) = Control::pair()?;

        // The error output of a runtime, or of a watch on the disk, may explain the sandbox's end.
        let has_watch = matches!(
            plan,
            BoundaryPlan::Bare(_)
                | BoundaryPlan::Namespaced(NamespacePlan { storage: Some(_), .. })
        );
        let stderr = if has_runtime(plan) || has_watch { Stdio::piped() } else { Stdio::null() };

        let mut command = executable.stage_command();
        command.stdin(OwnedFd::from(stream)).stdout(stage_control).stderr(stderr);
        if let Some(folder) = temporary_folder {
            command.env("TMPDIR", folder);
        }
        let process = command.spawn()?;
        Ok((Self { process, is_broker: false }, control))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Kill only a process that is still running. If the host program reaps all children, the
        // process id may belong to another process by this time.
        if !self.is_broker && matches!(self.process.try_wait(), Ok(None)) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}
