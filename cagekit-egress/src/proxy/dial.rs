//! The one place where a connection leaves the host: it checks, resolves, checks again and dials.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use cagekit_core::{Connection, Denial};
use hyper::header::HeaderValue;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::proxy::meter::Metered;
use crate::rules::destination::{Destination, Host};
use crate::rules::special_addresses;
use crate::state::Shared;
use crate::tls::trust;

pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(30);

/// Behind a proxy, a host often cannot resolve outside names at all.
const RESOLVE_TIME_BEHIND_A_PROXY: Duration = Duration::from_secs(2);

/// How long an address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 8;

/// Why there is no connection.
#[derive(Debug)]
pub(crate) enum Failure {
    /// It is on record already.
    Denied(Denial),
    Broken(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denial) => denial.fmt(f),
            Self::Broken(why) => f.write_str(why),
        }
    }
}

pub(crate) fn broken(to: &Destination, why: impl fmt::Display) -> Failure {
    Failure::Broken(format!("{to} is allowed, but the connection failed: {why}"))
}

pub(crate) struct Upstream {
    pub(crate) connection: Connection,
    /// Set if it ends at the host's proxy, which takes whole URLs and perhaps this authorization.
    pub(crate) at_proxy: Option<Option<HeaderValue>>,
}

impl Shared {
    pub(crate) async fn dial(
        &self,
        to: &Destination,
        is_plain_http: bool,
    ) -> Result<Upstream, Failure> {
        self.rules.check(to).map_err(|denial| self.deny(denial))?;
        let known = match to.host {
            Host::Address(address) => Some(address),
            Host::Name(_) => self.rules.pinned(&to.host),
        };
        // A pin stands in for DNS, which a proxy would use. Nor is a proxy's loopback the host's.
        let is_direct = self.rules.pinned(&to.host).is_some()
            || known.is_some_and(|address| special_addresses::effective(address).is_loopback());
        let proxy = match is_direct {
            true => None,
            false => self.proxies.find(to, is_plain_http).map_err(|error| broken(to, error))?,
        };
        let patience = if proxy.is_some() { RESOLVE_TIME_BEHIND_A_PROXY } else { CONNECT_TIME };
        let resolved = match known {
            Some(address) => Ok(vec![address]),
            None => self.resolve(&to.host, patience).await,
        };
        let resolved = resolved.map(|found| self.sift(to, found, proxy.is_some()));
        let addresses = match resolved {
            Ok(sifted) => Ok(sifted.map_err(|denial| self.deny(denial))?),
            Err(error) => Err(error),
        };

        let arguments = json!({
            "host": to.host.bare(),
            "port": to.port,
            "addresses": addresses.as_ref().ok(),
            "proxy": proxy.as_ref().map(|proxy| proxy.at.to_string()),
        });
        let report =
            self.observer.connecting(arguments).await.map_err(|error| broken(to, error))?;
        let connecting = async {
            let Some(proxy) = &proxy else { return connect(addresses?, to.port).await };
            connect(self.resolve(&proxy.at.host, CONNECT_TIME).await?, proxy.at.port).await
        };
        let mut connection: Connection = match within(CONNECT_TIME, connecting).await {
            Ok(socket) => Box::new(Metered::new(socket, report)),
            Err(error) => {
                report(json!({ "error": error.to_string(), "bytes_sent": 0, "bytes_received": 0 }));
                return Err(broken(to, error));
            }
        };
        let Some(proxy) = proxy else { return Ok(Upstream { connection, at_proxy: None }) };
        let passing = async {
            if proxy.is_tls {
                connection = trust::secure(connection, &proxy.at.host).await?;
            }
            Ok(match is_plain_http {
                true => Upstream { connection, at_proxy: Some(proxy.authorization) },
                false => {
                    Upstream { connection: proxy.tunnel(connection, to).await?, at_proxy: None }
                }
            })
        };
        within(CONNECT_TIME, passing).await.map_err(|error| broken(to, error))
    }

    /// The addresses that may be dialled. A proxy may pick any, so then all must be allowed.
    fn sift(
        &self,
        to: &Destination,
        found: Vec<IpAddr>,
        needs_all: bool,
    ) -> Result<Vec<IpAddr>, Denial> {
        let check = |address: &IpAddr| self.rules.check_resolved(to, *address);
        let allowed = Vec::from_iter(found.iter().copied().filter(|one| check(one).is_ok()));
        if needs_all || allowed.is_empty() {
            found.iter().try_for_each(check)?;
        }
        Ok(allowed)
    }

    async fn resolve(&self, host: &Host, patience: Duration) -> io::Result<Vec<IpAddr>> {
        use std::net::ToSocketAddrs;
        let name = host.bare();
        within(patience, async {
            // A lookup holds a thread that the whole program shares, and cannot be cancelled.
            let turn = self.lookups.clone().acquire_owned().await.map_err(io::Error::other)?;
            let lookup = move || ((name, 0).to_socket_addrs(), turn).0;
            let found = tokio::task::spawn_blocking(lookup).await??;
            Ok(found.map(|address| address.ip().to_canonical()).collect())
        })
        .await
    }
}

pub(crate) async fn within<T>(
    time: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(time, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

/// A dead IPv6 route must not hold up a live IPv4 one, so the attempts overlap.
async fn connect(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let (first_family, mut other): (Vec<IpAddr>, Vec<IpAddr>) = addresses
        .iter()
        .partition(|address| Some(address.is_ipv4()) == addresses.first().map(IpAddr::is_ipv4));
    other.reverse();
    let in_turn =
        first_family.into_iter().flat_map(|address| [Some(address), other.pop()]).flatten();
    let mut waiting = Vec::from_iter(in_turn.take(MOST_ADDRESSES)).into_iter();

    let mut attempts = JoinSet::new();
    let mut last_error = io::Error::other("the name has no address");
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(Ok(Ok(socket)))) => return socket.set_nodelay(true).map(|()| socket),
            Ok(Some(Ok(Err(error)))) => last_error = error,
            Ok(None | Some(Err(_))) => return Err(last_error),
            Err(_) => {}
        }
    }
}
