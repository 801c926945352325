//! Replaces two functions of the C library, whose usual arguments a `runsc` from 2022 refuses.
//! Under such a `runsc`, this library is preloaded into programs.
//!
//! The library runs inside the sandbox, and is not a part of the boundary.

#![no_std]

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};

const AT_NO_AUTOMOUNT: c_int = 0x800;
const SYS_STATX: c_long = if cfg!(target_arch = "x86_64") { 332 } else { 291 };
const SYS_IOCTL: c_long = if cfg!(target_arch = "x86_64") { 16 } else { 29 };
const TCSETS: c_long = 0x5402;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// Drops the flag `AT_NO_AUTOMOUNT`, which `ls` and `stat` always pass since coreutils 9.1. That
/// changes nothing, because gVisor has no automounts.
///
/// # Safety
///
/// The requirements are those of the C library's `statx`, which this function replaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn statx(
    dirfd: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    buffer: *mut c_void,
) -> c_int {
    // SAFETY: the caller's pointers go to the kernel unchanged.
    unsafe { syscall(SYS_STATX, dirfd, path, flags & !AT_NO_AUTOMOUNT, mask, buffer) as c_int }
}

/// Applies the settings at once. `top` and Python's `tty` ask for `TCSAFLUSH`, and would otherwise
/// fail. gVisor never has output to wait for, and the unread input is kept.
///
/// # Safety
///
/// The requirements are those of the C library's `tcsetattr`, which this function replaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcsetattr(fd: c_int, _when: c_int, settings: *const c_void) -> c_int {
    // SAFETY: the kernel's `termios` is a prefix of the C library's, and the kernel only reads it.
    unsafe { syscall(SYS_IOCTL, fd, TCSETS, settings) as c_int }
}

#[panic_handler]
fn never_called(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
