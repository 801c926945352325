//! Marks each container with its owner, and removes those whose owner has died.
//!
//! A running sandbox ends with its stream. This is for one that never started, a build, and one
//! whose stream a forked copy of the host still holds.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as State};
use bollard::query_parameters::ListContainersOptionsBuilder;
use cagekit_core::sync::{PerProcess, lock};
use cagekit_link::Owner;
use rustix::process::{Pid, geteuid, test_kill_process};

use crate::daemon::Daemon;
use crate::errors::words;
use crate::{cache_key, container};

const USER: &str = "cagekit.user";
const BOOT: &str = "cagekit.boot";
const OWNER: &str = "cagekit.owner";
/// Labels pass to an image that is committed, and on to anyone's containers of it. Names do not.
const NAME: &str = "cagekit.name";

const INTERVAL: Duration = Duration::from_secs(60);

static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    cache_key(&["machine", &id, &rustix::system::uname().nodename().to_string_lossy()])
});

fn user() -> String {
    format!("{}@{}", geteuid().as_raw(), *MACHINE)
}

fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

pub(crate) fn labels(name: &str) -> [(String, String); 4] {
    let owner = Owner::current().map_or(std::process::id().to_string(), |owner| owner.to_string());
    [(USER, user()), (BOOT, boot()), (OWNER, owner), (NAME, name.to_owned())]
        .map(|(label, value)| (label.to_owned(), value))
}

/// Sweeps at a process's first use of a daemon, and now and then after that.
pub(crate) async fn sweep_if_due(daemon: &Daemon) {
    if is_due(&daemon.address.url)
        && let Err(why) = sweep(daemon).await
    {
        tracing::warn!(why, "abandoned containers could not be removed");
    }
}

fn is_due(url: &str) -> bool {
    static SWEPT: PerProcess<Mutex<BTreeMap<String, Instant>>> = PerProcess::new();
    let mut swept = lock(SWEPT.get());
    swept.retain(|_, when| when.elapsed() < INTERVAL);
    !swept.contains_key(url) && swept.insert(url.to_owned(), Instant::now()).is_none()
}

/// Gives the ids of the containers that it removed.
pub(crate) async fn sweep(daemon: &Daemon) -> Result<Vec<String>, String> {
    let filters = HashMap::from([("label", vec![format!("{USER}={}", user())])]);
    let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
    let ours = daemon.api.list_containers(Some(options)).await.map_err(|error| words(&error))?;
    let boot = boot();
    let abandoned = ours.iter().filter(|found| is_abandoned(daemon, found, &boot) == Some(true));
    let ids = Vec::from_iter(abandoned.filter_map(|found| found.id.clone()));
    let removals = ids.iter().map(|id| container::remove(&daemon.api, id));
    futures_util::future::join_all(removals).await.into_iter().collect::<Result<(), _>>()?;
    Ok(ids)
}

/// `None` if it cannot be told.
fn is_abandoned(daemon: &Daemon, found: &ContainerSummary, boot: &str) -> Option<bool> {
    let labels = found.labels.as_ref()?;
    let name = format!("/{}", labels.get(NAME)?);
    found.names.as_ref()?.contains(&name).then_some(())?;
    let (their_boot, owner) = (labels.get(BOOT)?, labels.get(OWNER)?);
    if their_boot != boot {
        // Machines cloned from one image look alike, and may share a remote daemon.
        let is_known = !boot.is_empty() && !their_boot.is_empty() && daemon.is_local();
        return is_known.then_some(matches!(found.state, Some(State::CREATED | State::EXITED)));
    }
    if cfg!(target_os = "linux") {
        return Some(Owner::current().ok()?.has_outlived(&Owner::parse(owner)?));
    }
    let pid = Pid::from_raw(owner.parse().ok().filter(|&pid| pid > 0)?)?;
    Some(test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}
