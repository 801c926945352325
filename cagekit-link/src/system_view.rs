//! The part of the host's system that a sandbox without an image sees, read-only.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::lock;
use cagekit_core::sync::PerProcess;

const SYSTEM: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// What programs need of `/etc`. The rest may hold credentials or describe the host, so package
/// managers' and git's settings, ssh, private keys and accounts are not here.
const ETC: &[&str] = &[
    // The loader, and the links through which commands such as `cc` and `awk` are found.
    "ld.so.cache",
    "alternatives",
    // Certificate authorities, where each distribution keeps them.
    "ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "ca-certificates/extracted",
    "pki/ca-trust/extracted",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "crypto-policies",
    // Tables that libraries look things up in.
    "fonts",
    "localtime",
    "mime.types",
    "os-release",
    "protocols",
    "services",
    // Parts of runtimes that distributions move here.
    "R",
    "java",
    "matplotlibrc",
    "maven/m2.conf",
    "maven/logging",
];

/// Folders of `/etc` whose names carry a version.
const ETC_PREFIXES: &[&str] = &["java-", "python3."];

/// Looking again for every sandbox would be a noticeable part of its start.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// What a path of the view is on the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    /// A folder to bind.
    Folder,
    /// A file to bind.
    File,
    /// A link into the view, to make again with this target.
    Link(String),
}

type Entries = Arc<[(String, Entry)]>;

/// The paths of the view that this host has.
pub fn entries() -> Entries {
    static LAST: PerProcess<Mutex<Option<(Instant, Entries)>>> = PerProcess::new();
    let last = lock(LAST.get()).clone().filter(|(time, _)| time.elapsed() < FRESH_FOR);
    last.map(|(_, entries)| entries).unwrap_or_else(|| {
        let entries = look();
        *lock(LAST.get()) = Some((Instant::now(), Arc::clone(&entries)));
        entries
    })
}

fn look() -> Entries {
    let names = fs::read_dir("/etc").into_iter().flatten().flatten();
    let versioned = names
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| ETC_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    let etc = ETC.iter().map(|name| name.to_string()).chain(versioned);
    let paths = SYSTEM.iter().map(|path| path.to_string()).chain(etc.map(|n| format!("/etc/{n}")));
    paths.filter_map(|path| describe(Path::new(&path)).map(|entry| (path, entry))).collect()
}

fn describe(path: &Path) -> Option<Entry> {
    if fs::symlink_metadata(path).ok()?.is_symlink() {
        let real = fs::canonicalize(path).ok()?;
        if real.starts_with("/usr") || real.starts_with("/nix/store") {
            return Some(Entry::Link(real.to_str()?.to_owned()));
        }
    }
    match fs::metadata(path).ok()? {
        found if found.is_dir() => Some(Entry::Folder),
        found => found.is_file().then_some(Entry::File),
    }
}
