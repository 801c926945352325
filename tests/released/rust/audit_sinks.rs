//! The places where audit records go, the user's own among them.

use std::env;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use cagekit::audit::{
    self, Draft, Event, Filter, JsonlSink, Key, MemorySink, PostgresSink, Record, SqliteSink,
    Verifier,
};
use cagekit::{AuditSink, Error, Result, Secret, async_trait};

use crate::support::{error_code, eventually, host_shell, shell, temporary_folder, unique_name};

/// Keeps each record's line, as a sink over a database would.
#[derive(Default)]
struct LineStore(Mutex<Vec<String>>);

#[async_trait]
impl AuditSink for LineStore {
    async fn append(&self, draft: Draft) -> Result<Record> {
        let mut lines = self.0.lock().unwrap();
        let last = lines.last().map(|line| Record::parse(line)).transpose()?;
        let record = draft.seal(last.map(|record| record.link()).as_ref())?;
        lines.push(record.as_json().to_owned());
        Ok(record)
    }

    async fn records(&self, filter: &Filter) -> Result<Option<Vec<Record>>> {
        let lines = self.0.lock().unwrap();
        let records: Result<Vec<Record>> = lines.iter().map(|line| Record::parse(line)).collect();
        Ok(Some(filter.select(records?)))
    }

    fn is_readable(&self) -> bool {
        true
    }
}

/// Has only the method that the trait requires, and can be made to fail.
#[derive(Default)]
struct WriteOnly {
    store: LineStore,
    is_down: AtomicBool,
}

#[async_trait]
impl AuditSink for WriteOnly {
    async fn append(&self, draft: Draft) -> Result<Record> {
        if self.is_down.load(Ordering::SeqCst) {
            return Err(Error::audit_failed("the store is down", "start it"));
        }
        self.store.append(draft).await
    }
}

/// Has two sandboxes write to the sink, and checks that it holds one chain of both.
async fn assert_keeps_one_chain(sink: Arc<dyn AuditSink>) {
    let builder = cagekit::builder().audit_sink(Arc::clone(&sink));
    for id in ["first", "second"] {
        let sandbox = builder.clone().id(id).start().await.unwrap();
        shell(&sandbox, "true").await;
        sandbox.close().await.unwrap();
        let own = sandbox.audit_log().await.unwrap();
        assert!(own.len() >= 4 && own.iter().all(|record| record.sandbox() == id));
    }
    assert!(sink.is_readable());
    let records = sink.records(&Filter::default()).await.unwrap().unwrap();
    assert!(Verifier::new().records(&records).unwrap().records >= 8);
}

#[tokio::test]
async fn a_custom_sink_keeps_the_chain() {
    assert_keeps_one_chain(Arc::new(LineStore::default())).await;
}

#[tokio::test]
async fn a_sink_that_fails_refuses_the_call() {
    let sink = Arc::new(WriteOnly::default());
    assert!(!sink.is_readable());
    assert!(sink.records(&Filter::default()).await.unwrap().is_none());
    let sandbox = cagekit::builder().audit_sink(Arc::clone(&sink)).start().await.unwrap();
    sink.is_down.store(true, Ordering::SeqCst);
    assert_eq!(error_code(sandbox.run("touch refused").await), "AuditFailed");
    sink.is_down.store(false, Ordering::SeqCst);
    assert_eq!(shell(&sandbox, "touch allowed; ls").await, "allowed\n");
    assert!(matches!(sandbox.audit_log().await.unwrap()[0].event(), Event::Created { .. }));
}

#[tokio::test]
async fn a_callback_hears_that_a_sandbox_was_dropped() {
    let records = Arc::new(Mutex::new(Vec::new()));
    let delivered = Arc::clone(&records);
    let sink = audit::from_fn(move |record: Record| {
        delivered.lock().unwrap().push(record);
        async { Ok(()) }
    });
    drop(cagekit::builder().audit_sink(sink).start().await.unwrap());
    let is_drop = |record: &Record| match record.event() {
        Event::Closed { reason, .. } => reason == "dropped",
        _ => false,
    };
    eventually(async || records.lock().unwrap().iter().any(is_drop)).await;
    Verifier::new().records(records.lock().unwrap().iter()).unwrap();
}

#[tokio::test]
async fn a_sink_in_memory_has_bounds() {
    assert_keeps_one_chain(Arc::new(MemorySink::new())).await;
    let sink = MemorySink::with_bounds(1, 1 << 20);
    for sandbox in ["first", "second"] {
        sink.append(Draft::new(sandbox, Event::closed("requested".into()), None)).await.unwrap();
    }
    let kept = sink.records(&Filter::default()).await.unwrap().unwrap();
    assert_eq!((kept.len(), kept[0].sandbox()), (1, "second"));
}

#[tokio::test]
async fn the_file_sinks_write_logs_that_can_be_read_and_verified() {
    let (_guard, folder) = temporary_folder();
    let paths = ["log.jsonl", "log.db", "opened.sqlite"].map(|name| folder.join(name));
    assert_keeps_one_chain(Arc::new(JsonlSink::open(&paths[0]).unwrap())).await;
    assert_keeps_one_chain(Arc::new(SqliteSink::open(&paths[1]).unwrap())).await;
    assert_keeps_one_chain(audit::open(&paths[2]).unwrap()).await;

    for path in &paths {
        let all = audit::read(path, &Filter::default()).unwrap();
        assert_eq!(audit::verify(path).unwrap().records, all.len() as u64);
        let mut visited = Vec::new();
        let visit = |record: Record| {
            visited.push(record.sandbox().to_owned());
            Ok(())
        };
        audit::for_each(path, &Filter::default().sandbox("second"), visit).unwrap();
        assert!(visited.len() >= 4 && visited.iter().all(|id| id == "second"));
    }
}

#[tokio::test]
async fn the_policy_names_a_log_and_its_key() {
    let (_guard, folder) = temporary_folder();
    for name in ["log.jsonl", "log.db"] {
        let path = folder.join(name);
        let builder = cagekit::builder().audit(&path).audit_key(Secret::value("dummy key"));
        builder.start().await.unwrap().close().await.unwrap();
        assert!(Verifier::new().key(Key::new(b"dummy key")).file(&path).unwrap().records >= 2);
        assert_eq!(error_code(audit::verify(&path)), "AuditFailed");
    }
}

#[tokio::test]
async fn postgresql_keeps_the_chain() {
    let (server, name) = (env::var("CAGEKIT_TEST_POSTGRES").unwrap(), unique_name());
    let create = format!(r#"psql -Xq "$CAGEKIT_TEST_POSTGRES" -c 'CREATE DATABASE {name}'"#);
    host_shell(Path::new("/"), &create);
    let sink = PostgresSink::connect(&format!("{server} dbname={name}")).await.unwrap();
    assert_keeps_one_chain(Arc::new(sink)).await;
}
