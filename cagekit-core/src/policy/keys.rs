//! The keys of a policy. A field here is read, written, suggested and put in the schema.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use super::origin::Origins;
use super::parse::document::{Node, Problem, Value};
use super::parse::from_node::{self, FromNode};
use super::{
    Additions, BackendKind, FileContent, LandlockMode, Mount, ScopedSecret, Secret, Size, Span,
    schema,
};
use crate::{Error, Protection, Result};

const FORMAT_VERSION: u32 = 1;

macro_rules! keys {
    ($($(#[$attribute:meta])* $key:ident: $type:ty,)*) => {
        /// What a sandbox may use and do. Every key is optional.
        #[derive(Clone, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
        #[schemars(default, deny_unknown_fields, transform = schema::allow_one_for_a_list)]
        #[non_exhaustive]
        pub struct Policy {
            $($(#[$attribute])* #[serde(skip_serializing_if = "is_unset")] pub $key: $type,)*
            /// Lets `workspace` be the host's `/`, which is otherwise taken for a slip. No file can set it.
            #[serde(skip)]
            pub allow_root_workspace: bool,
            /// The names in `env` whose values a stranger chose. To refuse one for holding a secret
            /// would confirm a guess.
            #[doc(hidden)]
            #[serde(skip)]
            pub guessed_env: BTreeSet<String>,
            /// Says that a `GuardWatch` will search the grants again, so the start keeps what it lists.
            #[doc(hidden)]
            #[serde(skip)]
            pub has_guard_watch: bool,
            /// The files that it was read from.
            #[serde(skip)]
            pub(super) origins: Origins,
        }

        impl Policy {
            /// The name of every key.
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];

            fn set(&mut self, key: &str, node: Node) -> Result<(), Problem> {
                match key {
                    $(stringify!($key) => from_node::assign(&mut self.$key, node, key),)*
                    _ => Err(from_node::unknown_key(key, &node, "the policy", Self::KEYS)),
                }
            }

            /// Gives each key that is unset the value that it has in `base`.
            pub(super) fn fill_from(&mut self, base: &Self) {
                $(if is_unset(&self.$key) {
                    self.$key.clone_from(&base.$key);
                })*
            }
        }

        impl fmt::Debug for Policy {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut fields = f.debug_struct("Policy");
                $(match stringify!($key) {
                    _ if is_unset(&self.$key) => &mut fields,
                    // Values in the environment are often credentials.
                    "env" => fields.field("env", &self.env.keys()),
                    "build_script" => fields.field("build_script", &format_args!("..")),
                    name => fields.field(name, &self.$key),
                };)*
                fields.finish()
            }
        }
    };
}

keys! {
    /// The version of the policy format: 1.
    #[schemars(range(min = 1, max = FORMAT_VERSION))]
    version: Option<u32>,
    /// A named set of options, which other keys override: one of `profiles`, `python-eval`,
    /// `node-eval`, `web-scraper`, `coding-agent`, `claude-code` or `codex`.
    profile: Option<String>,
    /// Your own sets of options, by name.
    profiles: BTreeMap<String, Policy>,
    /// Lists and tables that add to the profile's, where a plain key would replace them.
    add: Additions,
    /// The program that `cagekit run` starts when it is given none. The library does not use it.
    command: Option<String>,
    /// That program's arguments.
    args: Vec<String>,
    /// What isolates the sandbox. The default is `auto`.
    backend: Option<BackendKind>,
    /// The image to use as the root file system. Docker's default is `python:3.12-slim`.
    image: Option<String>,
    /// A trusted shell script that is run once in `image`, as root and with the daemon's network.
    build_script: Option<String>,
    /// Runs `build_script` again, even if its result is cached.
    rebuild: bool,
    /// Landlock: whether to use namespaces. The default is `auto`: where the host allows them.
    landlock_mode: Option<LandlockMode>,
    /// Docker: the daemon's address. The default is the one that the `docker` command would use.
    docker_host: Option<String>,
    /// Docker: the name of an OCI runtime that the daemon knows.
    docker_runtime: Option<String>,
    /// Docker: a seccomp profile to use instead of the daemon's, besides cagekit's own filter.
    docker_seccomp: Option<PathBuf>,
    /// gVisor: a host folder to use as the root file system, instead of the host's system.
    rootfs: Option<PathBuf>,
    /// gVisor: the `runsc` program. The default is the one on `PATH`.
    runsc: Option<PathBuf>,
    /// Your own name for the sandbox. The default is a random one.
    #[schemars(pattern("^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
    id: Option<String>,
    /// Your own tags for the sandbox.
    #[schemars(transform = schema::allow_scalar_values)]
    labels: BTreeMap<String, String>,
    /// A host folder to use as `/workspace`. The default is a private, empty one.
    workspace: Option<PathBuf>,
    /// Host folders and files to show in the sandbox.
    mounts: Vec<Mount>,
    /// Programs to make usable, read-only: names on your `PATH`, or paths.
    toolchains: Option<Vec<PathBuf>>,
    /// Globs, as in `.gitignore`, of files to cover in the workspace and the mounted folders.
    hide: Option<Vec<String>>,
    /// Globs, as in `.gitignore`, of files in writable host folders that are read-only inside.
    protect: Option<Vec<String>>,
    /// Lets the sandbox change a host repository's hooks and config, which the host's git runs.
    writable_git_config: Option<bool>,
    /// Files to start with, by their path in the sandbox.
    files: BTreeMap<String, FileContent>,
    /// Environment variables.
    #[schemars(transform = schema::allow_scalar_values)]
    env: BTreeMap<String, String>,
    /// Host variables to copy, by name, with `*` and `?` wildcards.
    env_passthrough: Vec<String>,
    /// What may be reached: presets such as `github`, rules such as `*.example.com:8443`, or
    /// `public`. The default is nothing.
    network: Option<Vec<String>>,
    /// What may not be reached, whatever `network` says. No port means every port.
    deny_network: Vec<String>,
    /// Addresses to use instead of DNS, by host name. They may be private.
    pinned_hosts: BTreeMap<String, String>,
    /// Variables whose real values only some hosts get. The sandbox sees a placeholder.
    secrets: BTreeMap<String, ScopedSecret>,
    /// Memory for the whole sandbox. The default is 2GiB.
    memory: Option<Size>,
    /// How many processors' worth of time the sandbox gets. The default is all.
    cpus: Option<f64>,
    /// How many processes may exist at once. The default is 512.
    processes: Option<u32>,
    /// Room for private files, which live in memory. The default is half of `memory`.
    disk: Option<Size>,
    /// How long a call may take. The default is 120s.
    call_timeout: Option<Span>,
    /// How much of each output stream a call keeps. The default is 10MiB.
    max_output: Option<Size>,
    /// How long after its start the sandbox closes itself. The default is never.
    lifetime: Option<Span>,
    /// How long after its last call the sandbox closes itself. The default is never.
    idle_timeout: Option<Span>,
    /// The folder that keeps snapshots. The default is `cagekit/snapshots` in your data folder.
    snapshot_store: Option<PathBuf>,
    /// The tools that may be called. The default is all; an empty list allows none.
    tools: Option<Vec<String>>,
    /// Commands to refuse besides the built-in ones, such as `git push`.
    deny_commands: Vec<String>,
    /// System calls to take off the seccomp allowlist.
    deny_syscalls: Vec<String>,
    /// Protections that must be `enforced`, or the sandbox does not start.
    require: Vec<Protection>,
    /// The audit log: a `.db`, `.sqlite`, `.sqlite3` or `.jsonl` file.
    audit: Option<PathBuf>,
    /// The key that authenticates the audit log.
    audit_key: Option<Secret>,
}

pub(super) fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn check_version(version: Option<u32>) -> Result<()> {
    match version {
        None | Some(FORMAT_VERSION) => Ok(()),
        Some(0) => Err(Error::config("there is no policy `version` 0", "write 1, or leave it out")),
        Some(later) => Err(Error::config(
            format!("the policy's `version` is {later}, and this cagekit reads {FORMAT_VERSION}"),
            "upgrade cagekit",
        )),
    }
}

impl Policy {
    pub(super) fn from_document(document: Node) -> Result<Self, Problem> {
        let mut entries = match document.value {
            Value::Null => Vec::new(),
            Value::Table(entries) => entries,
            _ => {
                let cause = format!("the policy is {}", document.value.kind());
                return Err(Problem::new(document.line, cause, "write a table of keys and values"));
            }
        };
        // The version goes first, because it explains the unknown keys of a later format.
        entries.sort_by_key(|(key, _)| key != "version");
        let mut policy = Self::default();
        for (key, node) in entries {
            let line = node.line;
            policy.set(&key, node)?;
            check_version(policy.version).map_err(|error| Problem::from_error(line, error))?;
        }
        Ok(policy)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_document(Node::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Lets the types of the keys be deserialized by themselves, by the same rules.
macro_rules! deserialize_alone {
    ($($type:ty => $key:literal),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::from_node(Node::deserialize(deserializer)?, $key)
                    .map_err(serde::de::Error::custom)
            }
        }
    )*};
}

deserialize_alone!(
    BackendKind => "backend", LandlockMode => "landlock_mode", FileContent => "file", Mount => "mount",
    Secret => "secret", Size => "size", Span => "duration"
);
