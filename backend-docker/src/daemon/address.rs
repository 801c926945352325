//! Finds the daemon's address as the `docker` command does, and falls back to Podman's sockets.

use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use cagekit_core::host::WritableGrants;
use cagekit_core::text::{quoted, shown};
use cagekit_core::{Error, Result};
use serde_json::Value;

/// How error messages refer to one of Docker's settings files.
const SETTINGS: &str = "a file of Docker's settings";
const SYSTEM_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SYSTEM_SOCKET: &str = "/run/podman/podman.sock";

/// Where a daemon listens.
#[derive(Debug, Clone)]
pub(crate) struct Address {
    pub(crate) url: String,
    /// The setting that gave the address, so that an error can say which one to correct.
    source: String,
}

impl Address {
    /// Finds the address, and refuses a socket that a sandbox could have replaced. No sandbox may
    /// choose the daemon, because the daemon receives the next sandbox's files and enforces its
    /// boundary.
    pub(crate) fn find(docker_host: Option<&str>, writable: &WritableGrants) -> Result<Self> {
        let address = Self::find_unchecked(docker_host, writable)?;
        // With the whole host writable no path is trusted, so the check would refuse every socket.
        let is_host_writable = writable.could_write(Path::new("/"));
        if !is_host_writable
            && let Some(socket) = address.socket()
            && let Some(socket) =
                writable.follow_any_symlinks("the Docker daemon's socket", socket)?
        {
            writable.refuse_untrusted(&socket)?;
        }
        Ok(address)
    }

    /// Tries `docker_host`, `DOCKER_HOST`, the current Docker context and the usual sockets, in
    /// that order.
    fn find_unchecked(docker_host: Option<&str>, writable: &WritableGrants) -> Result<Self> {
        let wants_tls = ["DOCKER_TLS_VERIFY", "DOCKER_TLS"]
            .into_iter()
            .any(|name| non_empty_variable(name).is_some());
        if let Some(url) = docker_host {
            return Self::new(url, "`docker_host`", wants_tls);
        }
        if let Some(url) = non_empty_variable("DOCKER_HOST") {
            return Self::new(&url, "DOCKER_HOST", wants_tls);
        }

        let docker_home = env::home_dir().map(|user_home| user_home.join(".docker"));
        let settings =
            non_empty_variable("DOCKER_CONFIG").map(PathBuf::from).or(docker_home.clone());
        match current_context(settings.as_deref(), writable)? {
            Some(name) => Self::from_context(&name, settings.as_deref(), writable),
            None => Self::new(&default_socket(docker_home.as_deref()), "the default", false),
        }
    }

    /// The socket's path, if the address is a Unix socket.
    pub(crate) fn socket(&self) -> Option<&Path> {
        self.url.strip_prefix("unix://").map(Path::new)
    }

    fn new(url: &str, source: &str, wants_tls: bool) -> Result<Self> {
        const TUNNEL_CURE: &str =
            "forward the daemon's socket with `ssh -L`, and name the near end";
        let mut address = Self { url: url.trim().to_owned(), source: source.to_owned() };
        let (problem, cure) = match url.trim().split_once("://") {
            Some(("unix", path)) if !path.is_empty() => return Ok(address),
            // Never fall back to plain TCP, which would expose the whole stream to the network.
            Some(("tcp", _)) if wants_tls => {
                ("needs TLS, which cagekit does not speak", TUNNEL_CURE)
            }
            Some(("tcp", host)) if !host.is_empty() => {
                let host = host.trim_end_matches('/');
                let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
                address.url = format!("tcp://{host}{}", if has_port { "" } else { ":2375" });
                return Ok(address);
            }
            Some(("ssh" | "https", _)) => {
                ("needs a protocol that cagekit does not speak", TUNNEL_CURE)
            }
            _ => ("is not an address", "write `unix:///path/to/docker.sock` or `tcp://host:port`"),
        };
        Err(Error::config(format!("the Docker daemon's address {address} {problem}"), cure))
    }

    /// The address of the Docker context with this name.
    fn from_context(
        name: &str,
        settings: Option<&Path>,
        writable: &WritableGrants,
    ) -> Result<Self> {
        let source = format!("the Docker context {}", quoted(name));
        let missing = || {
            let cure = "choose one from `docker context ls`, or set `docker_host`";
            Error::config(format!("{source} does not exist"), cure)
        };

        let contexts = settings.ok_or_else(missing)?.join("contexts");
        for entry in writable.list(SETTINGS, &contexts.join("meta"))? {
            let file = contexts.join("meta").join(&entry.name).join("meta.json");
            let text = writable.read_trusted(SETTINGS, &file)?.unwrap_or_default();
            let meta: Value = serde_json::from_slice(&text).unwrap_or_default();
            let endpoint = &meta["Endpoints"]["docker"];
            if meta["Name"] == name
                && let Some(url) = endpoint["Host"].as_str()
            {
                let keys = contexts.join("tls").join(&entry.name).join("docker");
                let has_keys = writable.find_via_any_symlinks(SETTINGS, &keys)?.is_some();
                return Self::new(url, &source, has_keys || endpoint["SkipTLSVerify"] == true);
            }
        }
        Err(missing())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (from {})", quoted(&self.url), self.source)
    }
}

/// The value of an environment variable, unless it is unset or empty.
fn non_empty_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The name of the selected Docker context, unless that is the default one.
fn current_context(settings: Option<&Path>, writable: &WritableGrants) -> Result<Option<String>> {
    let name = match (non_empty_variable("DOCKER_CONTEXT"), settings) {
        (None, Some(settings)) => context_in_config(&settings.join("config.json"), writable)?,
        (name, _) => name,
    };
    Ok(name.filter(|name| !name.is_empty() && name != "default"))
}

/// Reads `currentContext` from Docker's `config.json`. That file need not be trusted: it can only
/// choose among the contexts, and each context's own file must be.
fn context_in_config(file: &Path, writable: &WritableGrants) -> Result<Option<String>> {
    let text = writable.read(SETTINGS, file)?.unwrap_or_default();
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    // A broken file is an error, because ignoring it would use a daemon that the user did not
    // choose.
    let settings: Value = serde_json::from_slice(&text).map_err(|error| {
        let cause = format!("{} is not JSON: {error}", shown(file));
        Error::config(cause, "repair it, or set `docker_host`")
    })?;
    Ok(settings["currentContext"].as_str().map(str::to_owned))
}

/// The URL of the first socket that this user may use: the system's Docker, a rootless Docker,
/// Docker Desktop, the user's own Podman, or the system's Podman.
fn default_socket(docker_home: Option<&Path>) -> String {
    let mut sockets = vec![PathBuf::from(SYSTEM_SOCKET)];
    if let Some(folder) = non_empty_variable("XDG_RUNTIME_DIR") {
        sockets.push(Path::new(&folder).join("docker.sock"));
    }
    if let Some(docker_home) = docker_home {
        sockets.push(docker_home.join("run/docker.sock"));
        sockets.push(docker_home.join("desktop/docker.sock"));
    }

    // Where `XDG_RUNTIME_DIR` is unset, as under cron or `su`, Podman still uses its usual value.
    let default_folder = || format!("/run/user/{}", rustix::process::geteuid().as_raw());
    let runtime_folder = non_empty_variable("XDG_RUNTIME_DIR").unwrap_or_else(default_folder);
    sockets.push(Path::new(&runtime_folder).join("podman/podman.sock"));
    sockets.push(PathBuf::from(PODMAN_SYSTEM_SOCKET));

    let usable = sockets.iter().find(|socket| check_access(socket).is_ok());
    let socket = usable.or_else(|| sockets.iter().find(|socket| socket.exists()));
    format!("unix://{}", socket.map_or(Path::new(SYSTEM_SOCKET), PathBuf::as_path).display())
}

/// Checks that this user may connect to a socket.
pub(crate) fn check_access(socket: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(socket, rustix::fs::Access::WRITE_OK)?)
}
