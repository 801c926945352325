//! One sandbox's certificate authority. Its key never leaves this process's memory.

use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit_core::Connection;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use ring::digest::{SHA256, digest};
use time::{Duration, OffsetDateTime};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::rules::destination::Host;
use crate::tls::trust;

const VALIDITY: Duration = Duration::days(365);

/// How long before its creation a certificate becomes valid.
const BACKDATING: Duration = Duration::days(1);

/// Signs a certificate for each host whose TLS the gateway intercepts.
pub(crate) struct CertificateAuthority {
    /// The root certificate, which the clients inside the sandbox must trust.
    pub(crate) certificate_pem: String,
    issuer: Issuer<'static, KeyPair>,
    /// The key of every host's certificate. A client that takes no extra roots can trust this.
    server_key: KeyPair,
}

fn parameters(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.not_before = OffsetDateTime::now_utc() - BACKDATING;
    parameters.not_after = parameters.not_before + VALIDITY;
    Ok(parameters)
}

impl CertificateAuthority {
    pub(crate) fn new() -> io::Result<Self> {
        Self::generate().map_err(io::Error::other)
    }

    fn generate() -> Result<Self, rcgen::Error> {
        let mut root = parameters("cagekit sandbox authority", Vec::new())?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];

        let key = KeyPair::generate()?;
        let certificate_pem = trust::to_pem(root.self_signed(&key)?.der());
        Ok(Self {
            certificate_pem,
            issuer: Issuer::new(root, key),
            server_key: KeyPair::generate()?,
        })
    }

    /// The SHA-256 hash of the servers' public key, in base64.
    pub(crate) fn server_key_hash(&self) -> String {
        BASE64_STANDARD.encode(digest(&SHA256, &self.server_key.subject_public_key_info()))
    }

    /// Completes a client's TLS handshake as if this were `host`, and returns the decrypted stream.
    pub(crate) async fn impersonate(
        &self,
        host: &Host,
        client: Connection,
    ) -> io::Result<Connection> {
        let config = self.server_config(host).map_err(io::Error::other)?;
        Ok(Box::new(TlsAcceptor::from(Arc::new(config)).accept(client).await?))
    }

    fn server_config(
        &self,
        host: &Host,
    ) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let mut leaf = parameters("cagekit gateway", vec![host.without_brackets()])?;
        // Python 3.13 rejects a certificate without these extensions.
        leaf.use_authority_key_identifier_extension = true;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];

        let key = &self.server_key;
        let chain = vec![leaf.signed_by(key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(trust::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}
