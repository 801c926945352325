//! The part of the host's system that a sandbox without an image can read.

use std::path::Path;

/// The system folders that a sandbox can read in full.
pub const FOLDERS: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// The parts of `/etc` that programs need. The rest may hold credentials or describe the host, so
/// the list leaves out the settings of package managers, git and ssh, private keys, and accounts.
pub const ETC: &[&str] = &[
    // The loader, and the links through which commands such as `cc` and `awk` are found.
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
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
    "gai.conf",
    "locale.alias",
    "localtime",
    "magic",
    "mime.types",
    "protocols",
    "services",
    "shells",
    "terminfo",
    "timezone",
    "xml",
    // The name and the version of the distribution.
    "alpine-release",
    "arch-release",
    "debian_version",
    "lsb-release",
    "os-release",
    "redhat-release",
    // The settings of manual pages, line editing and editors.
    "groff",
    "inputrc",
    "man_db.conf",
    "manpath.config",
    "nanorc",
    "vim",
    // Parts of runtimes that distributions move here.
    "R",
    "chromium.d",
    "java",
    "matplotlibrc",
    "maven/m2.conf",
    "maven/logging",
];

/// The prefixes of folders in `/etc` whose names include a version.
pub const ETC_PREFIXES: &[&str] = &["ImageMagick-", "java-", "python3."];

/// Whether a real path is, or lies in, one of the paths that this module lists.
pub fn contains(real: &Path) -> bool {
    let Ok(in_etc) = real.strip_prefix("/etc") else {
        return FOLDERS.iter().any(|folder| real.starts_with(folder));
    };
    let bytes = in_etc.as_os_str().as_encoded_bytes();
    ETC.iter().any(|part| in_etc.starts_with(part))
        || ETC_PREFIXES.iter().any(|prefix| bytes.starts_with(prefix.as_bytes()))
}
