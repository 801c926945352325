//! The flags that make a policy, over its file.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cagekit::policy::ScopedSecret;
use cagekit::{Error, Mount, Policy, Result, Secret, json};
use cagekit_core::text::quoted;

/// A list adds to the file's, as the key `add` does. Any other flag replaces its key.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Policy")]
pub(crate) struct Options {
    /// The policy file: TOML, YAML or JSON
    #[arg(short, long, env = "CAGEKIT_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// A built-in profile, or one of the file's
    #[arg(long, env = "CAGEKIT_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// The host folder to work in
    #[arg(short, long, env = "CAGEKIT_WORKSPACE", value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    /// auto, landlock, docker or gvisor
    #[arg(short, long, env = "CAGEKIT_BACKEND")]
    backend: Option<String>,
    /// auto, namespaced or bare
    #[arg(long, env = "CAGEKIT_LANDLOCK_MODE", value_name = "MODE")]
    landlock_mode: Option<String>,
    /// The root file system, on Docker or gVisor
    #[arg(long, env = "CAGEKIT_IMAGE")]
    image: Option<String>,
    /// Run the policy's `build_script` again
    #[arg(long)]
    rebuild: bool,
    /// Allow hosts or presets, such as github,api.example.com
    #[arg(short, long, env = "CAGEKIT_NETWORK", value_delimiter = ',', value_name = "RULE")]
    network: Vec<String>,
    /// Show a host path, read-only unless it ends in :rw
    #[arg(short, long, value_name = "SOURCE[:TARGET][:rw]")]
    mount: Vec<String>,
    /// Make a program on your PATH usable
    #[arg(long, value_delimiter = ',', value_name = "PROGRAM")]
    toolchain: Vec<PathBuf>,
    /// Cover files, such as .env
    #[arg(long, value_name = "GLOB")]
    hide: Vec<String>,
    /// Make files read-only, such as .envrc, or with a leading ! lift that
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// Set a variable, or pass yours on
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Send your variable's value to these hosts alone; the sandbox sees a placeholder
    #[arg(long, value_name = "NAME@HOST,...")]
    secret: Vec<String>,
    /// Such as 512MiB
    #[arg(long, env = "CAGEKIT_MEMORY", value_name = "SIZE")]
    memory: Option<String>,
    /// Such as 1.5
    #[arg(long, env = "CAGEKIT_CPUS")]
    cpus: Option<String>,
    /// How many may exist at once
    #[arg(long, env = "CAGEKIT_PROCESSES", value_name = "COUNT")]
    processes: Option<String>,
    /// Room for private files
    #[arg(long, env = "CAGEKIT_DISK", value_name = "SIZE")]
    disk: Option<String>,
    /// End the sandbox after this long, such as 10min
    #[arg(long, env = "CAGEKIT_LIFETIME", value_name = "TIME")]
    lifetime: Option<String>,
    /// Do not start unless these are enforced, such as memory
    #[arg(long, value_delimiter = ',', value_name = "PROTECTION")]
    require: Vec<String>,
    /// Keep the audit log in a .db or .jsonl file
    #[arg(long, env = "CAGEKIT_AUDIT", value_name = "FILE")]
    audit: Option<PathBuf>,
}

impl Options {
    /// The file that `-c` names, or an empty policy.
    pub(crate) fn named_file(&self) -> Result<Policy> {
        self.config.as_ref().map_or_else(|| Ok(Policy::default()), Policy::from_file)
    }

    pub(crate) fn over(&self, file: &Policy) -> Result<Policy> {
        let mut flags = Policy::from_value(json!({
            "profile": self.profile, "backend": self.backend, "landlock_mode": self.landlock_mode,
            "image": self.image, "rebuild": self.rebuild, "memory": self.memory, "cpus": self.cpus,
            "processes": self.processes, "disk": self.disk, "lifetime": self.lifetime,
            "add": { "require": self.require },
        }))?;
        (flags.workspace, flags.audit) = (self.workspace.clone(), self.audit.clone());
        // In a variable it is more likely the remains of `$UNSET/`.
        let is_root = |path: &OsStr| Path::new(path) == Path::new("/");
        flags.allow_root_workspace = self.workspace.as_ref().is_some_and(|it| is_root(it.as_ref()))
            && !std::env::var_os("CAGEKIT_WORKSPACE").is_some_and(|it| is_root(&it));

        let add = &mut flags.add;
        add.network.clone_from(&self.network);
        add.toolchains.clone_from(&self.toolchain);
        add.hide.clone_from(&self.hide);
        add.protect.clone_from(&self.protect);
        add.mounts = self.mount.iter().map(|text| mount(text)).collect();
        for variable in &self.env {
            if let Some((name, value)) = variable.split_once('=') {
                add.env.insert(name.to_owned(), value.to_owned());
            } else {
                add.env_passthrough.push(variable.clone());
            }
        }
        for secret in &self.secret {
            // A slip here is often the value itself, so it is not repeated.
            let no_host = || Error::config("a `--secret` has no host", "write NAME@HOST");
            let (name, hosts) = secret.split_once('@').ok_or_else(no_host)?;
            if name.contains('=') {
                let name = quoted(name.split('=').next().unwrap_or_default());
                return Err(Error::config(
                    format!("`--secret` gives {name} a value"),
                    "export it, and write NAME@HOST",
                ));
            }
            add.secrets.insert(
                name.to_owned(),
                ScopedSecret::new(Secret::from_env(name), hosts.split(',')),
            );
        }
        Ok(flags.over(file))
    }
}

fn mount(text: &str) -> Mount {
    let writable = text.strip_suffix(":rw");
    let paths = writable.or(text.strip_suffix(":ro")).unwrap_or(text);
    let mount =
        paths.split_once(':').map_or(Mount::new(paths), |(from, to)| Mount::new(from).at(to));
    if writable.is_some() { mount.writable() } else { mount }
}
