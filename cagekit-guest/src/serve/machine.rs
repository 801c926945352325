//! Tells commands the size of their sandbox: renews the [files](crate::machine) that cover the
//! kernel's, and answers the `sysinfo` call.

use std::os::fd::OwnedFd;
use std::time::Instant;

use super::limits::LimitMonitor;
use super::processes::Processes;
use crate::machine::{MachineFiles, RENEWAL_INTERVAL};
use crate::sys::broker::Listener;
use crate::sys::{self, SeccompFilter};
use crate::wire::Setup;

pub(super) struct MachineView {
    total_bytes: u64,
    /// Absent where the host or gVisor provides the files.
    files: Option<MachineFiles>,
    next_renewal: Instant,
    /// Absent where the broker or gVisor answers `sysinfo`, or the kernel has refused a listener.
    sysinfo_calls: Option<Listener>,
}

impl MachineView {
    /// Call this after the guest has confined itself.
    pub(super) fn new(setup: &Setup, files: Option<MachineFiles>) -> Self {
        // Linux before 5.19 refuses this listener, and so does a runtime that has one of its own.
        // The filter protects nothing, so the sandbox then starts without it.
        let filter = setup.sysinfo_filter.as_ref().map(SeccompFilter::new);
        let listener = filter.and_then(|filter| filter.install_for_broker().ok());
        Self {
            total_bytes: setup.machine.memory_bytes,
            files,
            next_renewal: Instant::now() + RENEWAL_INTERVAL,
            sysinfo_calls: listener.map(Listener::new),
        }
    }

    /// Returns when the files are next due. An idle sandbox has nobody to read them.
    pub(super) fn next_renewal(&self, processes: &Processes) -> Option<Instant> {
        (self.files.is_some() && processes.any_alive()).then_some(self.next_renewal)
    }

    /// Renews the files if they are due. In an idle sandbox, also takes the processes that have
    /// ended out of the figures, so that the next command does not see them.
    pub(super) fn renew(&mut self, limits: &LimitMonitor, processes: &Processes) {
        let Some(files) = &mut self.files else { return };
        let is_due = self.next_renewal <= Instant::now();
        if is_due || !processes.any_alive() {
            files.show_memory(limits.memory_use(processes));
        }
        if is_due {
            files.show_core_times();
            self.next_renewal = Instant::now() + RENEWAL_INTERVAL;
        }
    }

    /// The descriptor that becomes readable when a command calls `sysinfo`.
    pub(super) fn sysinfo_fd(&self) -> Option<&OwnedFd> {
        self.sysinfo_calls.as_ref().map(|listener| &listener.0)
    }

    /// Answers one call. Call this only when [`sysinfo_fd`](Self::sysinfo_fd) is readable.
    pub(super) fn answer_sysinfo(&self, limits: &LimitMonitor, processes: &Processes) {
        let Some(listener) = &self.sysinfo_calls else { return };
        let Some(call) = listener.receive() else { return };
        let response = sys::sysinfo::answer(&call, self.total_bytes, limits.memory_use(processes));
        listener.respond(call.id, Ok(response));
    }
}
