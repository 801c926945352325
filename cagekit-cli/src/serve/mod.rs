//! `cagekit serve`: runs the server of the crate `cagekit-server`.
//!
//! This module only turns the command line (`flags`) and the tenants file (`tenants`) into that
//! server's settings, and sets up its log.

mod flags;
mod tenants;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use cagekit::{Error, Result};
use cagekit_core::text::shown;
use cagekit_http::Tls;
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
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    let server = Server::new(settings).await?;

    let action = format!("listening on {address}");
    let listener = cagekit_http::listen(address).map_err(host_error(&action))?;
    if !address.ip().is_loopback() && scheme == "http" {
        output::note(
            "tokens and files cross the network unencrypted; use --tls-cert, or a proxy with TLS",
        );
    }
    let bound_address = listener.local_addr().map_err(host_error(&action))?;
    output::note(format!("serving at {scheme}://{bound_address}"));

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
            profiles: None,
        }],
    };

    let mut private_files = Vec::new();
    for path in [&flags.tenants, &flags.tls_key].into_iter().flatten() {
        private_files.push(absolute(path)?);
    }
    let mut trusted_files = Vec::new();
    let mut tls = None;
    if let (Some(certificate), Some(key)) = (&flags.tls_cert, &flags.tls_key) {
        trusted_files.push(absolute(certificate)?);
        tls = Some(Tls::from_files(certificate, key)?);
    }

    let mut settings = Settings {
        policy,
        tenants,
        data_folder,
        audit: None,
        private_files,
        trusted_files,
        private_values: Vec::new(),
        sharing: Sharing {
            mounts: flags.tenants_share.contains(&SharedResource::Mounts),
            processes: flags.tenants_share.contains(&SharedResource::Processes),
        },
        allowed_hosts: flags.allow_host,
        port_origin: flags.port_origin,
        tls,
        max_memory_bytes: flags.max_memory.map(|size| size.bytes()),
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
    absolute(&folder)
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(host_error(&format!("finding {}", shown(path))))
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
