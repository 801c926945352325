//! The default and the range of each limit.

use std::time::Duration;

use crate::policy::{Policy, Size, Span};
use crate::{Error, Protection, Result};

const MIB: u64 = 1 << 20;

pub(super) fn written(policy: &Policy) -> Vec<Protection> {
    let limits = [
        policy.memory.and(Some(Protection::Memory)),
        policy.cpus.and(Some(Protection::Cpus)),
        policy.processes.and(Some(Protection::Processes)),
        policy.disk.and(Some(Protection::Disk)),
    ];
    limits.into_iter().flatten().collect()
}

pub(super) fn memory(written: Option<Size>) -> Result<Size> {
    at_least("memory", written.unwrap_or(Size::from_bytes(2048 * MIB)), 16)
}

pub(super) fn disk(written: Option<Size>, memory: Size) -> Result<Size> {
    let disk = written.unwrap_or(Size::from_bytes(memory.bytes() / 2));
    if disk > memory {
        return Err(Error::config(
            format!(
                "`disk` ({disk}) is more than `memory` ({memory}), and private files live in memory"
            ),
            "raise `memory`, lower `disk`, or use a host folder as `workspace`",
        ));
    }
    at_least("disk", disk, 1)
}

fn at_least(key: &str, size: Size, least_mib: u64) -> Result<Size> {
    let cure = match size.bytes() {
        bytes if bytes >= least_mib * MIB => return Ok(size),
        bytes @ 1..=65_536 => {
            let unit = if bytes < 16 { "GiB" } else { "MiB" };
            format!("a bare number counts bytes, so did you mean \"{bytes}{unit}\"?")
        }
        _ => "raise it".to_owned(),
    };
    Err(Error::config(format!("`{key}` is {size}, and the least is {least_mib}MiB"), cure))
}

pub(super) fn cpus(cpus: f64) -> Result<f64> {
    if (0.01..=4096.0).contains(&cpus) {
        return Ok(cpus);
    }
    Err(Error::config(
        format!("`cpus` is {cpus:?}"),
        "write 0.01 to 4096, or leave it out to use all",
    ))
}

pub(super) fn processes(written: Option<u32>) -> Result<u32> {
    match written.unwrap_or(512) {
        count @ 1..=4_000_000 => Ok(count),
        count => Err(Error::config(format!("`processes` is {count}"), "write 1 to 4000000")),
    }
}

pub(super) fn call_timeout(written: Option<Span>) -> Result<Span> {
    timeout("call_timeout", written.unwrap_or(Duration::from_secs(120).into()))
}

pub(super) fn timeout(key: &str, timeout: Span) -> Result<Span> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    if timeout.duration().is_zero() || timeout.duration() > YEAR {
        let cause = format!("`{key}` is {timeout}");
        return Err(Error::config(cause, "write a duration above zero and at most \"365d\""));
    }
    Ok(timeout)
}

pub(super) fn max_output(written: Option<Size>) -> Result<Size> {
    match written.map_or(10 * MIB, Size::bytes) {
        0 => Err(Error::config("`max_output` is zero", "write a size such as \"1MiB\"")),
        bytes => Ok(Size::from_bytes(bytes)),
    }
}
