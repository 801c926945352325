//! `serve`.

mod flags;
mod tenants;

use std::net::SocketAddr;

use cagekit::{Error, Result};
use cagekit_server::{Server, Settings, Shared, TenantSettings};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

pub(crate) use self::flags::Serve;
use self::flags::Sharable;
use crate::{failed, output, stop_signal, token};

/// Past these, lines are dropped: a log that nobody reads must not stop the server.
const UNWRITTEN_LINES: usize = 8192;

/// It never looks for a policy file, since others could have written the folder's.
pub(crate) fn serve(flags: Serve) -> Result<i32> {
    cagekit_http::raise_descriptor_limit();
    let _log = log_as_json();
    let runtime = tokio::runtime::Runtime::new().map_err(failed("starting"))?;
    let served = runtime.block_on(async {
        let (stop, address) = (stop_signal()?, SocketAddr::new(flags.listen, flags.port));
        let server = Server::new(settings(flags).await?).await?;
        let listening = format!("listening on {address}");
        let listener = cagekit_http::listen(address).map_err(failed(&listening))?;
        if !address.ip().is_loopback() {
            output::note(
                "tokens and files cross the network unencrypted; put a proxy with TLS in front",
            );
        }
        output::note(format!(
            "serving at http://{}",
            listener.local_addr().map_err(failed(&listening))?
        ));
        server.serve(listener, stop).await;
        Ok(0)
    });
    runtime.shutdown_background();
    served
}

async fn settings(flags: Serve) -> Result<Settings> {
    let policy = flags.options.over(&flags.options.named_file()?)?;
    let usual = || cagekit_core::host::data_folder().map(|folder| folder.join("server"));
    let homeless = || Error::config("there is no home folder to keep data in", "pass `--data`");
    let data = flags.data.or_else(usual).ok_or_else(homeless)?;
    let data = std::path::absolute(data).map_err(failed("finding the data folder"))?;
    let tenants = match &flags.tenants {
        Some(path) => tenants::read(path)?,
        None => vec![TenantSettings {
            name: "default".to_owned(),
            token: token::given_or_new()?,
            persistent_workspace: flags.persistent_workspace,
            metrics: true,
            max_sandboxes: None,
        }],
    };
    let private_files = flags.tenants.iter().map(std::path::absolute).collect::<Result<_, _>>();
    let mut settings = Settings {
        private_files: private_files.map_err(failed("finding the file of tenants"))?,
        trusted_files: Vec::new(),
        private_values: Vec::new(),
        policy,
        tenants,
        data,
        audit: None,
        shared: Shared {
            mounts: flags.tenants_share.contains(&Sharable::Mounts),
            processes: flags.tenants_share.contains(&Sharable::Processes),
        },
        hosts: flags.allow_host,
        limits: flags.caps.into(),
    };
    if let Some(address) = flags.audit_postgres {
        use_postgres(&mut settings, address).await?;
    }
    Ok(settings)
}

#[cfg(feature = "postgres")]
async fn use_postgres(settings: &mut Settings, address: String) -> Result<()> {
    use cagekit::audit::PostgresSink;

    settings.audit = Some(std::sync::Arc::new(PostgresSink::connect(&address).await?));
    let files = PostgresSink::files_in(&address)?;
    settings.trusted_files.extend(files.certificates);
    settings.private_files.extend(files.key);
    settings.private_values.push(address);
    Ok(())
}

#[cfg(not(feature = "postgres"))]
async fn use_postgres(_: &mut Settings, _: String) -> Result<()> {
    Err(Error::config("this build leaves PostgreSQL out", "turn on the cargo feature `postgres`"))
}

/// What is still unwritten is flushed when the result is dropped.
fn log_as_json() -> WorkerGuard {
    let queue = NonBlockingBuilder::default().buffered_lines_limit(UNWRITTEN_LINES);
    let (writer, guard) = queue.finish(std::io::stderr());
    let format = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    let _ = format.with_current_span(false).with_span_list(false).with_writer(writer).try_init();
    guard
}
