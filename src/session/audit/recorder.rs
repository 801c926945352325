//! Appends a sandbox's events to its audit sink, and reads them back.

use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Waker};

use cagekit_core::Result;
use cagekit_core::audit::{AuditSink, Draft, Event, Filter, Key, Recent, Record};
use cagekit_core::policy::ResolvedPolicy;
use cagekit_core::sync::lock;

use crate::session::cancel_safe::{CancelSafe, cancel_safe};

/// One sandbox's view of an audit sink, which other sandboxes may share.
pub(crate) struct AuditRecorder {
    sink: Arc<dyn AuditSink>,
    sandbox_id: String,
    key: Option<Key>,
    /// The `seq` of this sandbox's first record. Reads start there, because an earlier sandbox in
    /// the same log may have had the same id.
    first_seq: OnceLock<u64>,
    /// A copy of the latest records, kept only if the sink cannot be read back.
    recent: Mutex<Recent>,
    /// The process that started the sandbox.
    owner_pid: u32,
}

impl AuditRecorder {
    pub(crate) fn new(sink: Arc<dyn AuditSink>, policy: &ResolvedPolicy) -> Self {
        Self {
            sink,
            sandbox_id: policy.id.clone(),
            key: policy.audit_key.as_ref().map(|key| Key::new(key.expose())),
            first_seq: OnceLock::new(),
            recent: Mutex::default(),
            owner_pid: std::process::id(),
        }
    }

    /// Whether this process is a `fork` of the one that started the sandbox. Such a child must
    /// neither use the sandbox nor write to its log.
    pub(crate) fn is_in_forked_process(&self) -> bool {
        self.owner_pid != std::process::id()
    }

    /// Appends an event, and returns its `seq` once the sink has it.
    pub(crate) async fn record(&self, event: Event) -> Result<u64> {
        let draft = Draft::new(&self.sandbox_id, event, self.key.as_ref());
        let record = self.sink.append(draft).await?;
        let seq = record.seq();
        self.first_seq.get_or_init(|| seq);
        if !self.sink.is_readable() {
            lock(&self.recent).push(record);
        }
        Ok(seq)
    }

    /// Records something that has already happened, and only logs a warning if the sink fails.
    ///
    /// It is too late to refuse the call, and its caller should not lose the result. If the sink
    /// stays down, the next call is refused.
    pub(super) fn record_or_warn(self: &Arc<Self>, event: Event) -> CancelSafe<()> {
        let recorder = Arc::clone(self);
        cancel_safe(async move {
            if let Err(error) = recorder.record(event).await {
                tracing::warn!(sandbox = recorder.sandbox_id, %error, "an audit record was lost");
            }
        })
    }

    /// Like [`record_or_warn`](Self::record_or_warn), for code that cannot await, such as `drop`.
    ///
    /// The write is polled once, which is enough for the built-in sinks. Any other sink finishes it
    /// in a task.
    pub(crate) fn record_without_waiting(self: &Arc<Self>, event: Event) {
        if self.is_in_forked_process() {
            return;
        }
        let write = pin!(self.record_or_warn(event));
        let _ = write.poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Returns this sandbox's records that match the filter.
    pub(crate) async fn records(&self, filter: Filter) -> Result<Vec<Record>> {
        let first_seq = self.first_seq.get().copied().unwrap_or_default();
        let from_seq = first_seq.max(filter.from_seq);
        let filter = filter.sandbox(&self.sandbox_id).from_seq(from_seq);
        match self.sink.records(&filter).await? {
            // The filter is applied again, because a user's own sink may ignore the page size.
            Some(records) => Ok(filter.select(records)),
            None => Ok(lock(&self.recent).records(&filter)),
        }
    }
}
