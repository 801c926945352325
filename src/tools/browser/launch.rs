//! Starts Chromium in the sandbox, and explains why when it cannot start.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::lock;
use cagekit_core::text::quoted;
use cagekit_core::tools::ToolContext;
use cagekit_core::{Error, OutputStream, Result};
use cagekit_egress::{BrowserSettings, Gateway};
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::connection::Connection;
use super::failure::Step;
use super::state::State;

/// Chromium runs 75 to 125 threads, and hangs when it cannot start one.
const MIN_PROCESSES: u32 = 160;
const MIN_MEMORY_BYTES: u64 = 512 << 20;
/// The status with which the launch script says that it found no browser.
const NOT_FOUND: i32 = 99;
const MAX_LOG_BYTES: usize = 4096;

pub(super) const FONT_CURE: &str = "install fontconfig and a font, such as Debian's fonts-dejavu-core, on the host or in the image";

const FLAGS: [&str; 23] = [
    "--headless",
    "--remote-debugging-pipe",
    // Chromium's own sandbox needs namespaces, which this one refuses. The whole browser is confined.
    "--no-sandbox",
    // All of a tab's frames then share one process, and one session reaches them.
    "--disable-site-isolation-trials",
    "--disable-features=IsolateOrigins,site-per-process,IsolateSandboxedIframes,BackForwardCache,\
     HttpsUpgrades,Translate,OptimizationHints,MediaRouter,AutofillServerCommunication,\
     NetworkTimeServiceQuerying,PaintHolding,RenderDocument",
    // Bare mode has no `/dev/shm`.
    "--disable-dev-shm-usage",
    "--disk-cache-size=16777216",
    "--disable-gpu",
    "--enable-unsafe-swiftshader",
    "--disable-breakpad",
    "--disable-smooth-scrolling",
    "--disable-popup-blocking",
    "--disable-renderer-backgrounding",
    "--disable-background-timer-throttling",
    "--password-store=basic",
    "--mute-audio",
    // The browser sends nothing of its own accord.
    "--disable-background-networking",
    "--disable-component-update",
    "--component-updater=url-source=about:blank",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "about:blank",
];

/// A browser process, and the end of what it has printed.
pub(super) struct Launched {
    pub(super) connection: Connection,
    log: Arc<Mutex<Vec<u8>>>,
}

pub(super) async fn launch(sandbox: &ToolContext, gateway: &Gateway) -> Result<Launched> {
    check_limits(sandbox.policy())?;
    let settings = gateway.browser_settings();
    let shell = ["/bin/sh", "-c", include_str!("scripts/launch.sh"), "sh"];
    let mut argv: Vec<String> = shell.into_iter().chain(FLAGS).map(str::to_owned).collect();
    argv.extend(network_flags(settings.as_ref()));

    let mut process = sandbox.spawn(argv).await?;
    let (Some(input), Some(output)) = (process.stdin.take(), process.stdout.take()) else {
        process.kill();
        return Err(Error::unsupported("a process with pipes"));
    };
    let log = Arc::default();
    tokio::spawn(keep_log(process.stderr.take(), Arc::clone(&log)));

    let mut state = State::default();
    state.proxy_login = settings.and_then(|settings| settings.login);
    Ok(Launched { connection: Connection::new(input, output, process.control(), state), log })
}

fn check_limits(policy: &ResolvedPolicy) -> Result<()> {
    let cure = "the user must raise that limit, or use the profile `browser`";
    if policy.processes < MIN_PROCESSES {
        let cause = format!(
            "the browser needs `processes` of {MIN_PROCESSES} or more, not {}",
            policy.processes
        );
        return Err(Error::config(cause, cure));
    }
    if policy.memory.bytes() < MIN_MEMORY_BYTES {
        let cause = format!("the browser needs `memory` of 512MiB or more, not {}", policy.memory);
        return Err(Error::config(cause, cure));
    }
    Ok(())
}

fn network_flags(settings: Option<&BrowserSettings>) -> Vec<String> {
    let Some(settings) = settings else {
        return vec!["--no-proxy-server".to_owned()];
    };
    // By default a link-local address skips the proxy too, where its refusal would go unrecorded.
    let direct = settings.direct_hosts.join(";").replace("::1", "[::1]");
    let mut flags = vec![
        format!("--proxy-server={}", settings.proxy),
        format!("--proxy-bypass-list=<-loopback>;{direct};*.localhost"),
    ];
    // Chromium reads no file of extra roots. This makes it accept the gateway's key, and no other.
    if let Some(hash) = &settings.server_key_hash {
        flags.push(format!("--ignore-certificate-errors-spki-list={hash}"));
    }
    flags
}

async fn keep_log(stream: Option<OutputStream>, log: Arc<Mutex<Vec<u8>>>) {
    let Some(mut stream) = stream else { return };
    let mut chunk = [0; MAX_LOG_BYTES];
    while let Ok(count @ 1..) = stream.read(&mut chunk).await {
        let mut log = lock(&log);
        log.extend_from_slice(&chunk[..count]);
        let excess = log.len().saturating_sub(MAX_LOG_BYTES);
        log.drain(..excess);
    }
}

impl Launched {
    /// Gives the browser the settings that hold for all its tabs.
    pub(super) async fn configure(&self, sandbox: &ToolContext) -> Step<()> {
        let connection = &self.connection;
        let downloads = real_path(sandbox, "~/Downloads").await?;
        let behaviour =
            json!({ "behavior": "allow", "downloadPath": downloads, "eventsEnabled": true });
        connection.call_browser("Browser.setDownloadBehavior", behaviour).await?;
        // The clipboard is the headless browser's own, and apps' Copy buttons fail without it.
        let permissions =
            json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] });
        connection.call_browser("Browser.grantPermissions", permissions).await?;

        let has_login = connection.state().borrow().proxy_login.is_some();
        if has_login {
            connection.call_browser("Fetch.enable", json!({ "handleAuthRequests": true })).await?;
        }
        let attach = json!({
            "autoAttach": true,
            "waitForDebuggerOnStart": true,
            "flatten": true,
            "filter": [{ "type": "page" }],
        });
        connection.call_browser("Target.setAutoAttach", attach).await?;
        Ok(())
    }

    /// Says why the browser has ended, or has not started.
    pub(super) async fn explain_exit(&self, policy: &ResolvedPolicy, cure: &str) -> Error {
        let process = &self.connection.process;
        let exit = match tokio::time::timeout(Duration::from_secs(2), process.wait()).await {
            Ok(Ok(exit)) => Some(exit),
            Ok(Err(error)) => return error,
            Err(_) => None,
        };
        if let Some(limit) = exit.and_then(|exit| exit.limit) {
            let cause = format!("the browser ended at the sandbox's `{limit}` limit");
            return Error::exhausted(cause, format!("{cure}, or have the user raise that limit"));
        }
        if exit.is_some_and(|exit| exit.exit_code == NOT_FOUND) {
            let place = if policy.image.is_some() { "in the image" } else { "on the host" };
            return Error::config(
                "there is no Chromium in the sandbox",
                format!(
                    "the user must install it {place}, such as Debian's chromium-headless-shell \
                     and fonts-dejavu-core, or set `env.CHROME_BIN` to its path"
                ),
            );
        }

        let log = String::from_utf8_lossy(&lock(&self.log)).into_owned();
        let is_fatal = |line: &&str| line.contains("FATAL") || line.contains("error while loading");
        let last_words =
            log.lines().rfind(is_fatal).or(log.lines().next_back()).unwrap_or_default();
        if last_words.to_lowercase().contains("font") {
            return Error::config("the browser has no fonts", FONT_CURE);
        }
        let how = exit.map_or("stopped answering".to_owned(), |exit| {
            format!("ended with {}", exit.exit_code)
        });
        Error::exhausted(
            format!("the browser {how} (its last words: {})", quoted(last_words)),
            cure,
        )
    }
}

/// Returns the absolute path by which a program in the sandbox opens `path`. Its folder must exist.
pub(super) async fn real_path(sandbox: &ToolContext, path: &str) -> Result<String> {
    let (folder, name) = match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => (".", path),
    };
    // In bare mode only a call's own paths are translated, and the working directory is one.
    let output = sandbox.run("pwd").cwd(folder).max_output(8192_u64).check(true).await?;
    Ok(format!("{}/{name}", output.stdout_text().trim_end_matches(['\n', '/'])))
}
