//! Takes the certificate authority's place in a build without TLS interception.

use std::convert::Infallible;
use std::io;

use cagekit_core::Connection;

use crate::rules::destination::Host;

pub(crate) struct Authority {
    pub(crate) certificate: String,
    never_made: Infallible,
}

impl Authority {
    pub(crate) fn new() -> io::Result<Self> {
        Err(io::Error::other("this build of cagekit lacks the cargo feature `tls-interception`"))
    }

    pub(crate) async fn impersonate(&self, _: &Host, _: Connection) -> io::Result<Connection> {
        match self.never_made {}
    }
}
