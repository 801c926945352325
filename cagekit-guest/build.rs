//! Tells `cagekit-link`'s build script where this package is, so that it can compile the guest.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=dir={}", std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default());
}
