//! The size of each test, its random choices, and other helpers.

use std::time::Duration;

use fastrand::Rng;

use crate::support::{FastStart, HANG_TIMEOUT, has};

/// Picks the count for this run. Each argument is `[short form, full form]`: the first for
/// Landlock, and the second for the backends that start slowly.
pub(crate) fn count_for_run(landlock: [usize; 2], others: [usize; 2]) -> usize {
    let is_full = std::env::var("CAGEKIT_TEST_SOAK").is_ok_and(|length| length == "full");
    let [short, full] = if has(FastStart) { landlock } else { others };
    if is_full { full } else { short }
}

/// The random number generator for one job. Each job has its own, so that its choices do not depend
/// on how the jobs interleave.
pub(crate) fn seeded_rng(job: usize) -> Rng {
    let seed: u64 = std::env::var("CAGEKIT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    Rng::with_seed(seed.rotate_left(32) ^ job as u64).fork()
}

/// A random time of up to `max`. The range is first halved from 0 to 7 times, each equally likely,
/// so that short steps get interrupted too.
pub(crate) fn random_delay(rng: &mut Rng, max: Duration) -> Duration {
    max.mul_f64(rng.f64() / f64::from(1 << rng.u32(..8)))
}

pub(crate) async fn with_hang_timeout<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(HANG_TIMEOUT, work).await.expect("it hung")
}

/// Runs a future on a runtime whose idle threads exit quickly, so that the number of threads
/// settles.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .thread_keep_alive(Duration::from_millis(100))
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

/// A folder for a test's own files. It is in the home folder, because everything in the temporary
/// folder is counted as a possible leak.
pub(crate) fn untracked_folder() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::home_dir().unwrap()).unwrap()
}
