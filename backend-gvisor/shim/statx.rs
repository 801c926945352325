//! Preloaded into programs under a `runsc` from 2022, which refuses `AT_NO_AUTOMOUNT`. Since
//! coreutils 9.1, `ls` and `stat` always pass it. gVisor has no automounts, so it means nothing.
//!
//! This runs inside the sandbox, and is no part of the boundary.

#![no_std]

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};

const AT_NO_AUTOMOUNT: c_int = 0x800;
const SYS_STATX: c_long = if cfg!(target_arch = "x86_64") { 332 } else { 291 };

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// # Safety
///
/// As for the C library's `statx`, which this replaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn statx(
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    mask: c_uint,
    into: *mut c_void,
) -> c_int {
    // SAFETY: the caller's pointers go to the kernel unchanged.
    unsafe { syscall(SYS_STATX, folder, path, flags & !AT_NO_AUTOMOUNT, mask, into) as c_int }
}

#[panic_handler]
fn never_called(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
