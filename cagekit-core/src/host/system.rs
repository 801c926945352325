//! The part of the host's system that a sandbox without an image can read.

use std::path::Path;

/// The system's own folders.
pub const FOLDERS: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// What programs need of `/etc`. The rest may hold credentials or describe the host, so package
/// managers' and git's settings, ssh, private keys and accounts are not here.
pub const ETC: &[&str] = &[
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
pub const ETC_PREFIXES: &[&str] = &["java-", "python3."];

/// Whether a real path is, or lies in, one of these.
pub fn holds(real: &Path) -> bool {
    let Ok(in_etc) = real.strip_prefix("/etc") else {
        return FOLDERS.iter().any(|folder| real.starts_with(folder));
    };
    let bytes = in_etc.as_os_str().as_encoded_bytes();
    ETC.iter().any(|part| in_etc.starts_with(part))
        || ETC_PREFIXES.iter().any(|prefix| bytes.starts_with(prefix.as_bytes()))
}
