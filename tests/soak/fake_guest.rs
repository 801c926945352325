//! Guests that break the protocol, on real sockets and in real time, beside an honest sandbox.

use std::sync::Arc;
use std::time::Duration;

use cagekit::backend::{Boundary, Options, connect};
use cagekit::policy::ResolvedPolicy;
use cagekit::{Backend, Protection, Result, Sandbox, Status, async_trait};
use cagekit_guest::wire::{
    self, Decoder, FrameBody, Lane, MAX_CHUNK_BYTES, Request, ToGuest, ToHost,
};
use futures_util::{StreamExt, stream};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::calls::checked_call;
use crate::plan::*;
use crate::resources::ResourceCounts;
use crate::support::*;

/// The limit on the growth of peak memory. 64 calls run at once, and each may fill two flow-control
/// windows and its `max_output`.
const MAX_GROWTH_MIB: u64 = 200;

/// A way in which a fake guest breaks the protocol.
#[derive(Debug, Clone, Copy)]
enum Fault {
    RandomBytes,
    RandomFrames,
    OversizedFrame,
    UnknownStream,
    MessageOutOfTurn,
    /// Endless output that stays within the flow-control window.
    EndlessOutput,
    Silence,
    /// One byte of output every 100 ms.
    Trickle,
}

/// The faults that the host detects at once.
const FAST_FAULTS: [Fault; 5] = [
    Fault::RandomBytes,
    Fault::RandomFrames,
    Fault::OversizedFrame,
    Fault::UnknownStream,
    Fault::MessageOutOfTurn,
];

/// The faults that only a deadline detects, which takes 15 seconds. Each is tried once.
const SLOW_FAULTS: [Fault; 3] = [Fault::EndlessOutput, Fault::Silence, Fault::Trickle];

struct FakeBackend {
    fault: Fault,
    job: usize,
}

struct NoBoundary;

#[async_trait]
impl Boundary for NoBoundary {
    fn kill(&self) {}

    async fn remove(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Backend for FakeBackend {
    fn name(&self) -> &str {
        "fake"
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let (host, socket) = UnixStream::pair().unwrap();
        let guest = FakeGuest { socket, decoder: Decoder::new(wire::MAX_REQUEST_BYTES) };
        tokio::spawn(guest.misbehave(self.fault, self.job));
        let mut options = Options::new(self.name(), policy)?;
        for protection in [Protection::Filesystem, Protection::Network] {
            options.enforcement =
                options.enforcement.with(protection, Status::enforced("nothing runs"));
        }
        let (from_guest, to_guest) = host.into_split();
        connect(from_guest, to_guest, NoBoundary, options).await
    }
}

fn message(stream: u32, message: &ToHost) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::append_message(&mut bytes, stream, message);
    bytes
}

fn frame(length: usize, stream: u32, tag: u8, body: &[u8]) -> Vec<u8> {
    [&(length as u32).to_le_bytes()[..], &stream.to_le_bytes(), &[tag], body].concat()
}

struct FakeGuest {
    socket: UnixStream,
    decoder: Decoder,
}

impl FakeGuest {
    async fn next(&mut self) -> io::Result<(u32, ToGuest)> {
        loop {
            while let Some(frame) = self.decoder.next_frame().unwrap() {
                if let FrameBody::Message(bytes) = frame.body {
                    return Ok((frame.stream, wire::decode(bytes).unwrap()));
                }
            }
            match self.socket.read(self.decoder.unfilled()).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.decoder.advance(count),
            }
        }
    }

    /// Follows the protocol until the host asks to run a command. Returns that command's stream
    /// number.
    async fn await_command(&mut self) -> io::Result<u32> {
        self.socket.write_all(&[&wire::GREETING[..], &message(0, &ToHost::Ready)].concat()).await?;
        loop {
            match self.next().await? {
                (stream, ToGuest::Open(Request::Spawn(_))) => return Ok(stream),
                (stream, ToGuest::Open(_)) => {
                    let bound = ToHost::Connected("127.0.0.1:53".parse().unwrap());
                    self.socket.write_all(&message(stream, &bound)).await?;
                }
                _ => {}
            }
        }
    }

    /// Breaks the protocol again and again, until the host closes the socket.
    async fn misbehave(mut self, fault: Fault, job: usize) -> io::Result<()> {
        let stream = self.await_command().await?;
        let mut rng = seeded_rng(job);
        let output = |size| frame(size, stream, Lane::Output as u8, &vec![0; size]);
        loop {
            let noise: Vec<_> = (0..rng.usize(1..64)).map(|_| rng.u8(..) >> rng.u8(..8)).collect();
            let bytes = match fault {
                Fault::RandomBytes => noise,
                Fault::RandomFrames => frame(noise.len(), stream, rng.u8(..4), &noise),
                Fault::OversizedFrame => {
                    frame(rng.usize(MAX_CHUNK_BYTES + 1..1 << 32), stream, rng.u8(..4), &noise)
                }
                Fault::UnknownStream => message(stream + rng.u32(1..1000), &ToHost::End),
                Fault::MessageOutOfTurn => {
                    [output(1), message(stream, &ToHost::Started { pid: 2 })].concat()
                }
                Fault::EndlessOutput => {
                    self.socket.write_all(&output(MAX_CHUNK_BYTES)).await?;
                    while !matches!(self.next().await?.1, ToGuest::Credit(..)) {}
                    continue;
                }
                Fault::Silence => return self.socket.read_to_end(&mut Vec::new()).await.map(drop),
                Fault::Trickle => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    output(1)
                }
            };
            self.socket.write_all(&bytes).await?;
        }
    }
}

#[test]
fn cannot_crash_stall_or_bloat_the_host() {
    block_on(async {
        let baseline = ResourceCounts::baseline().await;
        let count = count_for_run([500, 20_000], [500, 20_000]);
        // Writing 5 to `clear_refs` resets this process's peak resident size.
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let honest = sandbox().await;
        let peak_before = peak_memory_mib();
        let attempts = (0..count).map(|job| {
            let fault = if job < SLOW_FAULTS.len() {
                SLOW_FAULTS[job]
            } else {
                FAST_FAULTS[job % FAST_FAULTS.len()]
            };
            let honest = honest.clone();
            tokio::spawn(with_hang_timeout(async move {
                let sandbox =
                    start(builder().max_output("1MiB").custom_backend(FakeBackend { fault, job }))
                        .await;
                let error = sandbox.run("true").timeout("1s").await.unwrap_err();
                assert_eq!(error.code(), "SandboxLost", "{fault:?}: {error}");
                if job % 10 == 0 {
                    checked_call(&honest, job, &mut seeded_rng(job)).await.unwrap();
                }
            }))
        });
        stream::iter(attempts).buffer_unordered(64).for_each(async |ended| ended.unwrap()).await;
        let growth = peak_memory_mib() - peak_before;
        honest.close().await.unwrap();
        baseline.assert_nothing_leaked().await;
        println!("{count} fake guests lost their sandboxes; the peak grew by {growth} MiB");
        assert!(growth < MAX_GROWTH_MIB);
    });
}
