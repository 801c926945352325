//! An upper bound on the sandbox's threads, whose cost does not grow with their number.
//!
//! Counting them reads a file for each process. Around every call that would be too slow, and it is
//! needless while the bound is below the limit.

use crate::serve::process_table::Usage;
use crate::serve::processes::Processes;

pub(super) struct ThreadBound {
    own_kernel: bool,
    last_count: Option<Count>,
}

/// An exact count, and the state of things just before it.
struct Count {
    threads: u64,
    latest_pid: u64,
    reaped: u64,
}

impl ThreadBound {
    pub(super) fn new(own_kernel: bool) -> Self {
        Self { own_kernel, last_count: None }
    }

    /// Whether the sandbox certainly has fewer threads than this.
    pub(super) fn is_below(&self, threads: u64, processes: &Processes) -> bool {
        self.at_most(processes).is_some_and(|bound| bound < threads)
    }

    /// Takes a census, from which later bounds start.
    pub(super) fn census(&mut self, processes: &Processes) -> Vec<Usage> {
        let latest_pid = if self.own_kernel { None } else { latest_pid() };
        let census = processes.table.census();
        let threads = census.iter().map(|usage| usage.threads).sum();
        let reaped = processes.reaped();
        self.last_count = latest_pid.map(|latest_pid| Count { threads, latest_pid, reaped });
        census
    }

    fn at_most(&self, processes: &Processes) -> Option<u64> {
        if self.own_kernel {
            return Some(rustix::system::sysinfo().procs.into());
        }
        // Each new thread takes the next id. Once the ids wrap around, there is no telling.
        let count = self.last_count.as_ref()?;
        let started = latest_pid()?.checked_sub(count.latest_pid)?;
        (count.threads + started).checked_sub(processes.reaped() - count.reaped)
    }
}

/// The id that this PID namespace gave out last.
fn latest_pid() -> Option<u64> {
    let loadavg = std::fs::read_to_string("/proc/loadavg").ok()?;
    loadavg.split_ascii_whitespace().nth(4)?.parse().ok()
}
