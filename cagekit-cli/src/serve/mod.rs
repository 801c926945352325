//! `cagekit serve`: runs the HTTP server of the crate `cagekit-server`.
//!
//! This module only turns the command line (`flags`) and the tenants file (`tenants`) into that
//! server's settings, and sets up its log.

mod flags;
mod tenants;

use std::net::SocketAddr;
use std::path::PathBuf;

use cagekit::{Error, Result};
use cagekit_server::{Server, Settings, Sharing, TenantSettings};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

pub(crate) use self::flags::ServeFlags;
use self::flags::SharedResource;
use crate::host::{host_error, stop_signal};
use crate::{exit_code, output, token};

/// How many log lines may wait to be written. Further lines are dropped, so that a log that nobody
/// reads cannot block the server.
const MAX_QUEUED_LOG_LINES: usize = 8192;

/// Serves until a stop signal arrives.
///
/// `./cagekit.toml` is never read, because someone else could have written it.
pub(crate) fn serve(flags: ServeFlags) -> Result<i32> {
    cagekit_http::raise_descriptor_limit();
    let _log_guard = start_json_log();

    let runtime = tokio::runtime::Runtime::new().map_err(host_error("starting"))?;
    let result = runtime.block_on(run_server(flags));
    runtime.shutdown_background();
    result
}

async fn run_server(flags: ServeFlags) -> Result<i32> {
    let stop = stop_signal()?;
    let address = SocketAddr::new(flags.listen, flags.port);
    let settings = build_settings(flags).await?;
    let server = Server::new(settings).await?;

    let action = format!("listening on {address}");
    let listener = cagekit_http::listen(address).map_err(host_error(&action))?;
    if !address.ip().is_loopback() {
        output::note(
            "tokens and files cross the network unencrypted; put a proxy with TLS in front",
        );
    }
    let bound_address = listener.local_addr().map_err(host_error(&action))?;
    output::note(format!("serving at http://{bound_address}"));

    server.serve(listener, stop).await;
    Ok(exit_code::SUCCESS)
}

async fn build_settings(flags: ServeFlags) -> Result<Settings> {
    let policy = flags.policy.to_policy()?;
    let data_folder = data_folder(flags.data)?;
    let tenants = match &flags.tenants {
        Some(path) => tenants::read(path)?,
        None => vec![TenantSettings {
            name: "default".to_owned(),
            token: token::from_env_or_generate()?,
            persistent_workspace: flags.persistent_workspace,
            metrics: true,
            max_sandboxes: None,
        }],
    };

    let mut private_files = Vec::new();
    if let Some(path) = &flags.tenants {
        let path = std::path::absolute(path).map_err(host_error("finding the file of tenants"))?;
        private_files.push(path);
    }

    let mut settings = Settings {
        policy,
        tenants,
        data_folder,
        audit: None,
        private_files,
        trusted_files: Vec::new(),
        private_values: Vec::new(),
        sharing: Sharing {
            mounts: flags.tenants_share.contains(&SharedResource::Mounts),
            processes: flags.tenants_share.contains(&SharedResource::Processes),
        },
        allowed_hosts: flags.allow_host,
        limits: flags.caps.into(),
    };
    if let Some(url) = flags.audit_postgres {
        use_postgres(&mut settings, url).await?;
    }
    Ok(settings)
}

/// Returns the absolute path of the folder that `--data` names, or of the default one.
fn data_folder(from_flag: Option<PathBuf>) -> Result<PathBuf> {
    let default = || cagekit_core::host::data_folder().map(|folder| folder.join("server"));
    let Some(folder) = from_flag.or_else(default) else {
        return Err(Error::config("there is no home folder to keep data in", "pass `--data`"));
    };
    std::path::absolute(folder).map_err(host_error("finding the data folder"))
}

/// Sends the audit log to PostgreSQL, and protects the connection's URL and files from sandboxes.
#[cfg(feature = "postgres")]
async fn use_postgres(settings: &mut Settings, url: String) -> Result<()> {
    use cagekit::audit::PostgresSink;

    settings.audit = Some(std::sync::Arc::new(PostgresSink::connect(&url).await?));

    let files = PostgresSink::files_in(&url)?;
    settings.trusted_files.extend(files.certificates);
    settings.private_files.extend(files.key);
    settings.private_values.push(url);
    Ok(())
}

#[cfg(not(feature = "postgres"))]
async fn use_postgres(_: &mut Settings, _: String) -> Result<()> {
    Err(Error::config("this build leaves PostgreSQL out", "turn on the cargo feature `postgres`"))
}

/// Logs to standard error, as lines of JSON. Dropping the guard flushes the lines that are queued.
fn start_json_log() -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LOG_LINES)
        .finish(std::io::stderr());
    let _ = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_current_span(false)
        .with_span_list(false)
        .with_writer(writer)
        .try_init();
    guard
}
