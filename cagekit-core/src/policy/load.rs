//! Reading a policy from a value, from text and from a file.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Policy;
use super::document::{Node, Problem, json, toml, yaml};
use super::resolve::is_bare_name;
use crate::Result;
use crate::text::quoted;

const MAX_TEXT_BYTES: usize = 1 << 20;

type Parser = fn(&str) -> Result<Node, Problem>;

impl Policy {
    /// Reads a policy from a JSON value. Its paths are left as they are.
    pub fn from_value(value: serde_json::Value) -> Result<Self> {
        Ok(Self::from_document(json::convert(value)?)?)
    }

    /// Reads a policy from TOML text. Its paths are left as they are.
    pub fn from_toml(text: &str) -> Result<Self> {
        Ok(from_text(text, toml::parse)?)
    }

    /// Reads a policy from YAML text. Its paths are left as they are.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Ok(from_text(text, yaml::parse)?)
    }

    /// Reads a policy from JSON text. Its paths are left as they are.
    pub fn from_json(text: &str) -> Result<Self> {
        Ok(from_text(text, json::parse)?)
    }

    /// Reads a `.toml`, `.yaml`, `.yml` or `.json` file of at most 1 MiB.
    ///
    /// Its host paths are relative to the file, and a leading `~` or `$HOME` is the home folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        from_file(path)
            .map_err(|problem| problem.into_error(Some(&quoted(&path.to_string_lossy()))))
    }

    fn host_paths(&mut self) -> Vec<&mut PathBuf> {
        let Self { workspace, audit, docker_seccomp, rootfs, runsc, snapshot_store, .. } = self;
        let single = [workspace, audit, docker_seccomp, rootfs, runsc, snapshot_store];
        let sources = self.mounts.iter_mut().map(|mount| &mut mount.source);
        let programs = self.toolchains.iter_mut().flatten().filter(|entry| !is_bare_name(entry));
        let of_profiles = self.profiles.values_mut().flat_map(Self::host_paths);
        single.into_iter().flatten().chain(sources).chain(programs).chain(of_profiles).collect()
    }
}

fn from_text(text: &str, parse: Parser) -> Result<Policy, Problem> {
    check_length(text.len())?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(Policy::default());
    }
    // A file saved on Windows must give the same multi-line strings.
    let text = text.replace("\r\n", "\n");
    Policy::from_document(parse(&text).map_err(|problem| problem.noting_odd_spaces(&text))?)
}

fn from_file(path: &Path) -> Result<Policy, Problem> {
    let parse = parser_for(path)?;
    let unreadable = |error: io::Error| {
        Problem::new(
            None,
            format!("cannot read the policy: {}", error.to_string().to_lowercase()),
            "check the path and its permissions",
        )
    };
    let path = std::path::absolute(path).map_err(unreadable)?;
    let Some(bytes) = read_regular_file(&path).map_err(unreadable)? else {
        return Err(Problem::new(None, "the policy is not a regular file", "save it in one"));
    };
    check_length(bytes.len())?;
    let mut policy = from_text(&decode(bytes)?, parse)?;
    let folder = path.parent().unwrap_or(&path);
    // An empty path stays empty, to be refused: joined, it would grant the file's whole folder.
    for host_path in policy.host_paths().into_iter().filter(|path| !path.as_os_str().is_empty()) {
        *host_path = folder.join(expand_home(host_path)?).components().collect();
    }
    Ok(policy)
}

fn parser_for(path: &Path) -> Result<Parser, Problem> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("toml") => Ok(toml::parse),
        Some("yaml" | "yml") => Ok(yaml::parse),
        Some("json") => Ok(json::parse),
        _ => Err(Problem::new(
            None,
            "the policy's format is unknown",
            "end its name in .toml, .yaml, .yml or .json",
        )),
    }
}

/// Reads up to one byte more than the limit. Gives none for a folder, a pipe or a device.
fn read_regular_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if !fs::metadata(path)?.is_file() {
        return Ok(None);
    }
    // Should it have become a FIFO since, opening it must not wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

fn check_length(bytes: usize) -> Result<(), Problem> {
    if bytes <= MAX_TEXT_BYTES {
        return Ok(());
    }
    Err(Problem::new(
        None,
        "the policy is larger than 1MiB",
        "put large content in `mounts`, not in `files`",
    ))
}

fn decode(bytes: Vec<u8>) -> Result<String, Problem> {
    let undecodable =
        |line| Problem::new(line, "the text is neither UTF-8 nor UTF-16", "save it as UTF-8");
    // Without a byte-order mark, the zero half of the first character tells the order.
    let code_unit = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
                undecodable(Some(1 + valid.filter(|&&byte| byte == b'\n').count()))
            });
        }
    };
    let (pairs, []) = bytes.as_chunks() else { return Err(undecodable(None)) };
    let text = char::decode_utf16(pairs.iter().copied().map(code_unit));
    text.collect::<Result<_, _>>().map_err(|_| undecodable(None))
}

fn expand_home(path: &Path) -> Result<PathBuf, Problem> {
    let Some(rest) = ["~", "$HOME", "${HOME}"].iter().find_map(|home| path.strip_prefix(home).ok())
    else {
        return Ok(path.to_owned());
    };
    match std::env::home_dir() {
        Some(home) if home.is_absolute() => Ok(home.join(rest)),
        _ => Err(Problem::new(
            None,
            format!("{} needs the home folder, which is unknown", quoted(&path.to_string_lossy())),
            "set HOME to an absolute path, or write the path in full",
        )),
    }
}
