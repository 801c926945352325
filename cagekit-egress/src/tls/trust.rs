//! The host's trust store, and TLS connections to servers.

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

/// How long the trust store is cached. Reading it takes longer than starting a sandbox.
const CACHE_LIFETIME: Duration = Duration::from_secs(60);

/// The bytes that make one line of 64 characters in a PEM file.
const PEM_LINE_BYTES: usize = 48;

/// The root certificates that the host trusts.
pub(crate) struct TrustStore {
    /// Every root certificate in PEM form, for the clients inside the sandbox.
    pub(crate) bundle: String,
    connector: TlsConnector,
}

struct CachedStore {
    loaded_at: Instant,
    /// The values that `SSL_CERT_FILE` and `SSL_CERT_DIR` had.
    settings: [Option<OsString>; 2],
    store: Arc<TrustStore>,
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds anywhere"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub(crate) fn to_pem(certificate: &[u8]) -> String {
    let lines: Vec<String> =
        certificate.chunks(PEM_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

impl TrustStore {
    /// Returns the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    pub(crate) async fn get() -> io::Result<Arc<Self>> {
        static CACHE: PerProcess<Mutex<Option<CachedStore>>> = PerProcess::new();

        let settings = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(std::env::var_os);
        if let Some(cached) = &*lock(CACHE.get())
            && cached.loaded_at.elapsed() < CACHE_LIFETIME
            && cached.settings == settings
        {
            return Ok(Arc::clone(&cached.store));
        }

        let store = Arc::new(tokio::task::spawn_blocking(Self::load).await??);
        let cached = CachedStore { loaded_at: Instant::now(), settings, store: Arc::clone(&store) };
        *lock(CACHE.get()) = Some(cached);
        Ok(store)
    }

    fn load() -> io::Result<Self> {
        // A root that cannot be read is left out, which errs on the safe side. Only a shortage of
        // resources, such as file descriptors, is an error.
        let loaded = rustls_native_certs::load_native_certs();
        for error in loaded.errors {
            if let rustls_native_certs::ErrorKind::Io { inner, .. } = error.kind
                && cagekit_core::host::is_shortage(&inner)
            {
                return Err(inner);
            }
        }

        let certificates = loaded.certs;
        let bundle = certificates.iter().map(|certificate| to_pem(certificate)).collect();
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

/// Checks that no sandbox can do harm through the paths in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
///
/// If `sends_credentials` is true, a path that a sandbox controls is refused: by adding a root
/// there, it could have a credential sent to an impostor. Otherwise such a path is accepted if it
/// is an existing file or folder. Anything else is refused, as a named pipe would hang the start.
pub(crate) fn check_settings(policy: &ResolvedPolicy, sends_credentials: bool) -> Result<()> {
    let writable = policy.writable_grants().and_earlier();
    let mut paths = Vec::new();
    if let Some(file) = path_in_variable("SSL_CERT_FILE") {
        paths.push(("`SSL_CERT_FILE`", file));
    }
    if let Some(folders) = path_in_variable("SSL_CERT_DIR") {
        for folder in std::env::split_paths(&folders) {
            if !folder.as_os_str().is_empty() {
                paths.push(("`SSL_CERT_DIR`", folder));
            }
        }
    }

    for (variable, path) in paths {
        // A path that does not exist yet counts too, because the store is read again while the
        // sandbox runs.
        let Some(traced) = writable.follow_any_symlinks(variable, &path)? else { continue };
        if sends_credentials || !(traced.is_file() || traced.is_dir()) {
            writable.refuse_untrusted(&traced)?;
        }
    }
    Ok(())
}

/// Starts TLS, and verifies the server's certificate for `host`.
pub(crate) async fn connect_tls(connection: Connection, host: &Host) -> io::Result<Connection> {
    let name = ServerName::try_from(host.without_brackets()).map_err(io::Error::other)?;
    Ok(Box::new(TrustStore::get().await?.connector.connect(name, connection).await?))
}
