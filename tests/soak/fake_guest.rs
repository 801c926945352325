//! Guests that break the protocol, on real sockets and in real time, beside an honest sandbox.

use std::sync::Arc;
use std::time::Duration;

use cagekit::backend::{Boundary, Options, connect};
use cagekit::policy::ResolvedPolicy;
use cagekit::{Backend, Protection, Result, Sandbox, Status, async_trait};
use cagekit_guest::wire::{self, Body, Decoder, Lane, MAX_CHUNK, Request, ToGuest, ToHost};
use futures_util::{StreamExt, stream};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::calls::checked_call;
use crate::census::Census;
use crate::plan::*;
use crate::support::*;

/// With 64 calls under way, each of which may fill two windows and its `max_output`.
const MOST_GROWTH_MIB: u64 = 200;

/// The kinds from here on are found out only by a deadline, which takes 15 seconds.
const FIRST_SLOW_KIND: usize = 5;

struct Fake {
    kind: usize,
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
impl Backend for Fake {
    fn name(&self) -> &str {
        "fake"
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let (host, socket) = UnixStream::pair().unwrap();
        let guest = Guest { socket, decoder: Decoder::new(wire::MAX_REQUEST) };
        tokio::spawn(guest.misbehave(self.kind, self.job));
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
    wire::put_message(&mut bytes, stream, message);
    bytes
}

fn frame(length: usize, stream: u32, tag: u8, body: &[u8]) -> Vec<u8> {
    [&(length as u32).to_le_bytes()[..], &stream.to_le_bytes(), &[tag], body].concat()
}

struct Guest {
    socket: UnixStream,
    decoder: Decoder,
}

impl Guest {
    async fn next(&mut self) -> io::Result<(u32, ToGuest)> {
        loop {
            while let Some(frame) = self.decoder.next_frame().unwrap() {
                if let Body::Message(bytes) = frame.body {
                    return Ok((frame.stream, wire::decode(bytes).unwrap()));
                }
            }
            match self.socket.read(self.decoder.space()).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.decoder.filled(count),
            }
        }
    }

    /// Behaves until it is asked for a command, and gives that one's stream.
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

    /// It goes on until the host hangs up.
    async fn misbehave(mut self, kind: usize, job: usize) -> io::Result<()> {
        let (stream, mut dice) = (self.await_command().await?, dice(job));
        let output = |size| frame(size, stream, Lane::Output as u8, &vec![0; size]);
        loop {
            let noise = Vec::from_iter((0..dice.usize(1..64)).map(|_| dice.u8(..) >> dice.u8(..8)));
            let bytes = match kind {
                0 => noise,
                1 => frame(noise.len(), stream, dice.u8(..4), &noise),
                2 => frame(dice.usize(MAX_CHUNK + 1..1 << 32), stream, dice.u8(..4), &noise),
                3 => message(stream + dice.u32(1..1000), &ToHost::End),
                4 => [output(1), message(stream, &ToHost::Started { pid: 2 })].concat(),
                // Endless output, within its window.
                5 => {
                    self.socket.write_all(&output(MAX_CHUNK)).await?;
                    while !matches!(self.next().await?.1, ToGuest::Credit(..)) {}
                    continue;
                }
                6 => return self.socket.read_to_end(&mut Vec::new()).await.map(drop),
                _ => {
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
        let (census, count) = (Census::begin().await, amount([500, 20_000], [500, 20_000]));
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let (honest, peak_before) = (sandbox().await, peak_memory_mib());
        let attempts = (0..count).map(|job| {
            let kind = if job < 3 { FIRST_SLOW_KIND + job } else { job % FIRST_SLOW_KIND };
            let honest = honest.clone();
            tokio::spawn(without_a_hang(async move {
                let sandbox =
                    start(builder().max_output("1MiB").custom_backend(Fake { kind, job })).await;
                let error = sandbox.run("true").timeout("1s").await.unwrap_err();
                assert_eq!(error.code(), "SandboxLost", "kind {kind}: {error}");
                if job % 10 == 0 {
                    checked_call(&honest, job, &mut dice(job)).await.unwrap();
                }
            }))
        });
        stream::iter(attempts).buffer_unordered(64).for_each(async |ended| ended.unwrap()).await;
        let growth = peak_memory_mib() - peak_before;
        honest.close().await.unwrap();
        census.assert_it_returns().await;
        println!("{count} fake guests lost their sandboxes; the peak grew by {growth} MiB");
        assert!(growth < MOST_GROWTH_MIB);
    });
}
