//! Stands in for the certificate authority in a build without TLS interception.

use std::convert::Infallible;
use std::io;

use cagekit_core::Connection;

use crate::rules::destination::Host;

/// A type that has no values: [`Self::new`] always fails.
pub(crate) struct CertificateAuthority {
    pub(crate) certificate_pem: String,
    uninhabited: Infallible,
}

impl CertificateAuthority {
    pub(crate) fn new() -> io::Result<Self> {
        Err(io::Error::other("this build of cagekit lacks the cargo feature `tls-interception`"))
    }

    pub(crate) fn server_key_hash(&self) -> String {
        match self.uninhabited {}
    }

    pub(crate) async fn impersonate(&self, _: &Host, _: Connection) -> io::Result<Connection> {
        match self.uninhabited {}
    }
}
