//! A replacement for `statx` that drops the flag `AT_NO_AUTOMOUNT`.
//!
//! A `runsc` from 2022 refuses that flag, which `ls` and `stat` always pass since coreutils 9.1.
//! Under such a `runsc`, this library is preloaded into programs. Dropping the flag changes
//! nothing, because gVisor has no automounts.
//!
//! The library runs inside the sandbox, and is not a part of the boundary.

#![no_std]

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};

const AT_NO_AUTOMOUNT: c_int = 0x800;
const SYS_STATX: c_long = if cfg!(target_arch = "x86_64") { 332 } else { 291 };

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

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

#[panic_handler]
fn never_called(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
