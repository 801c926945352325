//! Compiles `shim/shim.rs` to a shared library, for the crate to embed.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=shim/shim.rs");
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }

    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args(["shim/shim.rs", "--edition=2024", "--crate-type=cdylib", "-O", "--target"]);
    rustc.arg(var("TARGET")?).arg("-o").arg(format!("{}/shim.so", var("OUT_DIR")?));
    rustc.args(["-Cpanic=abort", "-Cstrip=symbols", "-Ctarget-feature=-crt-static"]);
    // The shim links no C library. It gets `syscall` from the C library of the program that loads
    // it.
    rustc.args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,max-page-size=4096"]);
    if let Ok(linker) = var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }

    let output = rustc.output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(())
}
