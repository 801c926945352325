//! The certificate with which a listener serves TLS.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use cagekit_core::text::shown;
use cagekit_core::{Connection, Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::socket::Socket;

/// A certificate chain with its key, for [`Connections::with_tls`](crate::Connections::with_tls).
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Reads two PEM files. The first has the server's certificate, and then any intermediate ones.
    pub fn from_files(certificates: &Path, key: &Path) -> Result<Self> {
        let unreadable = |what: &str, path: &Path, reason: &dyn fmt::Display| {
            let cause = format!("cannot read a {what} from {}: {reason}", shown(path));
            Error::config(cause, "give a PEM file that is not encrypted")
        };
        let chain: Vec<_> = CertificateDer::pem_file_iter(certificates)
            .and_then(Iterator::collect)
            .map_err(|error| unreadable("certificate", certificates, &error))?;
        if chain.is_empty() {
            return Err(unreadable("certificate", certificates, &"it has none"));
        }
        let key = PrivateKeyDer::from_pem_file(key).map_err(|error| match error {
            pem::Error::NoItemsFound => unreadable("private key", key, &"it has none"),
            error => unreadable("private key", key, &error),
        })?;

        #[allow(deprecated, reason = "the gateway uses `ring` too, and it builds anywhere")]
        let provider = Arc::new(ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| {
                let cause = format!("the certificate and the key cannot be used ({error})");
                Error::config(cause, "give the key that the first certificate was made for")
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }

    pub(crate) async fn accept(&self, socket: Socket) -> Option<Connection> {
        Some(Box::new(self.0.accept(socket).await.ok()?))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
