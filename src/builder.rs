//! Describes a sandbox.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use cagekit_core::audit::AuditSink;
use cagekit_core::policy::{
    Additions, FileContent, IntoDuration, IntoSize, Mount, Policy, ResolvedPolicy, ScopedSecret,
    Secret, Span,
};
use cagekit_core::tools::{Tool, ToolDefinition};
use cagekit_core::{Approver, Backend, Error, Progress, ProgressListener, Protection, Result};

use crate::SandboxHandle;

/// Describes a sandbox: a [`Policy`], and the parts of your own that no file can hold.
///
/// There is a method for each key of the policy that the library uses. A bad value is reported by [`start`](Self::start).
/// To begin from a file, convert it: `Builder::from(Policy::from_file("cagekit.toml")?)`.
#[derive(Clone, Default)]
#[must_use = "no sandbox exists until `start` is awaited"]
pub struct Builder {
    pub(crate) policy: Policy,
    pub(crate) backend: Option<Arc<dyn Backend>>,
    pub(crate) tools: Vec<Arc<dyn Tool>>,
    pub(crate) sink: Option<Arc<dyn AuditSink>>,
    pub(crate) approver: Option<Arc<dyn Approver>>,
    pub(crate) on_progress: Option<ProgressListener>,
    pub(crate) snapshot: Option<crate::Snapshot>,
    /// The first bad value.
    pub(crate) error: Option<Error>,
}

impl From<Policy> for Builder {
    fn from(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }
}

impl Builder {
    /// Starts a sandbox. One builder can start any number.
    ///
    /// It needs a tokio runtime with I/O and time enabled, and the sandbox ends with that runtime.
    pub async fn start(&self) -> Result<SandboxHandle> {
        Ok(crate::start::start(self).await?.hand_over(None))
    }

    /// Finds what is wrong with the policy, or gives it with every default filled in. It starts
    /// nothing, so it cannot tell whether the backend works here.
    pub fn check(&self) -> Result<ResolvedPolicy> {
        crate::start::check(self).map(|(policy, _)| policy)
    }

    /// The tools that its sandboxes will offer.
    pub fn tool_definitions(&self) -> Result<Vec<ToolDefinition>> {
        crate::start::check(self).map(|(_, toolbox)| toolbox.definitions())
    }

    /// Has the workspace start with a snapshot's files.
    pub fn snapshot(mut self, snapshot: &crate::Snapshot) -> Self {
        self.snapshot = Some(snapshot.clone());
        self
    }

    /// Starts from a named set of options, such as `python-eval`. Other settings override it.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.policy.profile = Some(name.into());
        self
    }

    /// Adds a set of options of your own, for [`profile`](Self::profile) to name.
    pub fn define_profile(mut self, name: impl Into<String>, options: Policy) -> Self {
        self.policy.profiles.insert(name.into(), options);
        self
    }

    /// Adds to the profile's lists and tables, which the other methods replace.
    ///
    /// ```
    /// let more = cagekit::Additions::default().network(["api.example.com"]);
    /// let policy = cagekit::builder().profile("coding-agent").add(more).check()?;
    /// assert_eq!(policy.network.unwrap_or_default(), ["github", "api.example.com"]);
    /// # Ok::<(), cagekit::Error>(())
    /// ```
    #[allow(clippy::should_implement_trait, reason = "each method has the name of its key")]
    pub fn add(mut self, additions: Additions) -> Self {
        self.policy.add.append(additions);
        self
    }

    /// Chooses a built-in backend, by its name or its [`BackendKind`](crate::policy::BackendKind).
    pub fn backend(mut self, name: impl ToString) -> Self {
        self.policy.backend = self.accept("backend", name.to_string().parse());
        self.backend = None;
        self
    }

    /// Uses a backend of your own.
    pub fn custom_backend(mut self, backend: impl Backend) -> Self {
        self.backend = Some(Arc::new(backend));
        self
    }

    /// Uses an image as the root file system, on Docker or gVisor.
    pub fn image(mut self, name: impl Into<String>) -> Self {
        self.policy.image = Some(name.into());
        self
    }

    /// Runs a trusted shell script in the image once, as root and with the daemon's network.
    pub fn build_script(mut self, script: impl Into<String>) -> Self {
        self.policy.build_script = Some(script.into());
        self
    }

    /// Runs the build script again, even if its result is cached.
    pub fn rebuild(mut self, rebuild: bool) -> Self {
        self.policy.rebuild = rebuild;
        self
    }

    /// Hears of pulls and builds, which can take minutes. The listener must not block.
    pub fn on_progress(mut self, listener: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.on_progress = Some(Arc::new(listener));
        self
    }

    /// Has the Landlock backend use namespaces (`namespaced`), do without (`bare`), or use them
    /// where the host allows (`auto`).
    pub fn landlock_mode(mut self, mode: impl AsRef<str>) -> Self {
        self.policy.landlock_mode = self.accept("landlock_mode", mode.as_ref().parse());
        self
    }

    /// Uses the Docker daemon at this address, such as `unix:///run/docker.sock`.
    pub fn docker_host(mut self, address: impl Into<String>) -> Self {
        self.policy.docker_host = Some(address.into());
        self
    }

    /// Has Docker use this OCI runtime.
    pub fn docker_runtime(mut self, name: impl Into<String>) -> Self {
        self.policy.docker_runtime = Some(name.into());
        self
    }

    /// Has Docker use this seccomp profile instead of its own. cagekit's filter applies too.
    pub fn docker_seccomp(mut self, profile: impl Into<PathBuf>) -> Self {
        self.policy.docker_seccomp = Some(profile.into());
        self
    }

    /// Has gVisor use a host folder as the root file system.
    pub fn rootfs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.policy.rootfs = Some(folder.into());
        self
    }

    /// Has gVisor use this `runsc`, instead of the one on `PATH`.
    pub fn runsc(mut self, program: impl Into<PathBuf>) -> Self {
        self.policy.runsc = Some(program.into());
        self
    }

    /// Names the sandbox. The default is a random name.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.policy.id = Some(id.into());
        self
    }

    /// Adds a tag of your own, which the audit log keeps.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let Policy { labels, add, .. } = &mut self.policy;
        set_entry(labels, &mut add.labels, name.into(), value.into());
        self
    }

    /// Uses a host folder as `/workspace`, instead of a private, empty one.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.policy.workspace = Some(folder.into());
        self
    }

    /// Adds a host file or folder. A path alone is read-only, at the same path inside.
    pub fn mount(mut self, mount: impl Into<Mount>) -> Self {
        self.policy.mounts.push(mount.into());
        self
    }

    /// Makes these programs usable, read-only: names on your `PATH`, or paths.
    pub fn toolchains(mut self, programs: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        self.policy.toolchains.get_or_insert_default().extend(programs.into_iter().map(Into::into));
        self
    }

    /// Covers what matches these globs, such as `.env`, in the workspace and the mounted folders.
    pub fn hide(mut self, globs: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.hide.get_or_insert_default().extend(globs.into_iter().map(Into::into));
        self
    }

    /// Makes what matches these globs, such as `.envrc`, read-only in the writable host folders.
    /// They replace a profile's, and an empty list protects nothing.
    pub fn protect(mut self, globs: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.protect.get_or_insert_default().extend(globs.into_iter().map(Into::into));
        self
    }

    /// Lets the sandbox change a host repository's hooks and config, which the host's git runs.
    pub fn writable_git_config(mut self, writable: bool) -> Self {
        self.policy.writable_git_config = Some(writable);
        self
    }

    /// Adds a file to start with.
    pub fn file(mut self, path: impl Into<String>, content: impl Into<FileContent>) -> Self {
        let Policy { files, add, .. } = &mut self.policy;
        set_entry(files, &mut add.files, path.into(), content.into());
        self
    }

    /// Sets a variable for every command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let Policy { env, add, .. } = &mut self.policy;
        set_entry(env, &mut add.env, name.into(), value.into());
        self
    }

    /// Copies the host's variables that match these globs, such as `LC_*`.
    pub fn env_passthrough(mut self, globs: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.env_passthrough.extend(globs.into_iter().map(Into::into));
        self
    }

    /// Allows these presets and rules, such as `github` and `*.example.com:8443`, or `public`.
    pub fn network(mut self, rules: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.network.get_or_insert_default().extend(rules.into_iter().map(Into::into));
        self
    }

    /// Refuses these hosts, whatever [`network`](Self::network) allows.
    pub fn deny_network(mut self, rules: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.deny_network.extend(rules.into_iter().map(Into::into));
        self
    }

    /// Uses this address for a name instead of DNS. It may be private, and allows nothing by itself.
    pub fn pinned_host(mut self, name: impl Into<String>, address: impl ToString) -> Self {
        let Policy { pinned_hosts, add, .. } = &mut self.policy;
        set_entry(pinned_hosts, &mut add.pinned_hosts, name.into(), address.to_string());
        self
    }

    /// Sets a variable to a placeholder, which becomes the secret in requests to these hosts.
    pub fn secret(
        mut self,
        name: impl Into<String>,
        secret: Secret,
        send_to: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let Policy { secrets, add, .. } = &mut self.policy;
        set_entry(secrets, &mut add.secrets, name.into(), ScopedSecret::new(secret, send_to));
        self
    }

    /// Limits memory, such as to `"512MiB"`. The default is 2 GiB.
    pub fn memory(mut self, size: impl IntoSize) -> Self {
        self.policy.memory = self.accept("memory", size.into_size());
        self
    }

    /// Limits processor time, such as to `2` or `0.5` cores. The default is no limit.
    pub fn cpus(mut self, cpus: impl Into<f64>) -> Self {
        self.policy.cpus = Some(cpus.into());
        self
    }

    /// Limits processes and threads. The default is 512.
    pub fn processes(mut self, count: u32) -> Self {
        self.policy.processes = Some(count);
        self
    }

    /// Limits private files, which live in memory. The default is half of `memory`.
    pub fn disk(mut self, size: impl IntoSize) -> Self {
        self.policy.disk = self.accept("disk", size.into_size());
        self
    }

    /// Sets how long a command may run, unless its call says otherwise. The default is 120 s.
    pub fn call_timeout(mut self, timeout: impl IntoDuration) -> Self {
        self.policy.call_timeout =
            self.accept("call_timeout", timeout.into_duration().map(Span::from));
        self
    }

    /// Sets how much of each stream a call keeps, unless it says otherwise. The default is 10 MiB.
    pub fn max_output(mut self, size: impl IntoSize) -> Self {
        self.policy.max_output = self.accept("max_output", size.into_size());
        self
    }

    /// Has the sandbox close itself this long after it starts, or is taken from a pool.
    pub fn lifetime(mut self, time: impl IntoDuration) -> Self {
        self.policy.lifetime = self.accept("lifetime", time.into_duration().map(Span::from));
        self
    }

    /// Has the sandbox close itself when no call has been under way for this long.
    pub fn idle_timeout(mut self, time: impl IntoDuration) -> Self {
        self.policy.idle_timeout =
            self.accept("idle_timeout", time.into_duration().map(Span::from));
        self
    }

    /// Keeps snapshots in this folder.
    pub fn snapshot_store(mut self, folder: impl Into<PathBuf>) -> Self {
        self.policy.snapshot_store = Some(folder.into());
        self
    }

    /// Lets a model call only these tools, your own included. The handle's methods still work.
    pub fn tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.tools = Some(names.into_iter().map(Into::into).collect());
        self.policy.add.tools.clear();
        self
    }

    /// Adds a tool of your own.
    pub fn custom_tool(mut self, tool: impl Tool) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }

    /// Refuses commands that match these patterns, such as `git push`, besides the built-in ones.
    pub fn deny_commands(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.deny_commands.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Takes these system calls off the allowlist for commands.
    pub fn deny_syscalls(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.deny_syscalls.extend(names.into_iter().map(Into::into));
        self
    }

    /// Refuses to start unless these protections are enforced.
    pub fn require(mut self, protections: impl IntoIterator<Item = Protection>) -> Self {
        self.policy.require.extend(protections);
        self
    }

    /// Writes the audit log to a `.db` (SQLite) or `.jsonl` file, instead of keeping it in memory.
    pub fn audit(mut self, path: impl Into<PathBuf>) -> Self {
        self.policy.audit = Some(path.into());
        self
    }

    /// Authenticates the audit log with a key.
    pub fn audit_key(mut self, key: Secret) -> Self {
        self.policy.audit_key = Some(key);
        self
    }

    /// Sends the audit log to a sink of your own.
    pub fn audit_sink(mut self, sink: impl AuditSink) -> Self {
        self.sink = Some(Arc::new(sink));
        self
    }

    /// Has each call that the policy allows approved before it runs.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.approver = Some(Arc::new(approver));
        self
    }

    fn accept<T>(&mut self, key: &str, parsed: Result<T>) -> Option<T> {
        let with_key = |error| match error {
            Error::Config { cause, cure, .. } => Error::config(format!("`{key}`: {cause}"), cure),
            other => other,
        };
        parsed.map_err(|error| self.error.get_or_insert(with_key(error))).ok()
    }
}

/// Sets an entry of a table. An earlier addition of that name would override it, and so is dropped.
fn set_entry<T>(
    table: &mut BTreeMap<String, T>,
    additions: &mut BTreeMap<String, T>,
    name: String,
    value: T,
) {
    additions.remove(&name);
    table.insert(name, value);
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("policy", &self.policy).finish_non_exhaustive()
    }
}
