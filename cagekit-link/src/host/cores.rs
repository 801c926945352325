//! Chooses the cores of a sandbox whose policy sets `cpus`.
//!
//! Programs count cores by their CPU affinity. So a sandbox is kept on that many cores even where a
//! cgroup limits its processor time.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Returns enough of the `available` cores for `cpus`, in ascending order. Successive sandboxes
/// start at different cores.
pub fn choose(available: &[usize], cpus: f64) -> Vec<usize> {
    static NEXT_OFFSET: AtomicUsize = AtomicUsize::new(0);
    let count = (cpus.ceil() as usize).min(available.len());
    let offset = NEXT_OFFSET.fetch_add(count, Ordering::Relaxed);
    let first = offset.wrapping_add(std::process::id() as usize) % available.len().max(1);

    let mut cores: Vec<usize> = available.iter().copied().cycle().skip(first).take(count).collect();
    cores.sort_unstable();
    cores
}
