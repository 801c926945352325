//! The [`Builder`], which describes a sandbox and starts it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use cagekit_core::audit::AuditSink;
use cagekit_core::host::reclassify_shortage;
use cagekit_core::policy::{
    Additions, FileContent, IntoDuration, IntoSize, Mount, Policy, ResolvedPolicy, ScopedSecret,
    Secret, Span,
};
use cagekit_core::tools::{Tool, ToolDefinition, ToolSelection};
use cagekit_core::{Approver, Backend, Error, Progress, Protection, Result};
use cagekit_snapshot::Snapshot;

use crate::handle::{LocalHandle, SandboxHandle};
use crate::start::{self, CheckedPolicy, CustomParts, Narrowing};

/// Describes a sandbox: a [`Policy`], and any backend, tools, approver or audit sink of your own.
///
/// There is a method for each policy key that the library uses. These methods never fail:
/// [`start`](Self::start) and [`check`](Self::check) report the first bad value.
///
/// ```no_run
/// # async fn example() -> cagekit::Result<()> {
/// let builder = cagekit::builder()
///     .memory("512MiB")
///     .call_timeout("30s")
///     .network(["api.example.com"])
///     .file("main.py", "print(6 * 7)");
/// let sandbox = builder.start().await?;
/// # Ok(()) }
/// ```
///
/// To begin from a policy file, convert it. Later methods override the file.
///
/// ```no_run
/// use cagekit::{Builder, Policy};
///
/// let builder = Builder::from(Policy::from_file("cagekit.toml")?).label("task", "build");
/// # Ok::<(), cagekit::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use = "no sandbox exists until `start` is awaited"]
pub struct Builder {
    pub(crate) policy: Policy,
    parts: CustomParts,
    snapshot: Option<Snapshot>,
    /// The error of the first value that a method could not parse.
    error: Option<Error>,
}

impl From<Policy> for Builder {
    fn from(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }
}

impl Builder {
    /// Starts a sandbox. One builder can start any number of them.
    ///
    /// This needs a tokio runtime with I/O and time enabled. The sandbox ends with that runtime.
    pub async fn start(&self) -> Result<SandboxHandle> {
        let sandbox = self.start_without_timers().await?;
        Ok(sandbox.hand_over(None))
    }

    /// Starts a sandbox whose lifetime and idle timers wait for `hand_over`, as in a pool.
    pub(crate) async fn start_without_timers(&self) -> Result<SandboxHandle> {
        self.check_values()?;
        let started = start::start(&self.policy, &self.parts, self.snapshot.as_ref()).await;
        let running = started.map_err(reclassify_shortage)?;
        Ok(SandboxHandle::new(LocalHandle::new(running)))
    }

    /// Returns the policy with every default filled in, or says what is wrong with it.
    ///
    /// Nothing is started, so this cannot tell whether the backend works on this machine.
    ///
    /// ```
    /// let policy = cagekit::builder().memory("1GiB").check()?;
    /// assert_eq!(policy.disk.to_string(), "512MiB");
    ///
    /// assert!(cagekit::builder().memory("a lot").check().is_err());
    /// # Ok::<(), cagekit::Error>(())
    /// ```
    pub fn check(&self) -> Result<ResolvedPolicy> {
        Ok(self.checked_policy()?.policy)
    }

    /// Returns the tools that this builder's sandboxes will offer, without starting one.
    pub fn tool_definitions(&self) -> Result<Vec<ToolDefinition>> {
        Ok(self.checked_policy()?.toolbox.definitions())
    }

    /// Applies a request from somebody who is not trusted. The request can only lower what this
    /// builder allows, and asking for more is an [`Error::PolicyDenied`].
    ///
    /// ```
    /// let builder = cagekit::builder().memory("1GiB");
    ///
    /// let less = serde_json::from_str(r#"{"memory": "256MiB"}"#)?;
    /// assert_eq!(builder.clone().narrow(less)?.check()?.memory.to_string(), "256MiB");
    ///
    /// let more = serde_json::from_str(r#"{"memory": "8GiB"}"#)?;
    /// assert!(builder.narrow(more).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn narrow(mut self, request: Narrowing) -> Result<Self> {
        request.check_size()?;
        let granted = self.check()?;
        let custom = self.parts.tools.iter().map(|tool| tool.name().to_owned()).collect();
        let granted_tools = ToolSelection { named: granted.tools.clone(), custom };
        request.check_tools(&granted_tools)?;
        request.apply(&mut self.policy, &granted)?;
        Ok(self)
    }

    /// Starts the workspace with a snapshot's files.
    pub fn snapshot(mut self, snapshot: &Snapshot) -> Self {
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

    /// Adds to the profile's lists and tables. The other methods replace the profile's value.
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
        self.policy.backend = self.defer_error("backend", name.to_string().parse());
        self.parts.backend = None;
        self
    }

    /// Uses a backend of your own.
    pub fn custom_backend(mut self, backend: impl Backend) -> Self {
        self.parts.backend = Some(Arc::new(backend));
        self
    }

    /// Uses an image as the root file system: a name as for `docker run`, `oci:PATH` or
    /// `docker-archive:PATH`.
    pub fn image(mut self, name: impl Into<String>) -> Self {
        self.policy.image = Some(name.into());
        self
    }

    /// Has Docker build a trusted Dockerfile, and uses the result as the image. The file's folder is
    /// the build's context.
    pub fn dockerfile(mut self, path: impl Into<PathBuf>) -> Self {
        self.policy.dockerfile = Some(path.into());
        self
    }

    /// Limits the disk space that an image may take when cagekit unpacks it. The default is 32 GiB.
    pub fn max_image_size(mut self, size: impl IntoSize) -> Self {
        self.policy.max_image_size = self.defer_error("max_image_size", size.into_size());
        self
    }

    /// Runs a trusted shell script in the image once, as root and with an open network.
    pub fn build_script(mut self, script: impl Into<String>) -> Self {
        self.policy.build_script = Some(script.into());
        self
    }

    /// Runs the build script again, even if its result is cached, and looks a pulled tag up again.
    pub fn rebuild(mut self, rebuild: bool) -> Self {
        self.policy.rebuild = rebuild;
        self
    }

    /// Calls `listener` with the progress of pulls, builds and pods, which can take minutes. The
    /// listener must not block.
    pub fn on_progress(mut self, listener: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.parts.on_progress = Some(Arc::new(listener));
        self
    }

    /// Sets whether the Landlock backend uses namespaces: always (`namespaced`), never (`bare`), or
    /// where the host allows them (`auto`, the default).
    pub fn landlock_mode(mut self, mode: impl AsRef<str>) -> Self {
        self.policy.landlock_mode = self.defer_error("landlock_mode", mode.as_ref().parse());
        self
    }

    /// Uses the Docker daemon at this address, such as `unix:///run/docker.sock`.
    pub fn docker_host(mut self, address: impl Into<String>) -> Self {
        self.policy.docker_host = Some(address.into());
        self
    }

    /// Makes Docker use this OCI runtime.
    pub fn docker_runtime(mut self, name: impl Into<String>) -> Self {
        self.policy.docker_runtime = Some(name.into());
        self
    }

    /// Makes Docker use this seccomp profile instead of its default. cagekit's filter applies too.
    pub fn docker_seccomp(mut self, profile: impl Into<PathBuf>) -> Self {
        self.policy.docker_seccomp = Some(profile.into());
        self
    }

    /// Uses this context of the kubeconfig, instead of the current one.
    pub fn kubernetes_context(mut self, name: impl Into<String>) -> Self {
        self.policy.kubernetes_context = Some(name.into());
        self
    }

    /// Makes the pod in this namespace, instead of the context's.
    pub fn kubernetes_namespace(mut self, name: impl Into<String>) -> Self {
        self.policy.kubernetes_namespace = Some(name.into());
        self
    }

    /// Runs the pod in this RuntimeClass, such as the cluster's one for gVisor or Kata.
    pub fn kubernetes_runtime_class(mut self, name: impl Into<String>) -> Self {
        self.policy.kubernetes_runtime_class = Some(name.into());
        self
    }

    /// Patches the pod, with `metadata` and `spec` as in a manifest.
    ///
    /// ```
    /// let patch = cagekit::json!({ "spec": { "nodeSelector": { "pool": "sandboxes" } } });
    /// let builder = cagekit::builder().backend("kubernetes").kubernetes_pod(patch);
    /// ```
    pub fn kubernetes_pod(mut self, patch: serde_json::Value) -> Self {
        let parsed = Policy::from_value(serde_json::json!({ "kubernetes_pod": patch }));
        if let Some(policy) = self.defer_error("kubernetes_pod", parsed) {
            self.policy.kubernetes_pod = policy.kubernetes_pod;
        }
        self
    }

    /// Sets the user that commands run as: `agent` (the default), or `root`, who gets a writable
    /// system. Root needs an [`image`](Self::image) or a [`rootfs`](Self::rootfs).
    pub fn user(mut self, user: impl AsRef<str>) -> Self {
        self.policy.user = self.defer_error("user", user.as_ref().parse());
        self
    }

    /// Makes Landlock or gVisor use a host folder as the root file system.
    pub fn rootfs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.policy.rootfs = Some(folder.into());
        self
    }

    /// Makes gVisor use this `runsc`, instead of the one on `PATH`.
    pub fn runsc(mut self, program: impl Into<PathBuf>) -> Self {
        self.policy.runsc = Some(program.into());
        self
    }

    /// Names the sandbox. The default is a random name.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.policy.id = Some(id.into());
        self
    }

    /// Adds a label of your own, which the audit log keeps.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let policy = &mut self.policy;
        set_entry(&mut policy.labels, &mut policy.add.labels, name.into(), value.into());
        self
    }

    /// Uses a host folder as `/workspace`, instead of a private, empty one.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.policy.workspace = Some(folder.into());
        self
    }

    /// Sets where the workspace lies in the sandbox: a path, or `host` for its own path on the
    /// host. `/workspace` still leads to it.
    pub fn workdir(mut self, path: impl Into<String>) -> Self {
        self.policy.workdir = Some(path.into());
        self
    }

    /// Sets the home folder: `fresh` for a private, empty one, `project` for one that cagekit keeps
    /// for this workspace, or a host folder to keep it in.
    pub fn home(mut self, home: impl Into<PathBuf>) -> Self {
        self.policy.home = Some(home.into());
        self
    }

    /// Adds a host file or folder. A plain path is mounted read-only, at the same path inside.
    pub fn mount(mut self, mount: impl Into<Mount>) -> Self {
        self.policy.mounts.push(mount.into());
        self
    }

    /// Makes these programs usable, read-only: names on your `PATH`, or paths.
    pub fn toolchains(mut self, programs: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        self.policy.toolchains.get_or_insert_default().extend(programs.into_iter().map(Into::into));
        self
    }

    /// Hides the files that match these globs, such as `.env`, in the workspace and the mounted
    /// folders.
    pub fn hide(mut self, globs: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.hide.get_or_insert_default().extend(globs.into_iter().map(Into::into));
        self
    }

    /// Makes the files that match these globs, such as `.envrc`, read-only in writable host
    /// folders. The globs replace a profile's, and an empty list protects nothing.
    pub fn protect(mut self, globs: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.protect.get_or_insert_default().extend(globs.into_iter().map(Into::into));
        self
    }

    /// Lets the sandbox change a host repository's hooks and config, which the host's git runs.
    pub fn writable_git_config(mut self, writable: bool) -> Self {
        self.policy.writable_git_config = Some(writable);
        self
    }

    /// Gives git in the sandbox your name, address and harmless preferences, and never your
    /// credentials. The default is true with a [`workspace`](Self::workspace).
    pub fn git_identity(mut self, is_given: bool) -> Self {
        self.policy.git_identity = Some(is_given);
        self
    }

    /// Writes a file into the sandbox when it starts.
    pub fn file(mut self, path: impl Into<String>, content: impl Into<FileContent>) -> Self {
        let policy = &mut self.policy;
        set_entry(&mut policy.files, &mut policy.add.files, path.into(), content.into());
        self
    }

    /// Sets an environment variable for every command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let policy = &mut self.policy;
        set_entry(&mut policy.env, &mut policy.add.env, name.into(), value.into());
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

    /// Resolves a host name to this address instead of asking DNS. The address may be private.
    /// [`network`](Self::network) must still allow the name.
    pub fn pinned_host(mut self, name: impl Into<String>, address: impl ToString) -> Self {
        let policy = &mut self.policy;
        set_entry(
            &mut policy.pinned_hosts,
            &mut policy.add.pinned_hosts,
            name.into(),
            address.to_string(),
        );
        self
    }

    /// Sets an environment variable to a placeholder. The gateway replaces the placeholder with the
    /// secret in requests to the hosts in `send_to`, so the sandbox never sees the real value.
    pub fn secret(
        mut self,
        name: impl Into<String>,
        secret: Secret,
        send_to: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let policy = &mut self.policy;
        set_entry(
            &mut policy.secrets,
            &mut policy.add.secrets,
            name.into(),
            ScopedSecret::new(secret, send_to),
        );
        self
    }

    /// Limits memory, for example to `"512MiB"`. The default is 2 GiB.
    pub fn memory(mut self, size: impl IntoSize) -> Self {
        self.policy.memory = self.defer_error("memory", size.into_size());
        self
    }

    /// Limits processor time, for example to `2` or `0.5` cores. The default is no limit.
    pub fn cpus(mut self, cpus: impl Into<f64>) -> Self {
        self.policy.cpus = Some(cpus.into());
        self
    }

    /// Limits the number of processes and threads. The default is 512.
    pub fn processes(mut self, count: u32) -> Self {
        self.policy.processes = Some(count);
        self
    }

    /// Sets where private files are kept: in `memory` or on `disk`. The default is `memory`, unless
    /// [`disk`](Self::disk) exceeds [`memory`](Self::memory) or the user is root.
    pub fn storage(mut self, storage: impl AsRef<str>) -> Self {
        self.policy.storage = self.defer_error("storage", storage.as_ref().parse());
        self
    }

    /// Limits the size of private files. The default is half of `memory`, or 10 GiB on disk.
    pub fn disk(mut self, size: impl IntoSize) -> Self {
        self.policy.disk = self.defer_error("disk", size.into_size());
        self
    }

    /// Sets how long a command may run, unless its call says otherwise. The default is 120 s.
    pub fn call_timeout(mut self, timeout: impl IntoDuration) -> Self {
        self.policy.call_timeout =
            self.defer_error("call_timeout", timeout.into_duration().map(Span::from));
        self
    }

    /// Sets how much of each output stream a call keeps, unless the call says otherwise. The default
    /// is 10 MiB.
    pub fn max_output(mut self, size: impl IntoSize) -> Self {
        self.policy.max_output = self.defer_error("max_output", size.into_size());
        self
    }

    /// Closes the sandbox this long after it starts, or after it is taken from a pool.
    pub fn lifetime(mut self, time: impl IntoDuration) -> Self {
        self.policy.lifetime = self.defer_error("lifetime", time.into_duration().map(Span::from));
        self
    }

    /// Closes the sandbox when no call has been under way for this long.
    pub fn idle_timeout(mut self, time: impl IntoDuration) -> Self {
        self.policy.idle_timeout =
            self.defer_error("idle_timeout", time.into_duration().map(Span::from));
        self
    }

    /// Makes a workspace that starts from a [snapshot](Self::snapshot) share the snapshot's files until
    /// it changes them. The start then takes the same time for a snapshot of any size.
    pub fn copy_on_write(mut self, is_on: bool) -> Self {
        self.policy.copy_on_write = Some(is_on);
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
        self.parts.tools.push(Arc::new(tool));
        self
    }

    /// Refuses commands that match these patterns, such as `git push`, besides the built-in ones.
    pub fn deny_commands(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.policy.deny_commands.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Sets whether cagekit answers the `sysinfo` call with the sandbox's memory. It does by default.
    pub fn own_sysinfo(mut self, is_answered: bool) -> Self {
        self.policy.own_sysinfo = Some(is_answered);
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
        self.parts.sink = Some(Arc::new(sink));
        self
    }

    /// Asks `approver` about each call that the policy allows, before the call runs.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.parts.approver = Some(Arc::new(approver));
        self
    }

    /// Returns the policy, unless the builder has something that no policy file can hold.
    #[doc(hidden)]
    pub fn as_policy_file(&self) -> Option<(&Policy, Option<&Snapshot>)> {
        let CustomParts { backend, tools, approver, sink, on_progress } = &self.parts;
        let has_parts = backend.is_some()
            || !tools.is_empty()
            || approver.is_some()
            || sink.is_some()
            || on_progress.is_some();
        if has_parts { None } else { Some((&self.policy, self.snapshot.as_ref())) }
    }

    fn checked_policy(&self) -> Result<CheckedPolicy> {
        self.check_values()?;
        start::check(&self.policy, &self.parts)
    }

    fn check_values(&self) -> Result<()> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        Ok(())
    }

    /// Returns a parsed value. If parsing failed, keeps the error for `start` and returns `None`.
    fn defer_error<T>(&mut self, key: &str, parsed: Result<T>) -> Option<T> {
        let error = match parsed {
            Ok(value) => return Some(value),
            Err(Error::Config { cause, cure, .. }) => {
                Error::config(format!("`{key}`: {cause}"), cure)
            }
            Err(other) => other,
        };
        self.error.get_or_insert(error);
        None
    }
}

/// Sets an entry of a table, and removes any entry of that name from `add`, which would override it.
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
