//! One sandbox's certificate authority. Its key never leaves this process's memory.

use std::io;
use std::sync::Arc;

use cagekit_core::Connection;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::rules::destination::Host;
use crate::tls::trust;

pub(crate) struct Authority {
    pub(crate) certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

fn parameters(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    parameters.not_after = parameters.not_before + Duration::days(365);
    Ok(parameters)
}

impl Authority {
    pub(crate) fn new() -> io::Result<Self> {
        let made = || -> Result<Self, rcgen::Error> {
            let mut own = parameters("cagekit sandbox authority", Vec::new())?;
            own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            let key = KeyPair::generate()?;
            let certificate = trust::pem(own.self_signed(&key)?.der());
            Ok(Self { certificate, issuer: Issuer::new(own, key) })
        };
        made().map_err(io::Error::other)
    }

    /// Answers a client's TLS as `host`.
    pub(crate) async fn impersonate(
        &self,
        host: &Host,
        client: Connection,
    ) -> io::Result<Connection> {
        let config = self.config_for(host).map_err(io::Error::other)?;
        Ok(Box::new(TlsAcceptor::from(Arc::new(config)).accept(client).await?))
    }

    fn config_for(
        &self,
        host: &Host,
    ) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let mut leaf = parameters("cagekit gateway", vec![host.bare()])?;
        // Python 3.13 insists on these.
        leaf.use_authority_key_identifier_extension = true;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(trust::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    }
}
