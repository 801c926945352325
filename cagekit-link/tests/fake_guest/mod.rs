//! A fake guest that a test controls, and a boundary that only records the calls made on it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use cagekit_core::policy::Policy;
use cagekit_core::{Result, Sandbox};
use cagekit_guest::wire::{
    self, Decoder, FrameBody, GREETING, Lane, MAX_REQUEST_BYTES, ToGuest, ToHost,
};
use cagekit_link::{Boundary, Options, connect};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// The stream id of a link's first call.
pub(crate) const FIRST_STREAM: u32 = 1;

/// Longer than every deadline of the host. The tests pause the clock, so this wait takes no time.
const HANG_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Awaits `future`, and fails the test if it hangs.
pub(crate) async fn fail_on_hang<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG_TIMEOUT, future).await.expect("the host hung")
}

pub(crate) fn messages(stream: u32, messages: &[ToHost]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for message in messages {
        wire::append_message(&mut bytes, stream, message);
    }
    bytes
}

pub(crate) fn data(lane: Lane, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::append_data(&mut bytes, FIRST_STREAM, lane, content);
    bytes
}

/// A frame that need not be valid, and whose `length` need not match its body.
pub(crate) fn raw_frame(length: usize, tag: u8, body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(length).unwrap();
    [&length.to_le_bytes()[..], &FIRST_STREAM.to_le_bytes(), &[tag], body].concat()
}

pub(crate) fn greeting_and(message: ToHost) -> Vec<u8> {
    [GREETING.to_vec(), messages(wire::SETUP_STREAM, &[message])].concat()
}

#[derive(Clone, Default)]
struct RecordingBoundary(Arc<Mutex<Vec<&'static str>>>);

#[async_trait]
impl Boundary for RecordingBoundary {
    fn kill(&self) {
        self.0.lock().unwrap().push("kill");
    }

    async fn remove(&self) -> Result<()> {
        self.0.lock().unwrap().push("remove");
        Ok(())
    }
}

pub(crate) struct FakeGuest {
    stream: DuplexStream,
    decoder: Decoder,
    boundary: RecordingBoundary,
}

impl FakeGuest {
    /// A guest that has sent nothing yet, and the host's attempt to connect to it.
    pub(crate) fn new() -> (Self, impl Future<Output = Result<Arc<dyn Sandbox>>>) {
        let (host, stream) = tokio::io::duplex(64 * 1024);
        let (from_guest, to_guest) = tokio::io::split(host);
        let boundary = RecordingBoundary::default();
        let options = Options::new("fake", &Policy::default().resolve().unwrap()).unwrap();
        let connecting = fail_on_hang(connect(from_guest, to_guest, boundary.clone(), options));
        (Self { stream, decoder: Decoder::new(MAX_REQUEST_BYTES), boundary }, connecting)
    }

    /// A guest that has been set up, and its sandbox.
    pub(crate) async fn ready() -> (Self, Arc<dyn Sandbox>) {
        let (mut guest, connecting) = Self::new();
        let (sandbox, ()) = tokio::join!(connecting, async {
            assert!(matches!(guest.next_message().await, Some(ToGuest::Setup(_))));
            guest.send(&greeting_and(ToHost::Ready)).await;
        });
        (guest, sandbox.unwrap())
    }

    /// Sends bytes to the host. A write error is ignored, because the host may hang up half way.
    pub(crate) async fn send(&mut self, bytes: &[u8]) {
        let _ = fail_on_hang(self.stream.write_all(bytes)).await;
    }

    /// Sends output as fast as the host gives credit, until it ends or the host stops reading.
    pub(crate) async fn send_within_window(&mut self, content: &[u8]) {
        let mut window = wire::WINDOW_BYTES;
        for chunk in content.chunks(wire::MAX_CHUNK_BYTES) {
            while window < chunk.len() {
                let Some(ToGuest::Credit(_, credit)) = self.next_message().await else { return };
                window += credit as usize;
            }
            window -= chunk.len();
            self.send(&data(Lane::Output, chunk)).await;
        }
    }

    pub(crate) async fn hang_up(&mut self) {
        self.stream.shutdown().await.unwrap();
    }

    /// The host's next message, or `None` if the host has hung up.
    pub(crate) async fn next_message(&mut self) -> Option<ToGuest> {
        loop {
            while let Some(frame) = self.decoder.next_frame().unwrap() {
                if let FrameBody::Message(bytes) = frame.body {
                    return Some(wire::decode(bytes).unwrap());
                }
            }
            match fail_on_hang(self.stream.read(self.decoder.unfilled())).await.unwrap() {
                0 => return None,
                count => self.decoder.advance(count),
            }
        }
    }

    /// Makes `call`, and sends `bytes` once its request has arrived.
    pub(crate) async fn answer<T>(&mut self, call: impl Future<Output = T>, bytes: &[u8]) -> T {
        let answering = async {
            assert!(matches!(self.next_message().await, Some(ToGuest::Open(_))));
            self.send(bytes).await;
        };
        let (result, ()) = tokio::join!(fail_on_hang(call), answering);
        result
    }

    /// The calls made on the boundary, after every deadline of the host has passed.
    pub(crate) async fn final_boundary_calls(&self) -> Vec<&'static str> {
        tokio::time::sleep(HANG_TIMEOUT).await;
        self.boundary_calls()
    }

    /// The calls made on the boundary so far.
    pub(crate) fn boundary_calls(&self) -> Vec<&'static str> {
        self.boundary.0.lock().unwrap().clone()
    }
}
