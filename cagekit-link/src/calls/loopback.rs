//! Sockets on the sandbox's loopback interface. The guest holds each socket, and relays its bytes
//! to the host.

use std::net::SocketAddrV4;
use std::sync::Arc;

use async_trait::async_trait;
use cagekit_core::{Connection, Datagrams, Error, FileError, Loopback, Result, deadline};
use cagekit_guest::wire::{Failure, Lane, Outcome, Request, Socket};

use crate::mux::connection::Link;
use crate::mux::lanes::Call;

pub(crate) struct LinkedLoopback {
    pub(crate) link: Arc<Link>,
    /// False in bare mode, where the sandbox shares the host's loopback interface.
    pub(crate) is_private: bool,
}

impl LinkedLoopback {
    /// Opens a socket. Returns the address that it was reached at, and its byte stream.
    async fn open(&self, socket: Socket) -> Result<(SocketAddrV4, Connection)> {
        let call = Call::open(&self.link, Request::Socket(socket)).await?;
        let cancel_guard = call.cancel_on_drop();
        let Some(address) = call.stream.connected().await? else {
            return Err(socket_error(&call, socket).await);
        };
        cancel_guard.disarm();

        let connection = tokio::io::join(call.reader(Lane::Output), call.writer());
        Ok((address, Box::new(connection)))
    }

    async fn with_timeout<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        deadline::within(self.link.stall_timeout, call).await.unwrap_or_else(|| {
            Err(Error::exhausted("the sandbox did not open a socket in time", "try again"))
        })
    }
}

/// Waits for the outcome of a socket call that has failed, and turns it into an error.
async fn socket_error(call: &Call, socket: Socket) -> Error {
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
        _ => call.abort_link("the wrong answer to a socket call"),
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
        match self.with_timeout(call.stream.outcome()).await? {
            Ok(Outcome::Done) => Ok(()),
            _ => Err(socket_error(&call, socket).await),
        }
    }

    async fn accept(&self) -> Result<(SocketAddrV4, Connection)> {
        self.open(Socket::Accept).await
    }

    async fn connect(&self, port: u16) -> Result<Connection> {
        let (_, connection) = self.with_timeout(self.open(Socket::Connect(port))).await?;
        Ok(connection)
    }

    async fn datagrams(&self, address: SocketAddrV4) -> Result<Datagrams> {
        let (_, connection) = self.with_timeout(self.open(Socket::Datagrams(address))).await?;
        Ok(Datagrams::new(connection))
    }
}
