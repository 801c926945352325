//! Compiles the guest as a static Linux executable, for `src/guest.rs` to embed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A package around the guest's library, with a profile of its own.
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

/// The outer build's settings, which are not meant for the guest.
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

fn embed() -> Result<()> {
    println!("cargo::rerun-if-env-changed=CAGEKIT_GUEST_BIN");
    println!("cargo::rerun-if-env-changed=DOCS_RS");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    if env::var_os("DOCS_RS").is_some() {
        return Ok(fs::write(out.join("guest"), b"")?);
    }
    let path = match env::var_os("CAGEKIT_GUEST_BIN") {
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            path.into()
        }
        None => compile(&out, &arch)?,
    };
    let guest = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    if !is_static_executable(&guest, &arch) {
        return Err(format!("{} is not a static {arch} Linux executable", path.display()).into());
    }
    Ok(fs::write(out.join("guest"), guest)?)
}

fn compile(out: &Path, arch: &str) -> Result<PathBuf> {
    let guest_dir = PathBuf::from(env::var("DEP_CAGEKIT_GUEST_DIR")?);
    for input in ["src", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", guest_dir.join(input).display());
    }
    let package = out.join("package");
    fs::create_dir_all(&package)?;
    let quoted_dir = format!("{:?}", guest_dir.to_str().ok_or("its path is not UTF-8")?);
    fs::write(package.join("Cargo.toml"), MANIFEST.replace("GUEST_DIR", &quoted_dir))?;
    fs::write(package.join("main.rs"), "fn main() { cagekit_guest::main() }\n")?;
    // The outer build has downloaded the versions in its own lock file, so start from those.
    let own_dir = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let places = out.ancestors().skip(1).chain(own_dir.ancestors());
    let own_lock = package.join("Cargo.lock");
    if let Some(lock) = places.map(|dir| dir.join("Cargo.lock")).find(|lock| lists_guest(lock)) {
        fs::write(&own_lock, fs::read(lock)?)?;
    }

    let musl = format!("{arch}-unknown-linux-musl");
    let use_musl = is_installed(&musl);
    let target = if use_musl { musl.clone() } else { format!("{arch}-unknown-linux-gnu") };
    let mut flags = vec!["-Ctarget-feature=+crt-static"];
    // Rust ships all that a musl executable needs, so this links on any host.
    flags.extend(use_musl.then_some("-Clinker=rust-lld"));

    let mut cargo = Command::new(env::var("CARGO")?);
    for (name, _) in env::vars_os() {
        if OUTER_SETTINGS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // Run from this package's folder, so that the user's source replacement applies.
    cargo
        .current_dir(own_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_BUILD_BUILD_DIR", package.join("target"))
        .args(["build", "--release", "--offline", "--target", &target, "--manifest-path"])
        .arg(package.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(package.join("target"));
    let mut built = cargo.output()?;
    // With a target folder outside the user's project, the lock file found is the one that ships
    // with this source, whose versions may not be downloaded. Without it, cargo picks ones that are.
    if !built.status.success() && fs::remove_file(own_lock).is_ok() {
        built = cargo.output()?;
    }
    if !built.status.success() {
        return Err(format!(
            "{}\nInstall the musl target (`rustup target add {musl}`) or a static glibc (libc6-dev \
             on Debian, glibc-static on Fedora). On a host that is not Linux, also run `cargo fetch \
             --target {musl}`. Or name a prebuilt guest in CAGEKIT_GUEST_BIN.",
            String::from_utf8_lossy(&built.stderr)
        )
        .into());
    }
    Ok(package.join("target").join(target).join("release/guest"))
}

fn lists_guest(lock: &Path) -> bool {
    fs::read_to_string(lock).is_ok_and(|text| text.contains("name = \"cagekit-guest\""))
}

fn is_installed(target: &str) -> bool {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let printed =
        Command::new(rustc).args(["--print", "target-libdir", "--target", target]).output();
    printed.is_ok_and(|out| Path::new(String::from_utf8_lossy(&out.stdout).trim()).is_dir())
}

/// A guest that needs a dynamic loader would fail in any image that lacks the same one.
fn is_static_executable(elf: &[u8], arch: &str) -> bool {
    const INTERPRETER_SEGMENT: usize = 3;
    let number = |at: usize, size: usize| {
        let bytes = elf.get(at..at.checked_add(size)?)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    };
    let machine = [("x86_64", 62), ("aarch64", 183)].into_iter().find(|(name, _)| *name == arch);
    let check = || {
        let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
        let kind = |index: usize| number(table.saturating_add(index * entry_size), 4);
        let is_static = (0..entries).all(|index| kind(index) != Some(INTERPRETER_SEGMENT));
        Some(elf.starts_with(b"\x7fELF") && number(18, 2)? == machine?.1 && is_static)
    };
    check().unwrap_or(false)
}
