//! A cheap upper bound on the number of threads in the sandbox.
//!
//! An exact count reads a file for each process, which is too slow to do around every call. It is
//! also unnecessary while this bound is below the limit, and the bound's cost does not grow with
//! the number of threads.

use crate::serve::process_table::ProcessUsage;
use crate::serve::processes::Processes;

pub(super) struct ThreadBound {
    has_own_kernel: bool,
    last_count: Option<ExactCount>,
}

/// An exact count of the threads, with the figures that later bounds are measured from.
struct ExactCount {
    threads: u64,
    /// The last process id that had been allocated before the count.
    latest_pid: u64,
    /// How many processes the guest had reaped.
    reaped: u64,
}

impl ThreadBound {
    pub(super) fn new(has_own_kernel: bool) -> Self {
        Self { has_own_kernel, last_count: None }
    }

    /// Whether the sandbox certainly has fewer threads than this.
    pub(super) fn is_below(&self, threads: u64, processes: &Processes) -> bool {
        self.upper_bound(processes).is_some_and(|bound| bound < threads)
    }

    /// Reads every process's usage, and records the exact count that later bounds start from.
    pub(super) fn read_usage(&mut self, processes: &Processes) -> Vec<ProcessUsage> {
        let latest_pid = if self.has_own_kernel { None } else { latest_pid() };
        let usages = processes.table.read_usage();
        let threads = usages.iter().map(|usage| usage.threads).sum();
        let reaped = processes.reaped();
        self.last_count = latest_pid.map(|latest_pid| ExactCount { threads, latest_pid, reaped });
        usages
    }

    fn upper_bound(&self, processes: &Processes) -> Option<u64> {
        if self.has_own_kernel {
            // Every thread that this kernel has is the sandbox's.
            return Some(rustix::system::sysinfo().procs.into());
        }

        // The kernel gives each new thread the next id, so the ids allocated since the count bound
        // the threads started since. Once the ids wrap around, there is no bound.
        let count = self.last_count.as_ref()?;
        let started = latest_pid()?.checked_sub(count.latest_pid)?;
        let reaped = processes.reaped() - count.reaped;
        (count.threads + started).checked_sub(reaped)
    }
}

/// Returns the last id that was allocated in this PID namespace, which is the fifth field of
/// `/proc/loadavg`.
fn latest_pid() -> Option<u64> {
    let loadavg = std::fs::read_to_string("/proc/loadavg").ok()?;
    loadavg.split_ascii_whitespace().nth(4)?.parse().ok()
}
