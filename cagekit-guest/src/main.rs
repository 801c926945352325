//! The guest as a standalone executable. Build this to get a file for `CAGEKIT_GUEST_BIN`.

fn main() {
    #[cfg(target_os = "linux")]
    cagekit_guest::main();
}
