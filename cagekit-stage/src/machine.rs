//! Decides the size of the machine that a sandbox's programs see.

use cagekit_core::Result;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_guest::machine::Machine;
use cagekit_link::cores;
use rustix::thread::CpuSet;

use crate::errors::host_error;

/// Returns the sandbox's size. Its cores are among those that the caller may run on.
pub fn choose_machine(policy: &ResolvedPolicy) -> Result<Machine> {
    let mut machine = Machine { memory_bytes: policy.memory.bytes(), cores: None };
    if let Some(cpus) = policy.cpus {
        let affinity = rustix::thread::sched_getaffinity(None)
            .map_err(|errno| host_error("choosing cores", errno.into()))?;
        let available: Vec<usize> =
            (0..CpuSet::MAX_CPU).filter(|&core| affinity.is_set(core)).collect();
        machine.cores = Some(cores::choose(&available, cpus));
    }
    Ok(machine)
}
