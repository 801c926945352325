//! The wire protocol of cagekit, and the program that runs inside a sandbox.
//!
//! This crate is a detail of cagekit. Its interface may change in any release.

pub mod wire;

#[cfg(target_os = "linux")]
mod broker;
#[cfg(target_os = "linux")]
pub mod erase;
#[cfg(target_os = "linux")]
pub mod marks;
#[cfg(target_os = "linux")]
mod serve;
#[cfg(target_os = "linux")]
mod setup;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod sys;

/// How long a guest may outlive its host, to take back the file calls that were under way.
#[cfg(target_os = "linux")]
const UNDO_TIME: std::time::Duration = std::time::Duration::from_secs(30);

/// Runs the guest. It must be the first process of a PID namespace, unless its argument is
/// [`wire::plan::STAGE_ARGUMENT`], which has it build that boundary first.
#[cfg(target_os = "linux")]
pub fn main() -> ! {
    use wire::plan::{LEAVE_ROOT_ARGUMENT, STAGE_ARGUMENT};
    let argument = std::env::args_os().nth(1).unwrap_or_default();
    let inherited = sys::start_clean().and_then(|()| match argument.to_str() {
        Some(STAGE_ARGUMENT) => setup::enter(),
        Some(LEAVE_ROOT_ARGUMENT) => {
            setup::leave_root().and_then(|()| serve::Inherited::from_stdio())
        }
        _ => serve::Inherited::from_stdio(),
    });
    // The kernel, or in bare mode the broker, ends every other process of the sandbox when this one exits.
    match inherited.and_then(serve::serve) {
        Ok(()) => std::process::exit(0),
        Err(error) => {
            use std::io::Write;
            let _ = writeln!(std::io::stderr(), "cagekit guest: {error}");
            std::process::exit(1)
        }
    }
}
