//! Writes one sandbox's part of the audit log.
//!
//! The [`AuditRecorder`] appends events to the sink and reads them back. An allowed call makes two
//! events, and two types see to it that both are written even if the caller is cancelled: a
//! [`PendingCall`] records the decision, and becomes an [`AdmittedCall`], which records the outcome.
//! The [`ConnectionRecorder`] does the same for the gateway's connections.

mod call;
mod connections;
mod recorder;
mod truncate;

pub(crate) use call::{AdmittedCall, PendingCall};
pub(crate) use connections::ConnectionRecorder;
pub(crate) use recorder::AuditRecorder;
