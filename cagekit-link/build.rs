//! Compiles the guest as a static Linux executable, for `src/host/guest.rs` to embed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The manifest of a throwaway package that wraps the guest's library in an executable, and gives
/// it a release profile of its own.
const MANIFEST: &str = r#"
[package]
name = "guest"
version = "0.0.0"
edition = "2024"

[[bin]]
name = "guest"
path = "main.rs"

[dependencies]
cagekit-guest = { path = GUEST_DIR }

[profile.release]
codegen-units = 1
lto = true
opt-level = "s"
panic = "abort"
strip = true

[workspace]
"#;

/// Prefixes of the outer build's environment variables that must not affect the guest's build.
const OUTER_SETTINGS: [&str; 7] = [
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_BUILD_TARGET",
    "CARGO_PROFILE_",
    "CARGO_TARGET_DIR",
    "CLIPPY_ARGS",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTFLAGS",
];

fn main() -> ExitCode {
    match embed() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cagekit cannot build its guest: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Puts the guest at `$OUT_DIR/guest`.
fn embed() -> Result<()> {
    println!("cargo::rerun-if-env-changed=CAGEKIT_GUEST_BIN");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    if env::var_os("DOCS_RS").is_some() {
        return Ok(fs::write(out_dir.join("guest"), b"")?);
    }

    let path = match env::var_os("CAGEKIT_GUEST_BIN") {
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            path.into()
        }
        None => compile(&out_dir, &arch)?,
    };
    let guest = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    if !is_static_executable(&guest, &arch) {
        return Err(format!("{} is not a static {arch} Linux executable", path.display()).into());
    }
    Ok(fs::write(out_dir.join("guest"), guest)?)
}

/// Builds the guest with a nested cargo, and returns the executable's path.
fn compile(out_dir: &Path, arch: &str) -> Result<PathBuf> {
    let package = out_dir.join("package");
    write_package(&package)?;

    // The outer build has downloaded the versions in its own lock file, so start from those.
    let crate_dir = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let package_lock = package.join("Cargo.lock");
    if let Some(outer_lock) = find_outer_lock(out_dir, &crate_dir) {
        fs::write(&package_lock, fs::read(outer_lock)?)?;
    }

    let musl = format!("{arch}-unknown-linux-musl");
    let use_musl = is_target_installed(&musl);
    let target = if use_musl { musl.clone() } else { format!("{arch}-unknown-linux-gnu") };
    let mut flags = vec!["-Ctarget-feature=+crt-static"];
    if use_musl {
        // Rust ships everything that a musl executable needs, so its own linker works on any host.
        flags.push("-Clinker=rust-lld");
    }

    let mut cargo = Command::new(env::var("CARGO")?);
    for (name, _) in env::vars_os() {
        if OUTER_SETTINGS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // Run from this package's folder, so that the user's source replacement applies.
    cargo
        .current_dir(crate_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_BUILD_BUILD_DIR", package.join("target"))
        .args(["build", "--release", "--offline", "--target", &target, "--manifest-path"])
        .arg(package.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(package.join("target"));

    let mut output = cargo.output()?;
    // Retry without the lock file. If the target folder is outside the user's project, the lock
    // file is the one that ships with this source, and its versions may not have been downloaded.
    // Without it, cargo picks versions that have been.
    if !output.status.success() && fs::remove_file(package_lock).is_ok() {
        output = cargo.output()?;
    }
    if !output.status.success() {
        return Err(format!(
            "{}\nInstall the musl target (`rustup target add {musl}`) or a static glibc (libc6-dev \
             on Debian, glibc-static on Fedora). On a host that is not Linux, also run `cargo fetch \
             --target {musl}`. Or name a prebuilt guest in CAGEKIT_GUEST_BIN.",
            String::from_utf8_lossy(&output.stderr)
        )
        .into());
    }
    Ok(package.join("target").join(target).join("release/guest"))
}

fn write_package(package: &Path) -> Result<()> {
    let guest_dir = PathBuf::from(env::var("DEP_CAGEKIT_GUEST_DIR")?);
    for input in ["src", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", guest_dir.join(input).display());
    }

    fs::create_dir_all(package)?;
    let quoted_dir = format!("{:?}", guest_dir.to_str().ok_or("its path is not UTF-8")?);
    fs::write(package.join("Cargo.toml"), MANIFEST.replace("GUEST_DIR", &quoted_dir))?;
    fs::write(package.join("main.rs"), "fn main() { cagekit_guest::main() }\n")?;
    Ok(())
}

/// Finds the nearest lock file that lists the guest, above the output folder or else above this
/// crate.
fn find_outer_lock(out_dir: &Path, crate_dir: &Path) -> Option<PathBuf> {
    let folders = out_dir.ancestors().skip(1).chain(crate_dir.ancestors());
    folders.map(|folder| folder.join("Cargo.lock")).find(|lock| lists_guest(lock))
}

fn lists_guest(lock: &Path) -> bool {
    fs::read_to_string(lock).is_ok_and(|text| text.contains("name = \"cagekit-guest\""))
}

fn is_target_installed(target: &str) -> bool {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let output =
        Command::new(rustc).args(["--print", "target-libdir", "--target", target]).output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// Whether `elf` is an executable for `arch` that needs no dynamic loader. A guest that needed one
/// would fail in any image that lacks the same loader.
fn is_static_executable(elf: &[u8], arch: &str) -> bool {
    const PT_INTERP: usize = 3;
    let expected_machine = match arch {
        "x86_64" => 62,
        "aarch64" => 183,
        _ => return false,
    };
    let Some(header) = ElfHeader::parse(elf) else { return false };

    let has_interpreter = (0..header.segment_count).any(|index| {
        let offset = header.segment_table_offset.saturating_add(index * header.segment_entry_size);
        read_little_endian(elf, offset, 4) == Some(PT_INTERP)
    });
    header.machine == expected_machine && !has_interpreter
}

/// Some fields of a 64-bit, little-endian ELF header.
struct ElfHeader {
    machine: usize,
    segment_table_offset: usize,
    segment_entry_size: usize,
    segment_count: usize,
}

impl ElfHeader {
    fn parse(elf: &[u8]) -> Option<Self> {
        if !elf.starts_with(b"\x7fELF") {
            return None;
        }
        Some(Self {
            machine: read_little_endian(elf, 18, 2)?,
            segment_table_offset: read_little_endian(elf, 32, 8)?,
            segment_entry_size: read_little_endian(elf, 54, 2)?,
            segment_count: read_little_endian(elf, 56, 2)?,
        })
    }
}

fn read_little_endian(bytes: &[u8], offset: usize, size: usize) -> Option<usize> {
    let field = bytes.get(offset..offset.checked_add(size)?)?;
    Some(field.iter().rev().fold(0, |value, &byte| (value << 8) | usize::from(byte)))
}
