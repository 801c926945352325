//! Answers the `sysinfo` call with the sandbox's memory instead of the host's.
//!
//! The C library's `sysconf` uses that call, so Java, Bun and `sort` never read `/proc/meminfo`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem};

use rustix::process::Pid;

use super::broker::{Notification, Response};
use super::check;
use crate::machine::{HOST_SYSINFO_KEY, MemoryUse};

/// The most memory that one page fault can take for page tables: a page at each of four levels.
const BYTES_PER_FAULT: u64 = 4 << 12;
/// The page faults of all answers together may take this share of the sandbox's memory.
const MEMORY_SHARE: u64 = 64;

/// How many page faults the answers have caused.
///
/// The kernel charges their page tables to this process, which is outside the sandbox's cgroup. So
/// without a bound, a command could pass its memory limit by naming ever new addresses.
static PAGE_FAULTS: AtomicU64 = AtomicU64::new(0);

/// Returns the kernel's own answer.
///
/// The guest must not make a plain `sysinfo` call, because it would wait for its own response.
pub(crate) fn of_host() -> io::Result<libc::sysinfo> {
    // SAFETY: The structure consists of integers, for which all zeros is a valid value.
    let mut info: libc::sysinfo = unsafe { mem::zeroed() };
    // SAFETY: The kernel writes one `struct sysinfo`, which fits in `info`. It ignores the key.
    check(unsafe { libc::syscall(libc::SYS_sysinfo, &mut info, u64::from(HOST_SYSINFO_KEY)) })?;
    Ok(info)
}

/// Writes the answer to the caller's memory. If that is refused, as it is for a process that is not
/// dumpable, the kernel answers instead. It also does once the answers have caused too many page
/// faults.
pub(crate) fn answer(call: &Notification, total_bytes: u64, used: MemoryUse) -> Response {
    if PAGE_FAULTS.load(Ordering::Relaxed) >= total_bytes / MEMORY_SHARE / BYTES_PER_FAULT {
        return Response::Continue;
    }
    let (Ok(mut info), Ok(faults_before)) = (of_host(), faults_of_this_thread()) else {
        return Response::Continue;
    };
    info.mem_unit = 1;
    info.totalram = total_bytes;
    info.freeram = total_bytes.saturating_sub(used.processes).saturating_sub(used.files);
    info.sharedram = used.files.min(total_bytes);
    info.bufferram = 0;
    info.totalswap = 0;
    info.freeswap = 0;

    let result = write_to_thread(call.thread, call.arguments[0], &encode(&info));
    let mut faults = faults_of_this_thread().map_or(2, |now| now.saturating_sub(faults_before));
    // The kernel does not count a fault that fails, although that may have made page tables.
    if result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied) {
        faults += 1;
    }
    PAGE_FAULTS.fetch_add(faults, Ordering::Relaxed);

    if result.is_ok() { Response::Done } else { Response::Continue }
}

/// Returns how many page faults this thread has caused, also in the memory of other processes.
fn faults_of_this_thread() -> io::Result<u64> {
    // SAFETY: The structure consists of integers, for which all zeros is a valid value.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: The kernel writes one `struct rusage`, which fits in `usage`.
    check(unsafe { libc::syscall(libc::SYS_getrusage, libc::RUSAGE_THREAD, &mut usage) })?;
    Ok(usage.ru_minflt.unsigned_abs() + usage.ru_majflt.unsigned_abs())
}

/// Returns the bytes of the kernel's structure, up to its last field.
fn encode(info: &libc::sysinfo) -> Vec<u8> {
    let mut words = vec![info.uptime as u64];
    words.extend(info.loads);
    words.extend([info.totalram, info.freeram, info.sharedram, info.bufferram]);
    words.extend([info.totalswap, info.freeswap]);
    // Padding makes each of these fields a whole word, and both architectures are little-endian.
    words.extend([info.procs.into(), info.totalhigh, info.freehigh, info.mem_unit.into()]);
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// Writes to the memory of a thread that is waiting for a response.
///
/// Only a fatal signal ends that wait, so the address is still meant for this call. If the thread's
/// id has been reused since, the PID namespace or Landlock keeps the write inside the sandbox.
fn write_to_thread(thread: Pid, address: u64, bytes: &[u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: The kernel only reads `bytes`. It writes to the other process, which is never this
    // one, because a thread that is waiting cannot be here.
    let result = check(unsafe {
        libc::syscall(
            libc::SYS_process_vm_writev,
            thread.as_raw_pid(),
            &local,
            1_usize,
            &remote,
            1_usize,
            0_usize,
        )
    });
    match result {
        Ok(written) if usize::try_from(written) == Ok(bytes.len()) => Ok(()),
        Ok(_) => Err(io::ErrorKind::WriteZero.into()),
        // The seccomp profile of Docker 20.10 refuses the call.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let memory = File::options().write(true).open(format!("/proc/{thread}/mem"))?;
            memory.write_all_at(bytes, address)
        }
        Err(error) => Err(error),
    }
}
