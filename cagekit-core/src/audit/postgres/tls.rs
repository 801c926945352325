//! TLS for PostgreSQL: which certificate authorities to trust, and the client's own certificate.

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
    /// The files of `sslrootcert` and `sslcert`. No sandbox may write them.
    pub certificates: Vec<PathBuf>,
    /// The file of `sslkey`. No sandbox may read or write it.
    pub key: Option<PathBuf>,
}

/// The TLS settings of a connection string.
#[derive(Default)]
pub(super) struct TlsSettings {
    /// The value of `sslrootcert`: a file of certificate authorities, or `system`.
    pub(super) root_certificate: Option<String>,
    /// The value of `sslcert`: the file of the client's certificate.
    pub(super) certificate: Option<String>,
    /// The value of `sslkey`: the file of the client's private key.
    pub(super) key: Option<String>,
    /// Whether [`DEFAULT_ROOT`] takes the place of the system's authorities, if it exists.
    pub(super) reads_default_root: bool,
    /// Whether the host name in the server's certificate goes unchecked (`sslmode=verify-ca`).
    /// This applies only with a custom root file: with the system's roots, it is always checked.
    pub(super) skips_name_check: bool,
    /// Whether the host name is left out of the handshake (`sslsni=0`).
    pub(super) disables_sni: bool,
    /// Whether older versions of TLS are refused (`ssl_min_protocol_version=TLSv1.3`).
    pub(super) requires_tls_1_3: bool,
    /// Whether the handshake starts without asking the server first (`sslnegotiation=direct`).
    pub(super) uses_direct_handshake: bool,
}

impl TlsSettings {
    pub(super) fn uses_system_roots(&self) -> bool {
        self.root_certificate.as_deref() == Some("system")
    }

    pub(super) fn client_config(&self) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "the gateway uses `ring` too, and it builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let only_1_3 = [&rustls::version::TLS13];
        let versions = if self.requires_tls_1_3 { &only_1_3 } else { rustls::DEFAULT_VERSIONS };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| Error::config(format!("TLS cannot start: {error}"), "report this"))?;

        let builder = match self.custom_roots()? {
            Some(roots) if self.skips_name_check => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyNameVerifier { roots, algorithms })),
            Some(roots) => builder.with_root_certificates(roots),
            // With the system's authorities the name is always checked, because anyone can get a
            // certificate from a public authority.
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
        config.enable_sni = !self.disables_sni;
        if self.uses_direct_handshake {
            // A server refuses a direct handshake that does not name the protocol.
            config.alpn_protocols = vec![b"postgresql".to_vec()];
        }
        Ok(config)
    }

    pub(super) fn files(&self) -> TlsFiles {
        let mut certificates = Vec::new();
        if let Some(root) = self.root_file() {
            certificates.push(root);
        }
        if let Some(certificate) = &self.certificate {
            certificates.push(PathBuf::from(certificate));
        }
        TlsFiles { certificates, key: self.key.as_ref().map(PathBuf::from) }
    }

    /// The file of certificate authorities, or `None` to use the system's.
    fn root_file(&self) -> Option<PathBuf> {
        let default = std::env::home_dir().map(|home| home.join(DEFAULT_ROOT));
        match &self.root_certificate {
            Some(_) if self.uses_system_roots() => None,
            Some(path) => Some(path.into()),
            None => default.filter(|path| self.reads_default_root && path.exists()),
        }
    }

    /// Loads the certificate authorities that the user chose in place of the system's.
    fn custom_roots(&self) -> Result<Option<RootCertStore>> {
        const SETTING: &str = "`sslrootcert`";
        let Some(path) = self.root_file() else { return Ok(None) };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(read_certificates(SETTING, &path)?);
        if roots.is_empty() {
            return Err(not_pem_error(SETTING, &path, "certificate"));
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
        let private_key = PrivateKeyDer::from_pem_slice(&read_trusted_file("`sslkey`", key)?)
            .map_err(|_| not_pem_error("`sslkey`", key, "unencrypted key"))?;
        Ok(Some((read_certificates("`sslcert`", certificate)?, private_key)))
    }
}

/// Reads the certificates in a PEM file. `setting` names the file in errors.
fn read_certificates(setting: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read_trusted_file(setting, path)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(not_pem_error(setting, path, "certificate")),
    }
}

/// Reads a file, unless a sandbox could have written it. Such a sandbox could choose the server
/// that gets the password.
fn read_trusted_file(setting: &'static str, path: &Path) -> Result<Vec<u8>> {
    WritableGrants::of_earlier_sandboxes().read_trusted(setting, path)?.ok_or_else(|| {
        let cause = format!("{setting} {} is not a file that can be read", shown(path));
        Error::config(cause, "check the path and its permissions")
    })
}

fn not_pem_error(setting: &str, path: &Path, expected: &str) -> Error {
    Error::config(
        format!("{setting} {} holds no {expected}", shown(path)),
        "name a file in PEM format",
    )
}

/// A verifier for `sslmode=verify-ca`. It makes all the usual checks except that of the host name.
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
