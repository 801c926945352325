//! The default value and the valid range of each resource limit.

use std::time::Duration;

use crate::policy::{Policy, Size, Span, Storage};
use crate::{Error, Protection, Result};

const MIB: u64 = 1 << 20;

const DEFAULT_MEMORY: Size = Size::from_bytes(2048 * MIB);
const MIN_MEMORY_MIB: u64 = 16;
const DEFAULT_SIZE_ON_DISK: Size = Size::from_bytes(10_240 * MIB);
const MIN_DISK_MIB: u64 = 1;
const DEFAULT_MAX_IMAGE_SIZE: Size = Size::from_bytes(32_768 * MIB);
const MIN_CPUS: f64 = 0.01;
const MAX_CPUS: f64 = 4096.0;
const DEFAULT_PROCESSES: u32 = 512;
const MAX_PROCESSES: u32 = 4_000_000;
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const DEFAULT_MAX_OUTPUT: Size = Size::from_bytes(10 * MIB);

/// Returns the limits that the policy sets.
pub(super) fn written(policy: &Policy) -> Vec<Protection> {
    let limits = [
        (Protection::Memory, policy.memory.is_some()),
        (Protection::Cpus, policy.cpus.is_some()),
        (Protection::Processes, policy.processes.is_some()),
        (Protection::Disk, policy.disk.is_some()),
    ];
    limits.into_iter().filter(|(_, is_set)| *is_set).map(|(limit, _)| limit).collect()
}

pub(super) fn memory(written: Option<Size>) -> Result<Size> {
    at_least("memory", written.unwrap_or(DEFAULT_MEMORY), MIN_MEMORY_MIB)
}

pub(super) fn storage(policy: &Policy, memory: Size) -> Result<Storage> {
    let is_root = policy.user.unwrap_or_default().is_root();
    let needs_disk_to_share = policy.copy_on_write == Some(true) && !can_overlay_use_memory()?;
    match policy.storage {
        Some(Storage::Memory) if needs_disk_to_share => Err(Error::config(
            "`storage` is `memory`, but this kernel cannot keep the changes of `copy_on_write` there",
            "leave `storage` out, or use Linux 6.6 or later",
        )),
        None if needs_disk_to_share => Ok(Storage::Disk),
        Some(Storage::Memory) if is_root => Err(Error::config(
            "`storage` is `memory`, but root's writable system is kept on disk",
            "leave `storage` out, or set `user` to `agent`",
        )),
        Some(storage) => Ok(storage),
        None if is_root || policy.disk.is_some_and(|disk| disk > memory) => Ok(Storage::Disk),
        None => Ok(Storage::Memory),
    }
}

/// An overlay keeps its bookkeeping in extended attributes, which files in memory have since Linux 6.6.
#[cfg(target_os = "linux")]
fn can_overlay_use_memory() -> Result<bool> {
    use rustix::fs::{MemfdFlags, XattrFlags, fsetxattr, memfd_create};
    let probed = memfd_create("probe", MemfdFlags::CLOEXEC)
        .and_then(|file| fsetxattr(file, "user.cagekit", b"", XattrFlags::empty()));
    let probed = crate::host::propagate_shortage(probed.map_err(std::io::Error::from));
    let cannot_probe =
        |error| Error::exhausted(format!("cannot examine the kernel: {error}"), "close some files");
    Ok(probed.map_err(cannot_probe)?.is_ok())
}

#[cfg(not(target_os = "linux"))]
fn can_overlay_use_memory() -> Result<bool> {
    Ok(true)
}

pub(super) fn disk(written: Option<Size>, memory: Size, storage: Storage) -> Result<Size> {
    if storage == Storage::Disk {
        return at_least("disk", written.unwrap_or(DEFAULT_SIZE_ON_DISK), MIN_DISK_MIB);
    }
    let disk = written.unwrap_or(Size::from_bytes(memory.bytes() / 2));
    if disk > memory {
        return Err(Error::config(
            format!("`disk` ({disk}) is more than `memory` ({memory}), and `storage` is `memory`"),
            "set `storage` to `disk`, raise `memory`, or lower `disk`",
        ));
    }
    at_least("disk", disk, MIN_DISK_MIB)
}

/// Returns `size` if it is at least `min_mib` MiB. For a tiny size, the error suggests the unit
/// that the user probably left out.
fn at_least(key: &str, size: Size, min_mib: u64) -> Result<Size> {
    let cure = match size.bytes() {
        bytes if bytes >= min_mib * MIB => return Ok(size),
        bytes @ 1..=65_536 => {
            let unit = if bytes < 16 { "GiB" } else { "MiB" };
            format!("a bare number counts bytes, so did you mean \"{bytes}{unit}\"?")
        }
        _ => "raise it".to_owned(),
    };
    Err(Error::config(format!("`{key}` is {size}, and the least is {min_mib}MiB"), cure))
}

pub(super) fn max_image_size(written: Option<Size>) -> Result<Size> {
    at_least("max_image_size", written.unwrap_or(DEFAULT_MAX_IMAGE_SIZE), 1)
}

pub(super) fn cpus(cpus: f64) -> Result<f64> {
    if (MIN_CPUS..=MAX_CPUS).contains(&cpus) {
        return Ok(cpus);
    }
    Err(Error::config(
        format!("`cpus` is {cpus:?}"),
        format!("write {MIN_CPUS} to {MAX_CPUS}, or leave it out to use all"),
    ))
}

pub(super) fn processes(written: Option<u32>) -> Result<u32> {
    let count = written.unwrap_or(DEFAULT_PROCESSES);
    if (1..=MAX_PROCESSES).contains(&count) {
        return Ok(count);
    }
    Err(Error::config(format!("`processes` is {count}"), format!("write 1 to {MAX_PROCESSES}")))
}

pub(super) fn call_timeout(written: Option<Span>) -> Result<Span> {
    timeout("call_timeout", written.unwrap_or(DEFAULT_CALL_TIMEOUT.into()))
}

pub(super) fn timeout(key: &str, timeout: Span) -> Result<Span> {
    if timeout.duration().is_zero() || timeout.duration() > MAX_TIMEOUT {
        let cause = format!("`{key}` is {timeout}");
        return Err(Error::config(cause, "write a duration above zero and at most \"365d\""));
    }
    Ok(timeout)
}

pub(super) fn max_output(written: Option<Size>) -> Result<Size> {
    let size = written.unwrap_or(DEFAULT_MAX_OUTPUT);
    if size.bytes() == 0 {
        return Err(Error::config("`max_output` is zero", "write a size such as \"1MiB\""));
    }
    Ok(size)
}
