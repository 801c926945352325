//! The host's trust store, and TLS to a server.

use std::ffi::OsString;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::host::path_in_variable;
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::PerProcess;
use cagekit_core::{Connection, Result};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::lock;
use crate::rules::destination::Host;

/// Reading the store takes longer than starting a sandbox.
const FRESH_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Trust {
    /// Every root, for the clients inside.
    pub(crate) bundle: String,
    connector: TlsConnector,
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds in seconds anywhere")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub(crate) fn pem(certificate: &[u8]) -> String {
    let lines = Vec::from_iter(certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

impl Trust {
    /// The system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    pub(crate) async fn get() -> io::Result<Arc<Self>> {
        type Reading = (Instant, [Option<OsString>; 2], Arc<Trust>);
        static LAST: PerProcess<Mutex<Option<Reading>>> = PerProcess::new();
        let settings = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(std::env::var_os);
        if let Some((read_at, read_with, trust)) = &*lock(LAST.get())
            && read_at.elapsed() < FRESH_FOR
            && *read_with == settings
        {
            return Ok(Arc::clone(trust));
        }
        let trust = Arc::new(tokio::task::spawn_blocking(Self::read).await??);
        *lock(LAST.get()) = Some((Instant::now(), settings, Arc::clone(&trust)));
        Ok(trust)
    }

    fn read() -> io::Result<Self> {
        // A root that cannot be read is not trusted, which is the safe side.
        let found = rustls_native_certs::load_native_certs();
        for error in found.errors {
            if let rustls_native_certs::ErrorKind::Io { inner, .. } = error.kind
                && cagekit_core::host::is_shortage(&inner)
            {
                return Err(inner);
            }
        }
        let certificates = found.certs;
        let bundle = certificates.iter().map(|certificate| pem(certificate)).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { bundle, connector: Arc::new(config).into() })
    }
}

/// Checks the paths in `SSL_CERT_FILE` and `SSL_CERT_DIR`. A sandbox that could add a root there
/// could have a credential sent to an impostor, and one that left a pipe there would hang the start.
pub(crate) fn check_settings(policy: &ResolvedPolicy, sends_credentials: bool) -> Result<()> {
    let writable = policy.writable_grants().and_earlier();
    let mut paths =
        Vec::from_iter(path_in_variable("SSL_CERT_FILE").map(|it| ("`SSL_CERT_FILE`", it)));
    if let Some(folders) = path_in_variable("SSL_CERT_DIR") {
        let folders = std::env::split_paths(&folders).filter(|it| !it.as_os_str().is_empty());
        paths.extend(folders.map(|folder| ("`SSL_CERT_DIR`", folder)));
    }
    for (what, path) in paths {
        // The store is read again while the sandbox runs, so a path that is missing now counts too.
        let Some(found) = writable.trace(what, &path)? else { continue };
        if sends_credentials || !(found.is_file() || found.is_dir()) {
            writable.refuse_untrusted(&found)?;
        }
    }
    Ok(())
}

/// Starts TLS, and verifies the server's certificate for `host`.
pub(crate) async fn secure(plain: Connection, host: &Host) -> io::Result<Connection> {
    let name = ServerName::try_from(host.bare()).map_err(io::Error::other)?;
    Ok(Box::new(Trust::get().await?.connector.connect(name, plain).await?))
}
