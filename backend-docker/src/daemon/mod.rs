//! A daemon that has answered, and what it can do.

pub(crate) mod address;
pub(crate) mod raw_request;

use std::io::ErrorKind;
use std::time::Duration;

use bollard::ClientVersion;
use bollard::errors::Error as ApiError;
use bollard::models::SystemInfo;
use cagekit_core::host::WritableGrants;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::text::quoted;
use cagekit_core::{Error, Result};
use serde_json::Value;

use self::address::Address;
use crate::errors::{unavailable, words};

/// Docker 20.10 and Podman 4. An older daemon ignores settings that it does not know, without a word.
const OLDEST: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };

const GREETING_TIME: Duration = Duration::from_secs(30);

/// Committing a large image takes minutes.
const REQUEST_SECONDS: u64 = 30 * 60;

pub(crate) struct Daemon {
    pub(crate) api: bollard::Docker,
    pub(crate) address: Address,
    pub(crate) info: SystemInfo,
    pub(crate) is_podman: bool,
    /// Whether the daemon runs as an ordinary user, who is then root in its containers.
    pub(crate) is_rootless: bool,
}

impl Daemon {
    pub(crate) async fn reach(policy: &ResolvedPolicy) -> Result<Self> {
        Self::at(policy.docker_host.as_deref(), &policy.writable_grants().and_earlier()).await
    }

    pub(crate) async fn at(docker_host: Option<&str>, writable: &WritableGrants) -> Result<Self> {
        let address = Address::find(docker_host, writable)?;
        let greeted = tokio::time::timeout(GREETING_TIME, greet(&address)).await;
        let (api, answer) = greeted
            .unwrap_or(Err(ApiError::RequestTimeoutError))
            .map_err(|error| out_of_reach(&address, &error))?;
        // Only Podman has these two fields, and Podman 4.3 has no other sign of being rootless.
        let is_podman = answer.get("BuildahVersion").is_some();
        let is_rootless = answer["Rootless"] == true;
        let info = serde_json::from_value(answer)
            .map_err(|error| out_of_reach(&address, &error.into()))?;
        let mut daemon = Self { api, address, info, is_podman, is_rootless };
        daemon.is_rootless |= daemon.has("rootless");
        daemon.check_fit()?;
        Ok(daemon)
    }

    /// Whether `docker info` lists this security option.
    pub(crate) fn has(&self, option: &str) -> bool {
        let mut options = self.info.security_options.iter().flatten();
        options.any(|found| found.split(',').any(|part| part.strip_prefix("name=") == Some(option)))
    }

    /// Whether this is Ubuntu's snap. It keeps its data in the snap's folder, unless that was moved,
    /// and reports the snap's base as its system.
    pub(crate) fn is_snap(&self) -> bool {
        let folder = self.info.docker_root_dir.as_deref().unwrap_or_default();
        let system = self.info.operating_system.as_deref().unwrap_or_default();
        folder.starts_with("/var/snap/") || system.starts_with("Ubuntu Core")
    }

    /// Whether a path means the same to the daemon as to this process, as far as can be told.
    pub(crate) fn is_local(&self) -> bool {
        // A socket may be forwarded from another machine. A desktop's own VM shares its files.
        let kernel = rustix::system::uname();
        let shares_files = !cfg!(target_os = "linux")
            || self.info.operating_system.as_deref().is_some_and(|os| os.contains("Desktop"))
            || self.info.kernel_version.as_deref() == kernel.release().to_str().ok();
        self.address.socket().is_some() && shares_files
    }

    fn check_fit(&self) -> Result<()> {
        let (address, info) = (&self.address, &self.info);
        if self.api.client_version() < OLDEST {
            let version = quoted(info.server_version.as_deref().unwrap_or_default());
            let cause = format!("the daemon at {address} has version {version}");
            return Err(unavailable(cause, "use Docker 20.10 or later, or Podman 4 or later"));
        }
        match foreign_platform(info.os_type.as_deref(), info.architecture.as_deref()) {
            None => Ok(()),
            Some(platform) => Err(unavailable(
                format!("the daemon at {address} runs {platform}"),
                "use a daemon of that architecture, or build this program for the daemon's",
            )),
        }
    }
}

/// Describes a daemon's or an image's platform, if the guest is for another.
pub(crate) fn foreign_platform(os: Option<&str>, architecture: Option<&str>) -> Option<String> {
    let (os, ours) = (os.unwrap_or_default(), std::env::consts::ARCH);
    let theirs = match architecture.unwrap_or_default() {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    };
    (os != "linux" || theirs != ours).then(|| {
        format!("{}, and cagekit was built for linux/{ours}", quoted(&format!("{os}/{theirs}")))
    })
}

/// Gives a client, and the answer that `docker info` shows.
async fn greet(address: &Address) -> Result<(bollard::Docker, Value), ApiError> {
    let connect = match address.socket() {
        Some(_) => bollard::Docker::connect_with_unix,
        None => bollard::Docker::connect_with_http,
    };
    let api = connect(&address.url, REQUEST_SECONDS, bollard::API_DEFAULT_VERSION)?;
    // The daemon runs programs to answer each, so they go together.
    let (agreed, info) =
        tokio::join!(api.clone().negotiate_version(), raw_request::get(&api, "/info"));
    Ok((agreed?, info?))
}

fn out_of_reach(address: &Address, error: &ApiError) -> Error {
    let why = match address.socket().map(address::access) {
        Some(Err(denied)) if denied.kind() == ErrorKind::PermissionDenied => {
            return unavailable(
                format!("this user may not use the Docker socket {address}"),
                "join the socket's group, usually `docker`, and log in again, or run Docker or Podman rootless",
            );
        }
        Some(Err(missing)) => missing.to_string(),
        _ => words(error),
    };
    unavailable(
        format!("no Docker daemon answers at {address}: {why}"),
        "install and start Docker, or start Podman's socket (`systemctl --user start podman.socket`), \
         or set `docker_host` or DOCKER_HOST to a running daemon",
    )
}
