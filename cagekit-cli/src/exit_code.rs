//! The command's own exit codes.

pub(crate) const SUCCESS: i32 = 0;

/// A check, such as `validate` or `audit verify`, ran and found a problem.
pub(crate) const CHECK_FAILED: i32 = 1;

/// cagekit itself failed. `env` and `docker run` use the same code, because few programs exit with
/// it.
pub(crate) const CAGEKIT_FAILED: i32 = 125;

/// Returns the code that a shell reports for a process that this signal has killed.
pub(crate) fn killed_by(signal: rustix::process::Signal) -> i32 {
    128 + signal.as_raw()
}
