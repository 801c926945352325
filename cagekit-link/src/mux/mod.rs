//! Multiplexes many calls over the one byte stream to the guest.
//!
//! Each call is a numbered stream with up to three lanes of bytes: input, output and errors. Each
//! lane has its own flow-control window, so a stalled reader holds up no other call.
//!
//! - [`connection`] has the table of open streams, and ends the sandbox when something goes wrong.
//! - [`stream`] has the state of one call, and checks each frame that the guest sends for it.
//! - [`lanes`] presents a call's lanes as tokio readers and writers.
//! - [`outbox`] buffers the frames that go to the guest.
//! - [`driver`] is the task that reads frames from the guest.
//! - [`stall_timeout`] limits how long a call without a timeout waits for the guest.

pub(crate) mod connection;
pub(crate) mod driver;
pub(crate) mod lanes;
mod outbox;
pub(crate) mod stall_timeout;
pub(crate) mod stream;

use cagekit_core::Error;

/// The error for a guest that broke the protocol. `received` describes what the guest sent.
fn protocol_violation(received: impl std::fmt::Display) -> Error {
    Error::sandbox_lost(format!("the guest sent {received}"))
}
