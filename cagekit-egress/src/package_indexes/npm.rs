//! The preset `npm`, which serves npm, pnpm, Yarn and Bun.
//!
//! Each client has settings files of its own, and its own idea of which one wins. So the sandbox
//! gets a copy of each file, with only its registries and the settings that change a lock file.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cagekit_core::host::path_in_variable;
use cagekit_core::{Error, INTERNAL_FOLDER, Result};

use super::ask::Question;
use super::host_settings::{self, HostSettings};
use super::index::{Index, not_an_http_url};
use super::npmrc::{self, Config};
use super::{Settings, bun, pnpm, yarn};

/// The settings of npm and pnpm that change what goes into a lock file.
const LOCK_SETTINGS: [&str; 16] = [
    "auto-install-peers",
    "before",
    "format-package-lock",
    "install-links",
    "install-strategy",
    "legacy-peer-deps",
    "lockfile-include-tarball-url",
    "lockfile-version",
    "min-release-age",
    "minimum-release-age",
    "omit-lockfile-registry-resolved",
    "package-lock",
    "prefer-dedupe",
    "resolution-mode",
    "save-exact",
    "save-prefix",
];

pub(super) async fn settings(host: &mut HostSettings<'_>) -> Result<Settings> {
    let config = read_config(host)?;
    let mut registries = Registries::default();
    let configured = match config.get("registry") {
        Some(url) => Some(registries.add_main(host, "npm's `registry`", url, None)?),
        None => None,
    };
    let mut copy = registries.copy_npmrc(&config);
    let npmrc_text = npmrc::to_text(&copy);
    registries.write_in_home(".npmrc", npmrc_text.clone());
    registries.add_logins(config.clone());

    pnpm::follow(host, &mut registries)?;
    bun::follow(host, &mut registries)?;
    let has_yarn_registry = yarn::follow_classic(host, &mut registries)?;
    let main = match configured {
        Some(main) => main,
        None => add_defaults(host, &config, has_yarn_registry, &mut registries).await?,
    };
    copy.insert("registry".to_owned(), main.clone());

    // The variable overrides the files of every client. So unless the caller has set it too, it is
    // left out when that would take a client away from its own registry.
    let main = Index::parse(&main);
    let main = main.ok_or_else(|| host.preset_error(&not_an_http_url("npm's `registry`")))?.url;
    let is_shared = registries.mains.iter().all(|other| other.url == main);
    yarn::follow_berry(host, &copy, &mut registries)?;
    let Registries { mut settings, logins, .. } = registries;
    follow_corepack(&mut settings);
    if is_shared || settings_from_env().contains_key("registry") {
        settings.package_config.set_variable("NPM_CONFIG_REGISTRY", main.as_str());
    }

    // npm gets the file a second time, for a sandbox that has a `~/.npmrc` of its own. pnpm 10 would
    // read it in place of its `rc`.
    if settings.package_config.home_files.get(pnpm::RC_FILE).is_none_or(String::is_empty) {
        let path = format!("{INTERNAL_FOLDER}/npmrc");
        settings.package_config.set_variable("NPM_CONFIG_GLOBALCONFIG", &path);
        settings.package_config.files.insert(path, npmrc_text);
    }
    settings.package_config.serves_yarn = true;

    for config in &logins {
        settings.fill_in_logins(|index| npmrc::login(config, &index.url));
    }
    // Before npm 9, a login whose key names no registry belonged to the main registry.
    settings.fill_in_logins(|index| npmrc::login_at(&config, "").filter(|_| index.url == main));
    Ok(settings)
}

/// Corepack fetches pnpm and Yarn themselves, and takes its registry only from a variable.
fn follow_corepack(settings: &mut Settings) {
    const VARIABLE: &str = "COREPACK_NPM_REGISTRY";
    let login =
        host_settings::variable("COREPACK_NPM_TOKEN").map(|token| format!("Bearer {token}"));
    if let Some(url) = host_settings::variable(VARIABLE)
        && let Some(url) = settings.add_index(&url, login)
    {
        settings.package_config.set_variable(VARIABLE, url);
    }
}

/// Adds the default registries, for a caller whose npm has none set, and returns npm's.
///
/// Yarn 1 has a default of its own, which its lock files name.
async fn add_defaults(
    host: &HostSettings<'_>,
    config: &Config,
    has_yarn_registry: bool,
    registries: &mut Registries,
) -> Result<String> {
    let question = Question {
        programs: &[&["npm"]],
        arguments: &["config", "get", "registry", "--no-update-notifier"],
        ..Question::default()
    };
    let ask_yarn = async {
        if has_yarn_registry { Ok(None) } else { watch_first_request(host, &[&["yarn"]]).await }
    };
    let (npm_answer, yarn_default) = tokio::join!(host.ask(&question), ask_yarn);
    if let Some(index) = yarn_default? {
        // Yarn's default serves the packages of npm's, and Yarn sends it the same login.
        let npm_default = npm_answer.as_ref().ok().and_then(|url| Index::parse(url));
        let login = npm_default.and_then(|npm_default| npmrc::login(config, &npm_default.url));
        registries.add_main(host, "Yarn's default registry", index.url.as_str(), login)?;
    }

    let url = match npm_answer {
        Ok(url) => url.trim().to_owned(),
        // A host may have one of the other clients, and no npm.
        Err(error @ Error::Config { .. }) => match registries.mains.first() {
            Some(index) => index.url.to_string(),
            None => {
                watch_first_request(host, &[&["pnpm"], &["bun"]]).await?.ok_or(error)?.url.into()
            }
        },
        Err(error) => return Err(error),
    };
    registries.add_main(host, "npm's `registry`", &url, None)
}

/// Finds a client's default registry by seeing where it connects to add a package. If the program
/// is Corepack's stand-in for Yarn, it goes to the same host to fetch Yarn.
async fn watch_first_request(
    host: &HostSettings<'_>,
    programs: &'static [&'static [&'static str]],
) -> Result<Option<Index>> {
    let question = Question {
        programs,
        arguments: &["add", "a"],
        env: vec![("COREPACK_DEFAULT_TO_LATEST", "0".into()), ("NODE_USE_ENV_PROXY", "1".into())],
        files: vec![("package.json".into(), "{}".into()), ("yarn.lock".into(), String::new())],
        proxy_variables: &["HTTPS_PROXY", "YARN_HTTPS_PROXY"],
        ..Question::default()
    };
    Ok(Index::from_connect_line(&host.ask_if_present(&question).await?))
}

/// Collects the registries of all four clients.
#[derive(Default)]
pub(super) struct Registries {
    settings: Settings,
    /// The registries that some client uses for packages without a scope.
    mains: Vec<Index>,
    /// Settings with logins in npm's form, the strongest first.
    logins: Vec<Config>,
}

impl Registries {
    /// Adds a client's main registry, and returns its URL without the login. `setting` names it in
    /// an error.
    pub(super) fn add_main(
        &mut self,
        host: &HostSettings<'_>,
        setting: &str,
        url: &str,
        login: Option<String>,
    ) -> Result<String> {
        self.mains.extend(Index::parse(url));
        let added = self.settings.add_index(url, login);
        added.ok_or_else(|| host.preset_error(&not_an_http_url(setting)))
    }

    /// Adds the registry of a scope, and returns its URL without the login. Returns `None` unless
    /// the URL is an HTTP or HTTPS one.
    pub(super) fn add_scoped(&mut self, url: &str, login: Option<String>) -> Option<String> {
        self.settings.add_index(url, login)
    }

    /// Adds the main registry in a variable, and sets that variable inside. Returns whether the
    /// caller has set it.
    pub(super) fn copy_variable(
        &mut self,
        host: &HostSettings<'_>,
        name: &str,
        login: Option<String>,
    ) -> Result<bool> {
        let Some(url) = host_settings::variable(name) else { return Ok(false) };
        let url = self.add_main(host, &format!("`{name}`"), &url, login)?;
        self.settings.package_config.set_variable(name, url);
        Ok(true)
    }

    /// Adds the registries in settings of npm's form, and returns the settings for the sandbox.
    pub(super) fn copy_npmrc(&mut self, config: &Config) -> Config {
        let mut copy = Config::new();
        for (key, value) in config {
            if LOCK_SETTINGS.contains(&key.as_str()) {
                copy.insert(key.clone(), value.clone());
            } else if (key == "registry" || npmrc::scope_of(key).is_some())
                && let Some(url) = self.add_scoped(value, None)
            {
                copy.insert(key.clone(), url);
            }
        }
        copy
    }

    pub(super) fn add_logins(&mut self, config: Config) {
        self.logins.push(config);
    }

    pub(super) fn write_in_home(&mut self, name: &'static str, text: String) {
        self.settings.package_config.home_files.insert(name, text);
    }

    /// The hosts of the registries so far that have no TLS.
    pub(super) fn plain_http_hosts(&self) -> impl Iterator<Item = String> {
        let plain = self.settings.indexes.iter().filter(|index| !index.origin.is_tls);
        plain.filter_map(|index| index.url.host_str().map(str::to_owned))
    }
}

/// Merges npm's layers of settings, except a project's own. One layer may say where another's file
/// is.
fn read_config(host: &mut HostSettings<'_>) -> Result<Config> {
    // The real path of `npm` is `bin/npm-cli.js` in npm's own package, which has the built-in
    // settings.
    let npm = host.program("npm")?.map(|program| host.real_path(&program)).transpose()?;
    let npm_package = npm.as_deref().and_then(host_settings::prefix_of);
    let built_in = npmrc::read(host, npm_package.map(|package| package.join("npmrc")))?;
    let variables = settings_from_env();
    refuse_exported_settings(host, &variables)?;

    let configured = path_setting(&[&variables, &built_in], "userconfig");
    let user = npmrc::read(host, configured.or_else(|| host_settings::in_home_folder(".npmrc")))?;
    let layers = [&variables, &user, &built_in];
    let global_file = match path_setting(&layers, "globalconfig") {
        Some(file) => Some(file),
        None => prefix(host, &layers)?.map(|prefix| prefix.join("etc/npmrc")),
    };
    let global = npmrc::read(host, global_file)?;
    Ok([built_in, global, user, variables].into_iter().flatten().collect())
}

/// Fails under `npm run` and the like, if a sandbox could have chosen the registry through the
/// project's settings. The client passes those on as environment variables, which look like the
/// caller's.
fn refuse_exported_settings(host: &HostSettings<'_>, variables: &Config) -> Result<()> {
    if let Some(project) = variables.get("local_prefix") {
        let file = Path::new(project).join(".npmrc");
        return host.refuse_if_untrusted(&file, npmrc::may_choose_a_registry);
    }

    // Yarn and pnpm say only where they were started, and read the folders above that too.
    let Some(start) = path_in_variable("INIT_CWD") else { return Ok(()) };
    if variables.contains_key("registry") {
        // A backslash may start an escape that spells the key in another way.
        let may_name_one =
            |text: &str| text.to_lowercase().contains("registr") || text.contains('\\');
        for folder in start.ancestors() {
            host.refuse_if_untrusted(&folder.join(".npmrc"), npmrc::may_choose_a_registry)?;
            host.refuse_if_untrusted(&folder.join(".yarnrc"), may_name_one)?;
            host.refuse_if_untrusted(&folder.join("pnpm-workspace.yaml"), may_name_one)?;
        }
    }
    Ok(())
}

/// The settings in the `npm_config_*` environment variables.
fn settings_from_env() -> Config {
    const PREFIX: &str = "npm_config_";

    let to_setting = |(name, value): (OsString, OsString)| {
        let (prefix, key) = name.to_str()?.split_at_checked(PREFIX.len())?;
        if !prefix.eq_ignore_ascii_case(PREFIX) || value.is_empty() {
            return None;
        }
        let mut key = if key.starts_with("//") { key.to_owned() } else { key.to_lowercase() };
        if LOCK_SETTINGS.contains(&key.replace('_', "-").as_str()) {
            key = key.replace('_', "-");
        }
        Some((key, value.into_string().ok()?))
    };
    env::vars_os().filter_map(to_setting).collect()
}

/// The value of `key` in the first layer that has it, as a path with `~/` expanded.
fn path_setting(layers: &[&Config], key: &str) -> Option<PathBuf> {
    let value = layers.iter().find_map(|layer| layer.get(key))?;
    match value.strip_prefix("~/") {
        Some(in_home) => host_settings::in_home_folder(in_home),
        None => Some(value.into()),
    }
}

/// The folder of global installs. Unless a setting names it, it is Node's installation prefix.
fn prefix(host: &HostSettings<'_>, layers: &[&Config]) -> Result<Option<PathBuf>> {
    if let Some(configured) = path_setting(layers, "prefix").or_else(|| path_in_variable("PREFIX"))
    {
        return Ok(Some(configured));
    }
    let node = host.program("node")?.map(|program| host.real_path(&program)).transpose()?;
    Ok(node.as_deref().and_then(host_settings::prefix_of).map(Path::to_owned))
}
