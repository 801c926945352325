//! The guest as a program, for building one to name in `CAGEKIT_GUEST_BIN`.

fn main() {
    #[cfg(target_os = "linux")]
    cagekit_guest::main();
}
