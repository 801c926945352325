//! Finds the daemon as the `docker` command does, and otherwise looks for Podman's.

use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use cagekit_core::host::WritableGrants;
use cagekit_core::text::{quoted, shown};
use cagekit_core::{Error, Result};
use serde_json::Value;

const SETTINGS: &str = "a file of Docker's settings";
const SYSTEM_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SYSTEM_SOCKET: &str = "/run/podman/podman.sock";

/// Where a daemon listens.
#[derive(Debug, Clone)]
pub(crate) struct Address {
    pub(crate) url: String,
    /// The setting that named it, which is the one to correct.
    origin: String,
}

impl Address {
    /// The daemon gets the sandbox's files and vouches for its boundary, so no sandbox may choose it.
    pub(crate) fn find(written: Option<&str>, writable: &WritableGrants) -> Result<Self> {
        let address = Self::find_any(written, writable)?;
        if let Some(socket) = address.socket()
            && !writable.could_write(Path::new("/"))
            && let Some(socket) = writable.trace("the Docker daemon's socket", socket)?
        {
            writable.refuse_untrusted(&socket)?;
        }
        Ok(address)
    }

    fn find_any(written: Option<&str>, writable: &WritableGrants) -> Result<Self> {
        let wants_tls =
            ["DOCKER_TLS_VERIFY", "DOCKER_TLS"].into_iter().any(|v| variable(v).is_some());
        if let Some(url) = written {
            return Self::new(url, "`docker_host`", wants_tls);
        }
        if let Some(url) = variable("DOCKER_HOST") {
            return Self::new(&url, "DOCKER_HOST", wants_tls);
        }
        let home = env::home_dir().map(|home| home.join(".docker"));
        let settings = variable("DOCKER_CONFIG").map(PathBuf::from).or(home.clone());
        match current_context(settings.as_deref(), writable)? {
            Some(name) => Self::of_context(&name, settings.as_deref(), writable),
            None => Self::new(&usual_socket(home.as_deref()), "the default", false),
        }
    }

    pub(crate) fn socket(&self) -> Option<&Path> {
        self.url.strip_prefix("unix://").map(Path::new)
    }

    fn new(url: &str, origin: &str, wants_tls: bool) -> Result<Self> {
        const TUNNEL: &str = "forward the daemon's socket with `ssh -L`, and name the near end";
        let mut address = Self { url: url.trim().to_owned(), origin: origin.to_owned() };
        let (why, cure) = match url.trim().split_once("://") {
            Some(("unix", path)) if !path.is_empty() => return Ok(address),
            // Plain text in its place would show the whole stream to the network.
            Some(("tcp", _)) if wants_tls => ("needs TLS, which cagekit does not speak", TUNNEL),
            Some(("tcp", host)) if !host.is_empty() => {
                let host = host.trim_end_matches('/');
                let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
                address.url = format!("tcp://{host}{}", if has_port { "" } else { ":2375" });
                return Ok(address);
            }
            Some(("ssh" | "https", _)) => ("needs a protocol that cagekit does not speak", TUNNEL),
            _ => ("is not an address", "write `unix:///path/to/docker.sock` or `tcp://host:port`"),
        };
        Err(Error::config(format!("the Docker daemon's address {address} {why}"), cure))
    }

    fn of_context(name: &str, settings: Option<&Path>, writable: &WritableGrants) -> Result<Self> {
        let origin = format!("the Docker context {}", quoted(name));
        let missing = || {
            let cure = "choose one from `docker context ls`, or set `docker_host`";
            Error::config(format!("{origin} does not exist"), cure)
        };
        let contexts = settings.ok_or_else(missing)?.join("contexts");
        for entry in writable.list(SETTINGS, &contexts.join("meta"))? {
            let file = contexts.join("meta").join(&entry.name).join("meta.json");
            let text = writable.read_trusted(SETTINGS, &file)?.unwrap_or_default();
            let meta: Value = serde_json::from_slice(&text).unwrap_or_default();
            let endpoint = &meta["Endpoints"]["docker"];
            if let Some(url) = endpoint["Host"].as_str().filter(|_| meta["Name"] == name) {
                let keys = contexts.join("tls").join(&entry.name).join("docker");
                let has_keys = writable.find(SETTINGS, &keys)?.is_some();
                return Self::new(url, &origin, has_keys || endpoint["SkipTLSVerify"] == true);
            }
        }
        Err(missing())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (from {})", quoted(&self.url), self.origin)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn current_context(settings: Option<&Path>, writable: &WritableGrants) -> Result<Option<String>> {
    let name = match (variable("DOCKER_CONTEXT"), settings) {
        (None, Some(settings)) => chosen_in(&settings.join("config.json"), writable)?,
        (name, _) => name,
    };
    Ok(name.filter(|name| !name.is_empty() && name != "default"))
}

/// A sandbox's file can only choose among the contexts, and each of those has to be trusted.
fn chosen_in(file: &Path, writable: &WritableGrants) -> Result<Option<String>> {
    let text = writable.read(SETTINGS, file)?.unwrap_or_default();
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    // To go on would mean a different daemon from the one that the user chose.
    let settings: Value = serde_json::from_slice(&text).map_err(|error| {
        let cause = format!("{} is not JSON: {error}", shown(file));
        Error::config(cause, "repair it, or set `docker_host`")
    })?;
    Ok(settings["currentContext"].as_str().map(str::to_owned))
}

/// The first that this user may use: the system's Docker, a rootless one, Docker Desktop's, the
/// user's own Podman, or the system's.
fn usual_socket(home: Option<&Path>) -> String {
    let mut sockets = vec![PathBuf::from(SYSTEM_SOCKET)];
    sockets.extend(variable("XDG_RUNTIME_DIR").map(|run| Path::new(&run).join("docker.sock")));
    for name in ["run/docker.sock", "desktop/docker.sock"] {
        sockets.extend(home.map(|home| home.join(name)));
    }
    // Without the variable, as under cron or `su`, Podman uses the folder that it would name.
    let usual_folder = || format!("/run/user/{}", rustix::process::geteuid().as_raw());
    let runtime_folder = variable("XDG_RUNTIME_DIR").unwrap_or_else(usual_folder);
    sockets.push(Path::new(&runtime_folder).join("podman/podman.sock"));
    sockets.push(PathBuf::from(PODMAN_SYSTEM_SOCKET));
    let usable = sockets.iter().find(|socket| access(socket).is_ok());
    let socket = usable.or_else(|| sockets.iter().find(|socket| socket.exists()));
    format!("unix://{}", socket.map_or(Path::new(SYSTEM_SOCKET), PathBuf::as_path).display())
}

/// Whether this user may connect to a socket.
pub(crate) fn access(socket: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(socket, rustix::fs::Access::WRITE_OK)?)
}
