//! Tells `cagekit-link`'s build script where this package is, so that it can compile the guest.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Read while compiling, so that cargo notices when the folder has moved.
    println!("cargo::metadata=dir={}", env!("CARGO_MANIFEST_DIR"));
}
