//! A sandbox's loopback as the host sees it, and what the allowlist refuses.

use std::net::SocketAddrV4;
use std::{fmt, io};

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::Result;

/// Where the gateway puts its files inside. No mount can cover this folder, and nothing is in the
/// habit of emptying it.
#[doc(hidden)]
pub const OWN_FOLDER: &str = "/dev/shm/.cagekit";

/// A connection or a lookup that the network policy refused.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Denial {
    /// The name or the address that was asked for.
    pub host: String,
    /// The port, unless it was a lookup.
    pub port: Option<u16>,
    /// Why it was refused.
    pub reason: String,
    /// The entry of `network` that would allow it, if one would.
    pub rule: Option<String>,
}

impl Denial {
    /// A refusal that no rule would lift.
    pub fn new(host: String, port: Option<u16>, reason: impl Into<String>) -> Self {
        Self { host, port, reason: reason.into(), rule: None }
    }

    /// Names the rule that would.
    #[must_use]
    pub fn allowed_by(self, rule: String) -> Self {
        Self { rule: Some(rule), ..self }
    }

    /// The refusal, for a model.
    pub fn advice(&self) -> String {
        format!("[Network: {self}. Only the user can change that, so do not retry.]")
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(f, " port {port}"))?;
        write!(f, " was refused because {}", self.reason)?;
        self.rule.iter().try_for_each(|rule| write!(f, "; to allow it, add `{rule}` to `network`"))
    }
}

/// Bytes in both directions.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A TCP connection. Shutting it down closes the writing half alone.
pub type Connection = Box<dyn Duplex>;

/// Sockets on a sandbox's loopback that the host holds. It does not keep the sandbox open.
#[async_trait]
pub trait Loopback: Send + Sync + 'static {
    /// Whether it is the sandbox's alone. If not, it gets no DNS server, and its proxy a password.
    fn is_private(&self) -> bool {
        true
    }

    /// Listens at an address, if it does not already, until the sandbox closes.
    async fn listen(&self, address: SocketAddrV4) -> Result<()>;

    /// The next connection to any of those, with the address that the sandbox says it was made to.
    async fn accept(&self) -> Result<(SocketAddrV4, Connection)>;

    /// Connects to a server inside.
    async fn connect(&self, port: u16) -> Result<Connection>;

    /// Binds a UDP socket.
    async fn datagrams(&self, address: SocketAddrV4) -> Result<Datagrams>;
}

/// A UDP socket, carried over a byte stream.
///
/// Each datagram travels as its peer's address, that port, its length and its bytes, big-endian.
pub struct Datagrams(Connection);

impl Datagrams {
    /// Wraps the stream.
    pub fn new(stream: Connection) -> Self {
        Self(stream)
    }

    /// The next datagram, and who sent it.
    pub async fn receive(&mut self) -> io::Result<(Vec<u8>, SocketAddrV4)> {
        let peer = SocketAddrV4::new(self.0.read_u32().await?.into(), self.0.read_u16().await?);
        let mut bytes = vec![0; self.0.read_u16().await?.into()];
        self.0.read_exact(&mut bytes).await.map(|_| (bytes, peer))
    }

    /// Sends one.
    pub async fn send(&mut self, bytes: &[u8], peer: SocketAddrV4) -> io::Result<()> {
        let length = u16::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes();
        let record = [&peer.ip().octets()[..], &peer.port().to_be_bytes(), &length, bytes].concat();
        self.0.write_all(&record).await
    }
}

impl fmt::Debug for Datagrams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Datagrams").finish_non_exhaustive()
    }
}
