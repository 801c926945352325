//! Creates, watches and removes containers.
//!
//! [`Container`] is a handle that removes its container when it is dropped, however that happens.
//!
//! - [`mount_check`] verifies a started container's mounts, and [`report`] says what it enforces.
//! - A [`helper`] container does the [`grant_mapping`] for root, and another runs the [`disk_watch`].
//! - [`boundary`] presents a running container to the link.
//! - [`sweep`] removes containers whose host process has died, and `kill_orphans` ends one whose
//!   daemon has died.
//! - [`processes`] finds a container's processes on this machine.

pub(crate) mod boundary;
pub(crate) mod disk_watch;
pub(crate) mod grant_mapping;
pub(crate) mod helper;
#[cfg(target_os = "linux")]
mod kill_orphans;
pub(crate) mod mount_check;
pub(crate) mod mount_targets;
pub(crate) mod proc_guard;
pub(crate) mod processes;
pub(crate) mod report;
pub(crate) mod sweep;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use bollard::container::AttachContainerResults;
use bollard::errors::Error as ApiError;
use bollard::models::{ContainerConfig, ContainerCreateBody, HealthConfig, HostConfigLogConfig};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CommitContainerOptionsBuilder, CreateContainerOptionsBuilder,
    RemoveContainerOptionsBuilder,
};
use serde_json::Value;
use tokio::sync::watch;

use crate::daemon::{Daemon, raw_request};
use crate::errors::{error_message, status};
use crate::{image, podman};

/// How long to keep trying to remove a container. There has to be a limit, because a process that
/// is blocked on a dead network file system may never exit.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// How often to check on a removal that the daemon has already begun.
const REMOVAL_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// How many times to ask again at once when the daemon answers a removal with an internal error.
const MAX_REMOVAL_REPEATS: u32 = 3;

/// How long to wait before repeating a removal that failed.
const REMOVAL_RETRY_DELAY: Duration = Duration::from_millis(250);

const OUT_OF_THREADS: &str = "this process is out of threads";

/// The outcome of the first attempt to remove a container, or `None` until that attempt ends.
type RemovalOutcome = Option<Result<(), String>>;

/// A container on the daemon. Dropping this handle removes the container in the background.
pub(crate) struct Container {
    pub(crate) api: bollard::Docker,
    pub(crate) name: String,
    id: String,
    /// The daemon's warnings about settings that it would not apply.
    pub(crate) warnings: Vec<String>,
    /// Set once removal has begun.
    removal: Arc<OnceLock<watch::Receiver<RemovalOutcome>>>,
    /// The process that created the container. A forked child must not remove the container when it
    /// drops its copy of this handle.
    creator_pid: u32,
}

/// The configuration of a container that runs `program` instead of the image's own command, with
/// its standard streams attached, and with no log and no health check.
pub(crate) fn base_config(image: &str, program: &[&str]) -> ContainerCreateBody {
    let no_log = HostConfigLogConfig { typ: Some("none".to_owned()), config: None };
    let no_health_check =
        HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() };
    ContainerCreateBody {
        image: Some(image.to_owned()),
        // Setting the entrypoint also keeps the image's default arguments from being added.
        entrypoint: Some(program.iter().map(|&word| word.to_owned()).collect()),
        healthcheck: Some(no_health_check),
        stop_signal: Some("SIGKILL".to_owned()),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        open_stdin: Some(true),
        stdin_once: Some(true),
        tty: Some(false),
        host_config: Some(bollard::models::HostConfig {
            log_config: Some(no_log),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn new_name() -> String {
    let seed = (std::process::id(), SystemTime::now());
    format!("cagekit-{:016x}", RandomState::new().hash_one(seed))
}

impl Container {
    pub(crate) async fn create(
        daemon: &Daemon,
        mut body: ContainerCreateBody,
    ) -> Result<Self, ApiError> {
        let name = new_name();
        body.labels.get_or_insert_default().extend(sweep::labels(&name));
        Self::send_create_request(daemon, daemon.api.clone(), name, body).await
    }

    /// Creates a container through Podman's own endpoint, whose response has the same form as
    /// Docker's.
    pub(crate) async fn create_on_podman(
        daemon: &Daemon,
        mut spec: Value,
    ) -> Result<Self, ApiError> {
        let name = new_name();
        spec["name"] = name.as_str().into();
        for (label, value) in sweep::labels(&name) {
            spec["labels"][label] = value.into();
        }
        let path = format!("{}/create", podman::CONTAINERS_PATH);
        let client = raw_request::client_for_path(&daemon.api, &path, spec.to_string().into());
        Self::send_create_request(daemon, client, name, ContainerCreateBody::default()).await
    }

    async fn send_create_request(
        daemon: &Daemon,
        client: bollard::Docker,
        name: String,
        body: ContainerCreateBody,
    ) -> Result<Self, ApiError> {
        let creator_pid = std::process::id();
        let api = daemon.api.clone();
        let (sender, receiver) = tokio::sync::oneshot::channel();

        // The daemon creates the container even if the client hangs up. So the request runs on its
        // own thread, where it cannot be cancelled. If the caller has gone by the time that it
        // ends, the handle is dropped, which removes the container.
        spawn_detached(move || {
            let options = CreateContainerOptionsBuilder::new().name(&name).build();
            let response = block_on(client.create_container(Some(options), body));
            let response = response.unwrap_or_else(|error| Err(error.into()));
            let container = response.map(|created| Self {
                api,
                name,
                id: created.id,
                warnings: created.warnings,
                removal: Arc::default(),
                creator_pid,
            });
            let _ = sender.send(container);
        });
        receiver.await.unwrap_or_else(|_| Err(std::io::Error::other(OUT_OF_THREADS).into()))
    }

    /// Attaches to the container and then starts it. In this order no output is missed, and the
    /// container's input is closed if the host process dies.
    pub(crate) async fn start(&self) -> Result<AttachContainerResults, ApiError> {
        let attach = AttachContainerOptionsBuilder::new().stdin(true).stdout(true).stderr(true);
        // Turn off the detach keys. Podman would hang up on the bytes of Ctrl-P and Ctrl-Q, even
        // without a terminal.
        let options = attach.stream(true).detach_keys("").build();
        let streams = self.api.attach_container(&self.name, Some(options)).await?;
        self.api.start_container(&self.name, None).await?;
        Ok(streams)
    }

    /// Saves the container's files as the cached image with this tag.
    pub(crate) async fn commit(&self, tag: &str) -> Result<(), ApiError> {
        let options = CommitContainerOptionsBuilder::new().container(&self.name);
        let options = options.repo(image::cached::CACHE_REPOSITORY).tag(tag).build();
        self.api.commit_container(options, ContainerConfig::default()).await?;
        Ok(())
    }

    /// Starts removing the container in the background, unless that has already begun.
    pub(crate) fn begin_removal(&self) -> watch::Receiver<RemovalOutcome> {
        let begin = || {
            let (sender, receiver) = watch::channel(None);
            let api = self.api.clone();
            let id = self.id.clone();
            spawn_detached(move || remove_with_retries(&api, &id, &sender));
            receiver
        };
        self.removal.get_or_init(begin).clone()
    }

    /// Returns a function that says whether the container's removal has begun. It does not keep the
    /// container alive.
    pub(crate) fn removal_check(&self) -> impl Fn() -> bool + Send + use<> {
        let removal = Arc::clone(&self.removal);
        move || removal.get().is_some()
    }

    /// Removes the container and waits until it is gone. The error says why it is not.
    pub(crate) async fn remove(&self) -> Result<(), String> {
        let mut receiver = self.begin_removal();
        let outcome =
            receiver.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(OUT_OF_THREADS.to_owned()))
    }

    /// Removes a container that is no longer needed, and then returns `result`.
    ///
    /// It waits for the removal, because the program may exit as soon as it sees an error in
    /// `result`. If the removal fails, a later sweep tries again.
    pub(crate) async fn remove_and_return<T>(&self, result: T) -> T {
        if let Err(why) = self.remove().await {
            tracing::warn!(container = self.name, why, "a container could not be removed");
        }
        result
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if self.creator_pid == std::process::id() {
            self.begin_removal();
        }
    }
}

/// Kills a container, and removes it with its volumes.
pub(crate) async fn remove(api: &bollard::Docker, name: &str) -> Result<(), String> {
    let attempts = async {
        let mut repeats = 0;
        loop {
            let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
            let Err(error) = api.remove_container(name, Some(options)).await else { return Ok(()) };
            match status(&error) {
                Some(404) => return Ok(()),
                // The daemon is removing it already.
                Some(409) => tokio::time::sleep(REMOVAL_POLL_INTERVAL).await,
                // A daemon fails a removal if the container exits just before it is killed, which
                // a guest does when it is closed. The next request finds the container stopped.
                Some(500) if repeats < MAX_REMOVAL_REPEATS => {
                    repeats += 1;
                    tokio::time::sleep(REMOVAL_POLL_INTERVAL).await;
                }
                _ => return Err(error_message(&error)),
            }
        }
    };
    let timed_out = |_| Err(format!("the daemon did not remove it in {REMOVAL_TIMEOUT:?}"));
    tokio::time::timeout(REMOVAL_TIMEOUT, attempts).await.unwrap_or_else(timed_out)
}

/// Removes a container, and reports the outcome of the first attempt. After a failure it keeps
/// trying, because the daemon may come back or file descriptors may become free.
fn remove_with_retries(api: &bollard::Docker, id: &str, sender: &watch::Sender<RemovalOutcome>) {
    let attempt = || block_on(remove(api, id)).unwrap_or_else(|error| Err(error.to_string()));
    let mut outcome = attempt();
    let first_attempt_ended = Instant::now();
    #[cfg(target_os = "linux")]
    if outcome.is_err() {
        kill_orphans::kill(id);
    }
    let _ = sender.send(Some(outcome.clone()));

    while outcome.is_err() && first_attempt_ended.elapsed() < REMOVAL_TIMEOUT {
        std::thread::sleep(REMOVAL_RETRY_DELAY);
        outcome = attempt();
    }
}

/// Runs `work` on a new thread, so that it finishes even if the caller's runtime shuts down or the
/// caller has none.
fn spawn_detached(work: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().name("cagekit-docker".to_owned()).spawn(work);
}

/// Runs a future on a temporary runtime, whose file descriptors are closed when this returns.
fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}
