//! Compiles `shim/statx.rs` to a shared library, for the crate to embed.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shim/statx.rs");
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args(["shim/statx.rs", "--edition=2024", "--crate-type=cdylib", "-O", "--target"]);
    rustc.arg(var("TARGET")?).arg("-o").arg(format!("{}/statx.so", var("OUT_DIR")?));
    rustc.args(["-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=-crt-static"]);
    // It takes `syscall` from whatever C library the program has.
    rustc.args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,max-page-size=4096"]);
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let built = rustc.output()?;
    match built.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&built.stderr).into()),
    }
}
