//! Sockets, as the guest holds them for the host.

use std::net::SocketAddrV4;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::{Connection, Datagrams, Error, FileError, Loopback, Result};
use cagekit_guest::wire::{Failure, Lane, Outcome, Request, Socket};

use crate::mux::connection::Link;
use crate::mux::lanes::{Call, CancelOnDrop};

pub(crate) struct LinkedLoopback {
    pub(crate) link: Arc<Link>,
    pub(crate) is_private: bool,
}

impl LinkedLoopback {
    /// Gives the socket's own address too.
    async fn open(&self, socket: Socket) -> Result<(SocketAddrV4, Connection)> {
        let call = Call::open(&self.link, Request::Socket(socket)).await?;
        let mut opening = CancelOnDrop(Some(call.clone()));
        let Some(address) = call.stream.connected().await? else {
            return Err(failure(&call, socket).await);
        };
        opening.0 = None;
        Ok((address, Box::new(tokio::io::join(call.reader(Lane::Output), call.writer()))))
    }

    async fn patiently<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let late = || Error::exhausted("the sandbox did not open a socket in time", "try again");
        cagekit_core::deadline::within(self.link.patience, call)
            .await
            .unwrap_or_else(|| Err(late()))
    }
}

async fn failure(call: &Call, socket: Socket) -> Error {
    match (call.stream.outcome().await, socket) {
        (Err(error), _) => error,
        (Ok(Err(Failure::File(errno))), Socket::Connect(port)) => {
            let cure = "start a server on that port in the sandbox";
            FileError::from_errno(errno, &format!("port {port}"))
                .because("nothing answers", cure)
                .into()
        }
        (Ok(Err(Failure::File(errno))), _) => Error::exhausted(
            format!("the sandbox could not open the socket {socket:?} (errno {errno})"),
            "free that port, or close some connections",
        ),
        _ => call.refuse("the wrong answer to a socket call"),
    }
}

#[async_trait]
impl Loopback for LinkedLoopback {
    fn is_private(&self) -> bool {
        self.is_private
    }

    async fn listen(&self, address: SocketAddrV4) -> Result<()> {
        let socket = Socket::Listen(address);
        let call = Call::open(&self.link, Request::Socket(socket)).await?;
        match self.patiently(call.stream.outcome()).await? {
            Ok(Outcome::Done) => Ok(()),
            _ => Err(failure(&call, socket).await),
        }
    }

    async fn accept(&self) -> Result<(SocketAddrV4, Connection)> {
        self.open(Socket::Accept).await
    }

    async fn connect(&self, port: u16) -> Result<Connection> {
        Ok(self.patiently(self.open(Socket::Connect(port))).await?.1)
    }

    async fn datagrams(&self, address: SocketAddrV4) -> Result<Datagrams> {
        Ok(Datagrams::new(self.patiently(self.open(Socket::Datagrams(address))).await?.1))
    }
}
