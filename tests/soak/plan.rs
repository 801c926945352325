//! How much to do, and the random choices.

use std::time::Duration;

use fastrand::Rng;

use crate::support::{FastStart, LONG, has};

/// The count for Landlock or for the slow backends, each in the short form and in the full one.
pub(crate) fn amount(landlock: [usize; 2], others: [usize; 2]) -> usize {
    let is_full = std::env::var("CAGEKIT_TEST_SOAK").is_ok_and(|length| length == "full");
    (if has(FastStart) { landlock } else { others })[usize::from(is_full)]
}

/// Each job has its own, so its choices do not depend on how the jobs interleave.
pub(crate) fn dice(job: usize) -> Rng {
    let seed: u64 = std::env::var("CAGEKIT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    Rng::with_seed(seed.rotate_left(32) ^ job as u64).fork()
}

/// A time of up to `most`. Each halving is as likely as the next, so that short steps are met too.
pub(crate) fn moment(dice: &mut Rng, most: Duration) -> Duration {
    most.mul_f64(dice.f64() / f64::from(1 << dice.u32(..8)))
}

pub(crate) async fn without_a_hang<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(LONG, work).await.expect("it hung")
}

/// Idle threads go soon, so that a count of threads settles.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .thread_keep_alive(Duration::from_millis(100))
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

/// For what a test makes itself. The census counts all that is in the temporary folder.
pub(crate) fn own_folder() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::home_dir().unwrap()).unwrap()
}
