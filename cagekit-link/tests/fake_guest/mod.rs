//! A guest that a test scripts, in a boundary that only records what is done to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::policy::Policy;
use cagekit_core::{Result, Sandbox};
use cagekit_guest::wire::{self, Body, Decoder, GREETING, Lane, MAX_REQUEST, ToGuest, ToHost};
use cagekit_link::{Boundary, Options, connect};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// The stream of a link's first call.
pub(crate) const FIRST: u32 = 1;

/// Past every deadline of the host's. The clock is paused, so waiting for it takes no time.
const FOREVER: Duration = Duration::from_secs(24 * 3600);

/// Turns a hang into a failure.
pub(crate) async fn finishes<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(FOREVER, future).await.expect("the host hung")
}

pub(crate) fn messages(stream: u32, messages: &[ToHost]) -> Vec<u8> {
    let mut bytes = Vec::new();
    messages.iter().for_each(|message| wire::put_message(&mut bytes, stream, message));
    bytes
}

pub(crate) fn data(lane: Lane, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::put_data(&mut bytes, FIRST, lane, content);
    bytes
}

/// A frame that need not be valid, nor as long as it claims.
pub(crate) fn raw_frame(length: usize, tag: u8, body: &[u8]) -> Vec<u8> {
    [&u32::try_from(length).unwrap().to_le_bytes()[..], &FIRST.to_le_bytes(), &[tag], body].concat()
}

pub(crate) fn greeting_and(message: ToHost) -> Vec<u8> {
    [GREETING.to_vec(), messages(wire::SETUP_STREAM, &[message])].concat()
}

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<&'static str>>>);

#[async_trait]
impl Boundary for Recorder {
    fn kill(&self) {
        self.0.lock().unwrap().push("kill");
    }

    async fn remove(&self) -> Result<()> {
        self.0.lock().unwrap().push("remove");
        Ok(())
    }
}

pub(crate) struct Guest {
    stream: DuplexStream,
    decoder: Decoder,
    boundary: Recorder,
}

impl Guest {
    /// A guest that has said nothing yet, and the host's attempt to connect to it.
    pub(crate) fn new() -> (Self, impl Future<Output = Result<Arc<dyn Sandbox>>>) {
        let (host, stream) = tokio::io::duplex(64 * 1024);
        let ((from_guest, to_guest), boundary) = (tokio::io::split(host), Recorder::default());
        let options = Options::new("fake", &Policy::default().resolve().unwrap()).unwrap();
        let connecting = finishes(connect(from_guest, to_guest, boundary.clone(), options));
        (Self { stream, decoder: Decoder::new(MAX_REQUEST), boundary }, connecting)
    }

    /// A guest that has been set up, and its sandbox.
    pub(crate) async fn ready() -> (Self, Arc<dyn Sandbox>) {
        let (mut guest, connecting) = Self::new();
        let (sandbox, ()) = tokio::join!(connecting, async {
            assert!(matches!(guest.next().await, Some(ToGuest::Setup(_))));
            guest.send(&greeting_and(ToHost::Ready)).await;
        });
        (guest, sandbox.unwrap())
    }

    /// The host may hang up half way, which is not the guest's failure.
    pub(crate) async fn send(&mut self, bytes: &[u8]) {
        let _ = finishes(self.stream.write_all(bytes)).await;
    }

    /// Sends output as fast as the host gives credit, until it ends or the host stops reading.
    pub(crate) async fn send_within_window(&mut self, content: &[u8]) {
        let mut room = wire::WINDOW;
        for chunk in content.chunks(wire::MAX_CHUNK) {
            while room < chunk.len() {
                let Some(ToGuest::Credit(_, credit)) = self.next().await else { return };
                room += credit as usize;
            }
            room -= chunk.len();
            self.send(&data(Lane::Output, chunk)).await;
        }
    }

    pub(crate) async fn hang_up(&mut self) {
        self.stream.shutdown().await.unwrap();
    }

    /// The host's next message, unless it has hung up.
    pub(crate) async fn next(&mut self) -> Option<ToGuest> {
        loop {
            while let Some(frame) = self.decoder.next_frame().unwrap() {
                if let Body::Message(bytes) = frame.body {
                    return Some(wire::decode(bytes).unwrap());
                }
            }
            match finishes(self.stream.read(self.decoder.space())).await.unwrap() {
                0 => return None,
                count => self.decoder.filled(count),
            }
        }
    }

    /// Makes `call`, and sends `bytes` once its request has arrived.
    pub(crate) async fn answer<T>(&mut self, call: impl Future<Output = T>, bytes: &[u8]) -> T {
        let answering = async {
            assert!(matches!(self.next().await, Some(ToGuest::Open(_))));
            self.send(bytes).await;
        };
        tokio::join!(finishes(call), answering).0
    }

    /// All that is done to the boundary once the host has nothing left to wait for.
    pub(crate) async fn fate(&self) -> Vec<&'static str> {
        tokio::time::sleep(FOREVER).await;
        self.fate_so_far()
    }

    pub(crate) fn fate_so_far(&self) -> Vec<&'static str> {
        self.boundary.0.lock().unwrap().clone()
    }
}
