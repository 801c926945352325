//! Which PostgreSQL server to trust, and the client's own certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::host::WritableGrants;
use crate::text::shown;
use crate::{Error, Result};

/// libpq's default for `sslrootcert`, in the home folder.
const DEFAULT_ROOT: &str = ".postgresql/root.crt";

/// The files that a connection's settings name.
#[derive(Debug, Default)]
pub struct TlsFiles {
    /// No sandbox may write these.
    pub certificates: Vec<PathBuf>,
    /// No sandbox may read or write this.
    pub key: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Tls {
    /// `sslrootcert`
    pub(super) root_certificate: Option<String>,
    /// `sslcert`
    pub(super) certificate: Option<String>,
    /// `sslkey`
    pub(super) key: Option<String>,
    /// Whether [`DEFAULT_ROOT`] takes the place of the system's authorities, if it exists.
    pub(super) reads_default_root: bool,
    /// `sslmode=verify-ca`
    pub(super) accepts_any_name: bool,
    /// `sslsni=0`
    pub(super) hides_name: bool,
    /// `ssl_min_protocol_version=TLSv1.3`
    pub(super) needs_version_1_3: bool,
    /// `sslnegotiation=direct`
    pub(super) is_direct: bool,
}

impl Tls {
    pub(super) fn names_system_roots(&self) -> bool {
        self.root_certificate.as_deref() == Some("system")
    }

    pub(super) fn client_config(&self) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "the gateway uses it too, and it builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let only_1_3 = [&rustls::version::TLS13];
        let versions = if self.needs_version_1_3 { &only_1_3 } else { rustls::DEFAULT_VERSIONS };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| Error::config(format!("TLS cannot start: {error}"), "report this"))?;

        let builder = match self.own_roots()? {
            Some(roots) if self.accepts_any_name => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyNameVerifier { roots, algorithms })),
            Some(roots) => builder.with_root_certificates(roots),
            // Anyone can get a certificate from a public authority, so the name is always checked.
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                builder.with_root_certificates(roots)
            }
        };
        let mut config = match self.client_certificate()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| {
                let cause = format!("`sslkey` cannot be used with `sslcert` ({error})");
                Error::config(cause, "name the certificate's own key")
            })?,
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = !self.hides_name;
        if self.is_direct {
            // A server refuses a direct handshake that does not name the protocol.
            config.alpn_protocols = vec![b"postgresql".to_vec()];
        }
        Ok(config)
    }

    pub(super) fn files(&self) -> TlsFiles {
        let mut certificates = Vec::from_iter(self.root_file());
        certificates.extend(self.certificate.as_ref().map(PathBuf::from));
        TlsFiles { certificates, key: self.key.as_ref().map(PathBuf::from) }
    }

    fn root_file(&self) -> Option<PathBuf> {
        let default = std::env::home_dir().map(|home| home.join(DEFAULT_ROOT));
        match &self.root_certificate {
            Some(_) if self.names_system_roots() => None,
            Some(path) => Some(path.into()),
            None => default.filter(|path| self.reads_default_root && path.exists()),
        }
    }

    /// The authorities that the user chose in place of the system's.
    fn own_roots(&self) -> Result<Option<RootCertStore>> {
        const KEY: &str = "`sslrootcert`";
        let Some(path) = self.root_file() else { return Ok(None) };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(KEY, &path)?);
        if roots.is_empty() {
            return Err(not_pem(KEY, &path, "certificate"));
        }
        Ok(Some(roots))
    }

    fn client_certificate(
        &self,
    ) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
        let (certificate, key) = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => (Path::new(certificate), Path::new(key)),
            (None, None) => return Ok(None),
            _ => return Err(Error::config("`sslcert` and `sslkey` go together", "give both")),
        };
        let private_key = PrivateKeyDer::from_pem_slice(&read("`sslkey`", key)?)
            .map_err(|_| not_pem("`sslkey`", key, "unencrypted key"))?;
        Ok(Some((certificates("`sslcert`", certificate)?, private_key)))
    }
}

fn certificates(key: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(key, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(not_pem(key, path, "certificate")),
    }
}

/// A sandbox that could write the file could choose the server that gets the password.
fn read(key: &'static str, path: &Path) -> Result<Vec<u8>> {
    WritableGrants::of_earlier_sandboxes().read_trusted(key, path)?.ok_or_else(|| {
        let cause = format!("{key} {} is not a file that can be read", shown(path));
        Error::config(cause, "check the path and its permissions")
    })
}

fn not_pem(key: &str, path: &Path, what: &str) -> Error {
    Error::config(format!("{key} {} holds no {what}", shown(path)), "name a file in PEM format")
}

/// Checks all that the usual verifier does, but for the name in the certificate.
#[derive(Debug)]
struct AnyNameVerifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyNameVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(end_entity)?,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
