//! Finds `runsc`, and chooses its flags by what it offers.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::{PerProcess, lock};
use cagekit_core::text::shown;
use cagekit_core::{Error, Result};
use cagekit_guest::wire::plan::CRASH_LOG;

use crate::{NAME, plan};

const INSTALL: &str = "install gVisor (`apt install runsc`), or set `runsc` to its path";

/// From 2026, `runsc` runs gVisor's kernel and other programs from this folder beside itself.
pub(crate) const SIDECAR_FOLDER: &str = "gvisor-bin";

/// Each is given if this `runsc` has it. One that lacks a flag behaves as these values ask.
const FLAGS: [(&str, &str); 7] = [
    // The default puts a writable layer over the root.
    ("overlay2", "none"),
    // The default lets gVisor's kernel open host files itself, and not through the gofer.
    ("directfs", "false"),
    ("host-uds", "none"),
    ("host-fifo", "none"),
    // Huge pages would make a small process count as a large one.
    ("app-huge-pages", "false"),
    // The set-up stage has made the cgroup.
    ("ignore-cgroups", "true"),
    ("panic-log", CRASH_LOG),
];

pub(crate) struct Runsc {
    pub(crate) path: PathBuf,
    pub(crate) platform: &'static str,
    flags: Vec<String>,
}

impl Runsc {
    pub(crate) async fn find(policy: &ResolvedPolicy) -> Result<Arc<Self>> {
        /// By inode and time of change, so that an upgrade is noticed.
        type Known = BTreeMap<(PathBuf, u64, i64), Arc<Runsc>>;
        static KNOWN: PerProcess<Mutex<Known>> = PerProcess::new();
        let known = || lock(KNOWN.get());

        let path = match &policy.runsc {
            Some(path) => path.clone(),
            None => on_path(policy)?,
        };
        let file = fs::metadata(&path).map_err(|error| unusable(&path, error))?;
        let key = (path.clone(), file.ino(), file.ctime());
        if let Some(runsc) = known().get(&key) {
            return Ok(Arc::clone(runsc));
        }
        let examined = tokio::task::spawn_blocking(|| Self::examine(path)).await;
        let runsc = Arc::new(examined.map_err(|error| unusable(&key.0, error))??);
        known().insert(key, Arc::clone(&runsc));
        Ok(runsc)
    }

    fn examine(path: PathBuf) -> Result<Self> {
        check_architecture(&path)?;
        let listed = Command::new(&path).arg("flags").env_clear().stdin(Stdio::null()).output();
        let listed = listed.map_err(|error| unusable(&path, error))?;
        let help = String::from_utf8_lossy(&[listed.stdout, listed.stderr].concat()).into_owned();
        let offers = |flag: &str| {
            help.lines().any(|line| line.split_whitespace().next() == Some(&format!("-{flag}")))
        };
        if !offers("rootless") {
            return Err(unusable(&path, "it has no `--rootless`"));
        }
        let flags = FLAGS.iter().filter(|(flag, _)| offers(flag));
        let flags = flags.map(|(flag, value)| format!("--{flag}={value}")).collect();
        Ok(Self {
            path,
            platform: if help.contains("systrap") { "systrap" } else { "ptrace" },
            flags,
        })
    }

    /// The name and the real path of each program in [`SIDECAR_FOLDER`]. They are as much the
    /// boundary as `runsc` is, so none may come from where a sandbox could have written.
    pub(crate) fn sidecars(&self, policy: &ResolvedPolicy) -> Result<Vec<(String, PathBuf)>> {
        let writable = policy.writable_grants().and_earlier();
        let folder = self.path.with_file_name(SIDECAR_FOLDER);
        let mut sidecars = Vec::new();
        for entry in writable.list("the folder of gVisor's programs", &folder)? {
            let Ok(name) = entry.name.into_string() else { continue };
            let Some(program) = writable.program_at(&folder.join(&name))? else { continue };
            writable.refuse_untrusted(&program)?;
            sidecars.push((name, program.real));
        }
        Ok(sidecars)
    }

    /// Debian's builds give no usable version. Systrap came in early 2023.
    pub(crate) fn is_from_2022(&self) -> bool {
        self.platform == "ptrace"
    }

    /// What the stage runs.
    pub(crate) fn command_line(&self) -> Vec<String> {
        let platform = format!("--platform={}", self.platform);
        let fixed = [plan::RUNSC, "--rootless", "--network=none", "--root", plan::STATE, &platform];
        let run = ["run", "--bundle", "/", "sandbox"];
        let flags = self.flags.iter().map(String::as_str);
        fixed.into_iter().chain(flags).chain(run).map(str::to_owned).collect()
    }
}

/// It is run on the host, so it is never taken from where a sandbox could have put it.
fn on_path(policy: &ResolvedPolicy) -> Result<PathBuf> {
    let programs = policy.writable_grants().and_earlier().trusted_programs_on_path("runsc")?;
    let first = programs.into_iter().next().map(|program| program.real);
    first.ok_or_else(|| unavailable("there is no `runsc` on PATH", INSTALL))
}

fn check_architecture(path: &Path) -> Result<()> {
    const MACHINE: std::ops::Range<usize> = 18..20;
    let mut header = [0; MACHINE.end];
    let read = fs::File::open(path).and_then(|mut file| file.read_exact(&mut header));
    if read.is_err() || !header.starts_with(b"\x7fELF") {
        return Err(unusable(path, "it is not an executable that can be read"));
    }
    if cagekit_link::guest::BYTES.get(MACHINE) != header.get(MACHINE) {
        let cure = format!("install the `runsc` that is built for {}", std::env::consts::ARCH);
        return Err(unavailable(format!("{} is for another architecture", shown(path)), cure));
    }
    Ok(())
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    unavailable(format!("{} does not work as `runsc`: {why}", shown(path)), INSTALL)
}

fn unavailable(cause: impl Into<String>, cure: impl Into<String>) -> Error {
    Error::backend_unavailable(NAME, cause, cure)
}
