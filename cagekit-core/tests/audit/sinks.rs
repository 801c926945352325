//! The memory sink, and sinks made from a callback.

use std::sync::{Arc, Mutex};

use cagekit_core::audit::{self, AuditSink, Filter, MemorySink, Record, Verifier};
use tokio::sync::{Semaphore, mpsc};

use crate::support::{append, assert_fails, draft, expect_ready, poll_once, seqs};

fn stored_records(sink: &MemorySink) -> Vec<Record> {
    expect_ready(sink.records(&Filter::default())).unwrap().unwrap()
}

#[test]
fn memory_drops_the_oldest_records() {
    let sink = MemorySink::with_bounds(2, usize::MAX);
    let first = append(&sink, "a").unwrap();
    append(&sink.clone(), "b").unwrap();
    append(&sink, "a").unwrap();
    assert_eq!(seqs(&stored_records(&sink)), [2, 3]);
    assert_eq!(
        Verifier::new().after(first.link()).records(&stored_records(&sink)).unwrap().records,
        2
    );
    let of_a = expect_ready(sink.records(&Filter::default().sandbox("a"))).unwrap().unwrap();
    assert_eq!(seqs(&of_a), [3]);
}

#[test]
fn memory_keeps_its_chain_past_a_record_that_does_not_fit() {
    let sink = MemorySink::with_bounds(10, 1000);
    let large = append(&sink, &"x".repeat(1000)).unwrap();
    assert!(stored_records(&sink).is_empty());
    assert_eq!(append(&sink, "a").unwrap().previous(), Some(large.hash()));
    assert_eq!(seqs(&stored_records(&sink)), [2]);
}

#[tokio::test]
async fn a_refusal_or_a_panic_does_not_advance_the_chain() {
    let sink = Arc::new(audit::from_fn(|record| async move {
        match record.sandbox() {
            "refused" => Err("the collector is down".into()),
            "panics" => panic!("a bug in the callback"),
            _ => Ok(()),
        }
    }));
    let first = append(&sink, "a").unwrap();
    assert_fails(append(&sink, "refused"), "the collector is down");
    let shared = Arc::clone(&sink);
    tokio::spawn(async move { shared.append(draft("panics")).await }).await.unwrap_err();
    let second = append(&sink, "a").unwrap();
    assert_eq!(Verifier::new().records([&first, &second]).unwrap().records, 2);
    assert!(sink.records(&Filter::default()).await.unwrap().is_none());
}

/// Returns a sink that waits for a permit before it delivers each record, the semaphore for those
/// permits, and the receiver of the delivered records.
fn gated_sink() -> (impl AuditSink, Arc<Semaphore>, mpsc::UnboundedReceiver<Record>) {
    let gate = Arc::new(Semaphore::new(0));
    let (sender, delivered) = mpsc::unbounded_channel();
    let permits = Arc::clone(&gate);
    let sink = audit::from_fn(move |record| {
        let permits = Arc::clone(&permits);
        let sender = sender.clone();
        async move {
            permits.acquire().await?.forget();
            Ok(sender.send(record)?)
        }
    });
    (sink, gate, delivered)
}

#[tokio::test]
async fn the_runtime_finishes_a_dropped_delivery() {
    let (sink, gate, mut delivered) = gated_sink();
    assert!(poll_once(sink.append(draft("dropped"))).is_pending());
    gate.add_permits(2);
    let first = delivered.recv().await.unwrap();
    assert_eq!(sink.append(draft("a")).await.unwrap().previous(), Some(first.hash()));
}

#[test]
fn without_a_runtime_the_next_append_finishes_a_dropped_delivery() {
    let (sink, gate, mut delivered) = gated_sink();
    assert!(poll_once(sink.append(draft("dropped"))).is_pending());
    gate.add_permits(2);
    append(&sink, "a").unwrap();
    let records = [delivered.try_recv().unwrap(), delivered.try_recv().unwrap()];
    assert_eq!(Verifier::new().records(&records).unwrap().records, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_appends_are_delivered_in_order() {
    let delivered = Arc::new(Mutex::new(Vec::new()));
    let store = Arc::clone(&delivered);
    let sink = Arc::new(audit::from_fn(move |record| {
        let store = Arc::clone(&store);
        async move {
            tokio::task::yield_now().await;
            store.lock().unwrap().push(record);
            Ok(())
        }
    }));
    let mut tasks = tokio::task::JoinSet::new();
    for sink in std::iter::repeat_n(sink, 100) {
        tasks.spawn(async move { sink.append(draft("a")).await.unwrap() });
    }
    tasks.join_all().await;
    assert_eq!(Verifier::new().records(delivered.lock().unwrap().iter()).unwrap().records, 100);
}
