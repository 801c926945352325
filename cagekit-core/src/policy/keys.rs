//! [`Policy`] and its keys.
//!
//! The `keys!` macro generates everything that must know each key: the struct, the list of names,
//! parsing, inheritance from a profile, `Debug` and the JSON Schema.
//!
//! A key's doc comment becomes its description in the schema, and from there its documentation in
//! Python and TypeScript. Write it for a user of any of those languages.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use super::origin::Origins;
use super::parse::document::{Node, ParseError, Value};
use super::parse::from_node::{self, FromNode};
use super::{
    Additions, BackendKind, FileContent, LandlockMode, Mount, SandboxUser, ScopedSecret, Secret,
    Size, Span, Storage, schema,
};
use crate::{Error, Protection, Result};

const FORMAT_VERSION: u32 = 1;

macro_rules! keys {
    ($($(#[$attribute:meta])* $key:ident: $type:ty,)*) => {
        /// What a sandbox may use and do. Every key is optional.
        ///
        /// Read a policy from text or from a file, or start from the default one and set its
        /// fields. Call [`resolve`](Self::resolve) to check it.
        ///
        /// ```
        /// use cagekit_core::policy::Policy;
        ///
        /// let mut policy = Policy::from_toml("memory = '512MiB'")?;
        /// policy.network = Some(vec!["github".to_owned()]);
        ///
        /// let resolved = policy.resolve()?;
        /// assert_eq!(resolved.memory.bytes(), 512 << 20);
        /// # Ok::<(), cagekit_core::Error>(())
        /// ```
        #[derive(Clone, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
        #[schemars(default, deny_unknown_fields, transform = schema::allow_one_for_a_list)]
        #[schemars(transform = schema::keep_first_paragraph)]
        #[non_exhaustive]
        pub struct Policy {
            $($(#[$attribute])* #[serde(skip_serializing_if = "is_unset")] pub $key: $type,)*
            /// Lets `workspace` be the host's `/`, which is otherwise refused as a likely mistake.
            /// A policy file cannot set this.
            #[serde(skip)]
            pub allow_root_workspace: bool,
            /// The names in `env` whose values an untrusted requester chose. Their values are not
            /// compared with the secrets, because a refusal would confirm a guess at a secret.
            #[doc(hidden)]
            #[serde(skip)]
            pub untrusted_env: BTreeSet<String>,
            /// Whether a `GuardWatch` will search the grants again later. If so, the first search
            /// caches its folder listings.
            #[doc(hidden)]
            #[serde(skip)]
            pub has_guard_watch: bool,
            /// The program that `cagekit run` is about to start. It is brought like an entry of
            /// `toolchains`, except that the sandbox starts without it if that fails.
            #[doc(hidden)]
            #[serde(skip)]
            pub program: Option<PathBuf>,
            /// Another name for the ordinary user, whose home folder is then the workspace.
            #[doc(hidden)]
            #[serde(skip)]
            pub workspace_user: Option<&'static str>,
            /// Whether the caller watches the size of the host's `workspace`. Commands then cannot
            /// take space without writing it, which no watch is fast enough for.
            #[doc(hidden)]
            #[serde(skip)]
            pub has_size_watch: bool,
            /// The files that the policy was read from.
            #[serde(skip)]
            pub(super) origins: Origins,
        }

        impl Policy {
            /// The name of every key.
            pub const KEYS: &[&str] = &[$(stringify!($key)),*];

            /// Reads `node` into the field called `key`.
            fn set(&mut self, key: &str, node: Node) -> Result<(), ParseError> {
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
                $(if !is_unset(&self.$key) {
                    match stringify!($key) {
                        // These two often hold credentials, so their values are not shown.
                        "env" => fields.field("env", &self.env.keys()),
                        "build_script" => fields.field("build_script", &format_args!("..")),
                        name => fields.field(name, &self.$key),
                    };
                })*
                fields.finish()
            }
        }
    };
}

keys! {
    /// The version of the policy format. The only version is 1.
    #[schemars(range(min = 1, max = FORMAT_VERSION))]
    version: Option<u32>,
    /// The named set of options to start from, which other keys override: a name in `profiles`, or
    /// `python-eval`, `node-eval`, `web-scraper`, `coding-agent`, `claude-code`, `codex`,
    /// `gemini-cli` or `opencode`.
    profile: Option<String>,
    /// Your own named sets of options, which `profile` can choose from.
    profiles: BTreeMap<String, Policy>,
    /// Entries to add to the profile's lists and tables. Setting such a key outside `add` replaces
    /// the profile's value instead.
    add: Additions,
    /// The program that `cagekit run` starts when it is given none. The library never starts it.
    command: Option<String>,
    /// The arguments for `command`.
    args: Vec<String>,
    /// The technology that isolates the sandbox. The default is `auto`.
    backend: Option<BackendKind>,
    /// The container image to use as the root file system: a name as for `docker run`, `oci:PATH`
    /// or `docker-archive:PATH`. On Docker and Kubernetes the default is `python:3.12-slim`.
    image: Option<String>,
    /// A trusted Dockerfile for Docker to build, to use instead of `image`. Its folder is the build's
    /// context.
    dockerfile: Option<PathBuf>,
    /// The most disk space that an image may take when cagekit unpacks it. The default is 32 GiB.
    max_image_size: Option<Size>,
    /// A shell script that prepares `image`. It runs once, as root and with an open
    /// network, so it must be trusted.
    build_script: Option<String>,
    /// Whether to build `dockerfile` and run `build_script` even if the result is cached. A tag that cagekit pulled
    /// is looked up again too.
    rebuild: bool,
    /// Whether the Landlock backend uses namespaces. The default is `auto`, which uses them where
    /// the host allows it.
    landlock_mode: Option<LandlockMode>,
    /// The address of the Docker daemon. The default is the one that the `docker` command would
    /// use.
    docker_host: Option<String>,
    /// The OCI runtime for the Docker backend, by a name that the daemon knows.
    docker_runtime: Option<String>,
    /// The path of a seccomp profile for the Docker backend to use instead of the daemon's.
    /// cagekit's own filter applies as well.
    docker_seccomp: Option<PathBuf>,
    /// The kubeconfig's context for the Kubernetes backend. The default is the current one.
    kubernetes_context: Option<String>,
    /// The namespace of the Kubernetes backend's pods. The default is the one that `kubectl` would
    /// use.
    kubernetes_namespace: Option<String>,
    /// The RuntimeClass of the Kubernetes backend's pods, such as the cluster's one for gVisor or
    /// Kata.
    kubernetes_runtime_class: Option<String>,
    /// A patch to the Kubernetes backend's pod, with `metadata` and `spec` as in a manifest. It can
    /// set labels, annotations, where the pod runs, what it requests, and its pull secrets.
    kubernetes_pod: BTreeMap<String, serde_json::Value>,
    /// A host folder for the Landlock or gVisor backend to use as the root file system, instead of
    /// the host's system folders.
    rootfs: Option<PathBuf>,
    /// The user that commands run as. The default is `agent`. With `root` the system is writable, so
    /// it needs an image or `rootfs`.
    user: Option<SandboxUser>,
    /// The path of gVisor's `runsc` program. The default is the one on `PATH`.
    runsc: Option<PathBuf>,
    /// Your own name for the sandbox. The default is a random name.
    #[schemars(pattern("^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"))]
    id: Option<String>,
    /// Your own tags for the sandbox, as names and values.
    #[schemars(transform = schema::allow_scalar_values)]
    labels: BTreeMap<String, String>,
    /// A host folder that the sandbox can read and write as `/workspace`. The default is a private,
    /// empty folder.
    workspace: Option<PathBuf>,
    /// Where the workspace lies in the sandbox: a path, or `host` for its own path on the host. The
    /// default is `/workspace`, which leads to the workspace in any case.
    workdir: Option<String>,
    /// The home folder: `fresh` for a private, empty one, `project` for one that cagekit keeps for
    /// this workspace, or a host folder to keep it in. The default is `fresh`.
    home: Option<PathBuf>,
    /// Host folders and files to show in the sandbox. They are read-only unless you say otherwise.
    mounts: Vec<Mount>,
    /// Host programs to make usable in the sandbox, as names on your `PATH` or as paths. The files
    /// that they need are mounted read-only. The entry `auto` stands for the usual development
    /// tools on your `PATH`.
    toolchains: Option<Vec<PathBuf>>,
    /// Files in the workspace and the mounted folders that the sandbox must not read, as globs in
    /// the style of `.gitignore`.
    hide: Option<Vec<String>>,
    /// Files in writable host folders that the sandbox must not change, as globs in the style of
    /// `.gitignore`.
    protect: Option<Vec<String>>,
    /// Whether the sandbox may change the hooks and config of a git repository on the host. The
    /// default is false, because the host's git runs what they say.
    writable_git_config: Option<bool>,
    /// Whether git in the sandbox gets your name, address and harmless preferences. It never gets
    /// your credentials. The default is true with a `workspace`.
    git_identity: Option<bool>,
    /// Files to create when the sandbox starts, as paths in the sandbox and their contents.
    files: BTreeMap<String, FileContent>,
    /// Environment variables to set in the sandbox.
    #[schemars(transform = schema::allow_scalar_values)]
    env: BTreeMap<String, String>,
    /// The names of host environment variables to copy into the sandbox. A name may have `*` and
    /// `?` wildcards.
    env_passthrough: Vec<String>,
    /// The hosts that the sandbox may connect to: presets such as `github`, rules such as
    /// `*.example.com:8443`, or `public`. The default is no network.
    network: Option<Vec<String>>,
    /// The hosts that the sandbox may not connect to, even if `network` allows them. A rule without
    /// a port applies to every port.
    deny_network: Vec<String>,
    /// IP addresses to use instead of DNS, by host name. An address may be a private one.
    pinned_hosts: BTreeMap<String, String>,
    /// Secret environment variables, by name. The sandbox sees a placeholder, and only the hosts in
    /// `send_to` receive the real value.
    secrets: BTreeMap<String, ScopedSecret>,
    /// The memory limit for the whole sandbox. The default is 2GiB.
    memory: Option<Size>,
    /// The limit on processor time, as a number of processors, such as 1.5. The default is no
    /// limit.
    cpus: Option<f64>,
    /// The maximum number of processes that may exist at once. The default is 512.
    processes: Option<u32>,
    /// The size limit for the sandbox's private files. The default is half of `memory`, or 10GiB if
    /// they are kept on disk.
    disk: Option<Size>,
    /// Where the sandbox's private files are kept. The default is `memory`, or `disk` if `disk`
    /// exceeds `memory` or the user is root.
    storage: Option<Storage>,
    /// The time limit for each call. The default is 120s.
    call_timeout: Option<Span>,
    /// The maximum amount that a call keeps of each output stream. The default is 10MiB.
    max_output: Option<Size>,
    /// The sandbox closes itself this long after it starts. The default is never.
    lifetime: Option<Span>,
    /// The sandbox closes itself this long after its last call. The default is never.
    idle_timeout: Option<Span>,
    /// The host folder that stores snapshots. The default is `cagekit/snapshots` in your data
    /// folder.
    snapshot_store: Option<PathBuf>,
    /// Whether a workspace that starts from a snapshot shares the snapshot's files until it changes
    /// them. The default is false.
    copy_on_write: Option<bool>,
    /// The names of the tools that may be called. `browser` stands for all the browser's tools, and
    /// `default` for all the others, which is the default. An empty list allows none.
    tools: Option<Vec<String>>,
    /// Patterns of commands to refuse, such as `git push`, in addition to those that are always
    /// refused.
    deny_commands: Vec<String>,
    /// The names of system calls to remove from the seccomp allowlist.
    deny_syscalls: Vec<String>,
    /// Whether cagekit answers the `sysinfo` call with the sandbox's memory. The default is true.
    /// Set it to false for a program that needs a seccomp listener of its own.
    own_sysinfo: Option<bool>,
    /// The protections that must be `enforced`. If one is not, the sandbox does not start.
    require: Vec<Protection>,
    /// The path of the audit log, which must end in `.db`, `.sqlite`, `.sqlite3` or `.jsonl`. By
    /// default the log is kept in memory.
    audit: Option<PathBuf>,
    /// The secret key that authenticates the records in the audit log.
    audit_key: Option<Secret>,
}

/// Whether a key has its type's default value, which stands for "not written".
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
    /// Converts a parsed document into a policy.
    pub(super) fn from_document(document: Node) -> Result<Self, ParseError> {
        let mut entries = match document.value {
            Value::Null => Vec::new(),
            Value::Table(entries) => entries,
            _ => {
                let cause = format!("the policy is {}", document.value.kind());
                return Err(ParseError::new(
                    document.line,
                    cause,
                    "write a table of keys and values",
                ));
            }
        };

        // Read `version` first: for a policy in a later format, "upgrade cagekit" is a better error
        // than "unknown key".
        entries.sort_by_key(|(key, _)| key != "version");
        let mut policy = Self::default();
        for (key, node) in entries {
            let line = node.line;
            policy.set(&key, node)?;
            check_version(policy.version).map_err(|error| ParseError::from_error(line, error))?;
        }
        Ok(policy)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_document(Node::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Implements `Deserialize` for value types, by the same rules that apply inside a policy. The text
/// after `=>` names the value in error messages.
macro_rules! impl_deserialize {
    ($($type:ty => $key:literal),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::from_node(Node::deserialize(deserializer)?, $key)
                    .map_err(serde::de::Error::custom)
            }
        }
    )*};
}

impl_deserialize!(
    BackendKind => "backend", LandlockMode => "landlock_mode", FileContent => "file", Mount => "mount",
    Secret => "secret", Size => "size", Span => "duration", SandboxUser => "user", Storage => "storage"
);
