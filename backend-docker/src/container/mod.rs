//! A container that is removed when its handle goes, however that happens.

pub(crate) mod boundary;
#[cfg(target_os = "linux")]
mod kill_orphans;
pub(crate) mod mount_check;
pub(crate) mod report;
pub(crate) mod sweep;

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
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
use crate::errors::{status, words};
use crate::{image, podman};

/// A process that waits on a dead network file system may never die.
const DYING_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Container {
    pub(crate) api: bollard::Docker,
    pub(crate) name: String,
    id: String,
    /// What the daemon said that it would not apply.
    pub(crate) warnings: Vec<String>,
    removal: OnceLock<watch::Receiver<Option<Result<(), String>>>>,
    /// A forked copy of the host must leave the container alone.
    host: u32,
}

/// A container that runs `program`, whatever the image would start, and keeps no log.
pub(crate) fn running(image: &str, program: &[&str]) -> ContainerCreateBody {
    let no_log = HostConfigLogConfig { typ: Some("none".to_owned()), config: None };
    let no_check = HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() };
    ContainerCreateBody {
        image: Some(image.to_owned()),
        // With an entrypoint of its own, a container does not get the image's arguments.
        entrypoint: Some(program.iter().map(|&word| word.to_owned()).collect()),
        healthcheck: Some(no_check),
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
        Self::send_creation(daemon, daemon.api.clone(), name, body).await
    }

    /// Creates it through Podman's own route, which answers as Docker's does.
    pub(crate) async fn create_on_podman(
        daemon: &Daemon,
        mut spec: Value,
    ) -> Result<Self, ApiError> {
        let name = new_name();
        spec["name"] = name.as_str().into();
        for (label, value) in sweep::labels(&name) {
            spec["labels"][label] = value.into();
        }
        let path = format!("{}/create", podman::CONTAINERS);
        let creator = raw_request::redirected(&daemon.api, &path, spec.to_string().into());
        Self::send_creation(daemon, creator, name, ContainerCreateBody::default()).await
    }

    async fn send_creation(
        daemon: &Daemon,
        creator: bollard::Docker,
        name: String,
        body: ContainerCreateBody,
    ) -> Result<Self, ApiError> {
        let host = std::process::id();
        let api = daemon.api.clone();
        let (done, created) = tokio::sync::oneshot::channel();
        // The daemon finishes a request that was hung up on, so this one is always heard out. If
        // nobody waits for the handle by then, it is dropped.
        detach(move || {
            let options = CreateContainerOptionsBuilder::new().name(&name).build();
            let created = block_on(creator.create_container(Some(options), body));
            let created = created.unwrap_or_else(|error| Err(error.into()));
            let _ = done.send(created.map(|created| {
                let (id, warnings) = (created.id, created.warnings);
                Self { api, name, id, warnings, removal: OnceLock::new(), host }
            }));
        });
        created.await.unwrap_or_else(|_| Err(std::io::Error::other(NO_THREAD).into()))
    }

    /// Attaches first, so that no output is missed and a dead host closes the input.
    pub(crate) async fn start(&self) -> Result<AttachContainerResults, ApiError> {
        let all = AttachContainerOptionsBuilder::new().stdin(true).stdout(true).stderr(true);
        // Podman would hang up on the bytes of Ctrl-P and Ctrl-Q, even with no terminal.
        let options = all.stream(true).detach_keys("").build();
        let streams = self.api.attach_container(&self.name, Some(options)).await?;
        self.api.start_container(&self.name, None).await?;
        Ok(streams)
    }

    /// Saves the container's files as the cached image with this tag, and returns its id.
    pub(crate) async fn commit(&self, tag: &str) -> Result<String, ApiError> {
        let options = CommitContainerOptionsBuilder::new().container(&self.name);
        let options = options.repo(image::CACHE).tag(tag).build();
        Ok(self.api.commit_container(options, ContainerConfig::default()).await?.id)
    }

    pub(crate) fn begin_removal(&self) -> watch::Receiver<Option<Result<(), String>>> {
        let begin = || {
            let (done, outcome) = watch::channel(None);
            let (api, id) = (self.api.clone(), self.id.clone());
            detach(move || remove_in_the_end(&api, &id, &done));
            outcome
        };
        self.removal.get_or_init(begin).clone()
    }

    /// Waits until the container is gone, or says why it is not.
    pub(crate) async fn remove(&self) -> Result<(), String> {
        let mut outcome = self.begin_removal();
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|done| done.clone());
        outcome.unwrap_or_else(|| Err(NO_THREAD.to_owned()))
    }

    /// Removes a container that has served its purpose before `result` is passed on, since the
    /// program may exit on an error. If that fails, a later sweep has another try.
    pub(crate) async fn finish<T>(&self, result: T) -> T {
        if let Err(why) = self.remove().await {
            tracing::warn!(container = self.name, why, "a container could not be removed");
        }
        result
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if self.host == std::process::id() {
            self.begin_removal();
        }
    }
}

/// Kills a container, and removes it with its volumes.
pub(crate) async fn remove(api: &bollard::Docker, name: &str) -> Result<(), String> {
    let attempts = async {
        loop {
            let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
            let Err(error) = api.remove_container(name, Some(options)).await else { return Ok(()) };
            match status(&error) {
                Some(404) => return Ok(()),
                // The daemon is removing it already.
                Some(409) => tokio::time::sleep(Duration::from_millis(5)).await,
                _ => return Err(words(&error)),
            }
        }
    };
    let too_slow = |_| Err(format!("the daemon did not remove it in {DYING_TIME:?}"));
    tokio::time::timeout(DYING_TIME, attempts).await.unwrap_or_else(too_slow)
}

const NO_THREAD: &str = "this process is out of threads";

/// Reports the first attempt. A daemon that is away may come back, and descriptors may come free.
fn remove_in_the_end(
    api: &bollard::Docker,
    id: &str,
    done: &watch::Sender<Option<Result<(), String>>>,
) {
    let attempt = || block_on(remove(api, id)).unwrap_or_else(|error| Err(error.to_string()));
    let (mut removed, began) = (attempt(), Instant::now());
    #[cfg(target_os = "linux")]
    if removed.is_err() {
        kill_orphans::kill(id);
    }
    let _ = done.send(Some(removed.clone()));
    while removed.is_err() && began.elapsed() < DYING_TIME {
        std::thread::sleep(Duration::from_millis(250));
        removed = attempt();
    }
}

/// Runs `work` to its end, even if the caller's runtime is shut down or there is none.
fn detach(work: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().name("cagekit-docker".to_owned()).spawn(work);
}

/// The runtime's descriptors are free again when this returns.
fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}
