//! A policy file, read once.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::document::{Node, Problem, Value, json, toml, yaml};
use super::text::{MAX_TEXT_BYTES, Parser, check_length, document};
use crate::host::{WritableGrants, cannot_read, is_shortage};
use crate::policy::Policy;
use crate::policy::origin::{Origin, Origins};
use crate::policy::resolve::is_bare_name;
use crate::text::shown;
use crate::{Error, Result};

/// The bytes of a policy file, so that those that are checked are those that are used.
pub struct PolicyFile {
    /// As the caller wrote it.
    name: String,
    /// Made absolute, with links left as they are.
    path: PathBuf,
    parser: Parser,
    bytes: Vec<u8>,
}

impl PolicyFile {
    /// Reads a `.toml`, `.yaml`, `.yml` or `.json` file of at most 1 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = shown(path);
        let in_file = |problem: Problem| problem.into_error(Some(&name));
        let unreadable = |error: io::Error| {
            if is_shortage(&error) {
                return cannot_read("the policy", path, &error);
            }
            let cause = format!("cannot read the policy: {}", error.to_string().to_lowercase());
            in_file(Problem::new(None, cause, "check the path and its permissions"))
        };
        let parser = parser_for(path).map_err(in_file)?;
        let writable = WritableGrants::of_earlier_sandboxes();
        let path = writable.follow("the policy", path)?;
        if path.file_type.is_some() && !path.is_file() {
            return Err(in_file(Problem::new(
                None,
                "the policy is not a regular file",
                "save it in one",
            )));
        }
        let mut bytes = Vec::new();
        let file = writable.open(&path).map_err(unreadable)?;
        file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        check_length(bytes.len()).map_err(in_file)?;
        Ok(Self { name, path: path.written, parser, bytes })
    }

    /// Its content, which may hold secrets.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The policy. Host paths are relative to the file, and a leading `~` or `$HOME` is the home folder.
    pub fn parse(&self) -> Result<Policy> {
        self.document().and_then(|document| self.policy(document)).map_err(|it| self.error(it))
    }

    /// Like [`parse`](Self::parse), for a caller that checks the content at every start. The file
    /// then need not be read-only inside.
    #[doc(hidden)]
    pub fn parse_verified(&self) -> Result<Policy> {
        let mut policy = Policy { origins: Origins::default(), ..self.parse()? };
        self.keep_secrets_from(&mut policy);
        Ok(policy)
    }

    /// Has this file hidden from the sandboxes of a policy, if it holds a secret's value.
    #[doc(hidden)]
    pub fn keep_secrets_from(&self, policy: &mut Policy) {
        let holds_secret = match self.document() {
            Ok(document) => holds_secret(&document, false),
            // A slip elsewhere in the file must not uncover it.
            Err(_) => decode(self.bytes.clone()).map_or(true, |text| text.contains("value")),
        };
        let path = self.path.clone();
        policy.origins.push(Origin { path, holds_secret, must_stay_unchanged: false });
    }

    /// Parses it and gives it to `check`. If either fails, gives every key's error, with its line.
    pub fn check<T>(&self, check: impl Fn(&Policy) -> Result<T>) -> Result<T, Vec<Error>> {
        const MOST_ERRORS: usize = 100;
        let document = self.document().map_err(|problem| vec![self.error(problem)])?;
        let Value::Table(entries) = document.value else {
            return self.parse().and_then(|policy| check(&policy)).map_err(|error| vec![error]);
        };
        let policy = |keys: &[WrittenKey]| self.policy(document_of(keys));
        let (mut keys, mut problems) = (Vec::new(), Vec::new());
        for key in written_keys(entries) {
            match policy(std::slice::from_ref(&key)) {
                Ok(_) => keys.push(key),
                Err(problem) if problems.len() < MOST_ERRORS => problems.push(problem),
                Err(_) => break,
            }
        }
        let attempt = |keys: &[WrittenKey]| check(&policy(keys)?);
        loop {
            let error = match attempt(&keys) {
                Ok(checked) if problems.is_empty() => return Ok(checked),
                Ok(_) => break,
                Err(error) => error,
            };
            // The key to blame is one without which this error goes, and best one that it names.
            let text = error.to_string();
            let without = |index| attempt(&[&keys[..index], &keys[index + 1..]].concat());
            let suspects = (0..keys.len())
                .filter(|&it| without(it).err().is_none_or(|it| it.to_string() != text));
            let culprit =
                suspects.min_by_key(|&it| text.find(&keys[it].name).unwrap_or(usize::MAX));
            problems
                .push(Problem::from_error(culprit.and_then(|it| keys.remove(it).node.line), error));
            if culprit.is_none() {
                break;
            }
        }
        problems.sort_by_key(Problem::line);
        Err(problems.into_iter().map(|problem| self.error(problem)).collect())
    }

    fn error(&self, problem: Problem) -> Error {
        problem.into_error(Some(&self.name))
    }

    fn document(&self) -> Result<Node, Problem> {
        document(&decode(self.bytes.clone())?, self.parser)
    }

    fn policy(&self, document: Node) -> Result<Policy, Problem> {
        let holds_secret = holds_secret(&document, false);
        let mut policy = Policy::from_document(document)?;
        let path = self.path.clone();
        policy.origins.push(Origin { path, holds_secret, must_stay_unchanged: true });
        let folder = self.path.parent().unwrap_or(&self.path);
        // An empty path stays empty, to be refused: joined, it would grant the file's whole folder.
        for path in policy.host_paths().into_iter().filter(|path| !path.as_os_str().is_empty()) {
            *path = folder.join(expand_home(path)?).components().collect();
        }
        Ok(policy)
    }
}

impl std::fmt::Debug for PolicyFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PolicyFile").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A key at the top of a file, or in its `add`. Each can have an error of its own.
#[derive(Clone)]
struct WrittenKey {
    name: String,
    node: Node,
    is_in_add: bool,
}

fn written_keys(entries: Vec<(String, Node)>) -> Vec<WrittenKey> {
    let mut keys = Vec::new();
    for (name, node) in entries {
        match node.value {
            Value::Table(added) if name == "add" => {
                for (name, node) in added {
                    keys.push(WrittenKey { name, node, is_in_add: true });
                }
            }
            _ => keys.push(WrittenKey { name, node, is_in_add: false }),
        }
    }
    keys
}

fn document_of(keys: &[WrittenKey]) -> Node {
    let mut top = Vec::new();
    let mut added = Vec::new();
    for key in keys {
        let table = if key.is_in_add { &mut added } else { &mut top };
        table.push((key.name.clone(), key.node.clone()));
    }
    top.push(("add".to_owned(), Node { line: None, value: Value::Table(added) }));
    Node { line: None, value: Value::Table(top) }
}

impl Policy {
    fn host_paths(&mut self) -> Vec<&mut PathBuf> {
        let Self { workspace, audit, docker_seccomp, rootfs, runsc, snapshot_store, .. } = self;
        let single = [workspace, audit, docker_seccomp, rootfs, runsc, snapshot_store];
        let mounts = self.mounts.iter_mut().chain(&mut self.add.mounts);
        let sources = mounts.map(|mount| &mut mount.source);
        let toolchains = self.toolchains.iter_mut().flatten().chain(&mut self.add.toolchains);
        let programs = toolchains.filter(|entry| !is_bare_name(entry));
        let of_profiles = self.profiles.values_mut().flat_map(Self::host_paths);
        single.into_iter().flatten().chain(sources).chain(programs).chain(of_profiles).collect()
    }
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

/// Whether a document gives a secret's `value`, in any profile. It need not be a valid policy.
fn holds_secret(node: &Node, is_in_a_secret: bool) -> bool {
    let Value::Table(entries) = &node.value else { return false };
    entries.iter().any(|(key, inner)| {
        let starts_a_secret = key == "secrets" || key == "audit_key";
        (is_in_a_secret && key == "value" && !inner.is_null())
            || holds_secret(inner, is_in_a_secret || starts_a_secret)
    })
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
            format!("{} needs the home folder, which is unknown", shown(path)),
            "set HOME to an absolute path, or write the path in full",
        )),
    }
}
