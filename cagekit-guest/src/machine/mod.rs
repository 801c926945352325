//! Writes the kernel's files about memory and cores, for a machine the size of the sandbox.
//!
//! A program that sizes its heap or its thread pool by the host's figures runs into the sandbox's
//! limits. So these files are mounted read-only over the kernel's own, and renewed while commands
//! run. They only inform: no limit is enforced or measured through them.
//!
//! On Landlock the set-up stage mounts them and the guest renews them. A guest in a container can
//! mount nothing, so there the Docker backend does both from the host.
//!
//! - [`MachineFiles`] creates and renews the files.
//! - `formats` has their text.

mod files;
mod formats;

pub use files::{MachineFiles, RENEWAL_INTERVAL, host_cores, read_again};
pub use formats::MemoryUse;
use serde::{Deserialize, Serialize};

/// The folder on which the set-up stage makes the files. Commands find it empty, as they do in a
/// container.
pub const FILES_FOLDER: &str = "/sys/firmware";

/// A `sysinfo` call with this second argument, which the kernel ignores, gets the host's figures.
/// The key is no secret: it lets the guest make the call without waiting for its own answer.
pub const HOST_SYSINFO_KEY: u32 = 0x686f_7374;

/// The size of a sandbox.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// The policy's `memory`.
    pub memory_bytes: u64,
    /// The cores to run on, in ascending order, if the policy sets `cpus`.
    pub cores: Option<Vec<usize>>,
}

impl Machine {
    /// Keeps this process, and the children that it starts later, on the sandbox's cores.
    #[cfg(target_os = "linux")]
    pub(crate) fn move_to_cores(&self) -> rustix::io::Result<()> {
        use rustix::thread::CpuSet;

        let Some(cores) = &self.cores else { return Ok(()) };
        let mut cpu_set = CpuSet::new();
        for &core in cores {
            if core < CpuSet::MAX_CPU {
                cpu_set.set(core);
            }
        }
        rustix::thread::sched_setaffinity(None, &cpu_set)
    }
}
