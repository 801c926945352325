//! Drops Linux capabilities. See capabilities(7).

use std::io;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};

/// Empties every capability set.
pub(super) fn drop_all() -> io::Result<()> {
    // The bounding set goes first, because changing it needs `CAP_SETPCAP`.
    clear_bounding_set()?;
    clear_other_sets()
}

pub(super) fn clear_bounding_set() -> io::Result<()> {
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // `EINVAL` means that this is past the last capability that the kernel knows.
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(())
}

/// Empties the effective, permitted and inheritable sets. The kernel then empties the ambient set,
/// which can hold only capabilities that are both permitted and inheritable.
pub(super) fn clear_other_sets() -> io::Result<()> {
    let empty = CapabilitySet::empty();
    let sets = CapabilitySets { effective: empty, permitted: empty, inheritable: empty };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
