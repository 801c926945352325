//! Audit records: what they say, how they are chosen, and how a chain is verified.

use std::time::{Duration, UNIX_EPOCH};

use cagekit::audit::{
    Decision, Draft, Event, Filter, Key, Link, Recent, Record, Verified, Verifier,
};
use cagekit::json;

use crate::support::{error_code, shell};

/// Four records, of the sandboxes `a` and `b` in turn.
fn chain(key: Option<&Key>) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for sandbox in ["a", "b", "a", "b"] {
        let draft = Draft::new(sandbox, Event::closed("requested".to_owned()), key);
        records.push(draft.seal(records.last().map(Record::link).as_ref()).unwrap());
    }
    records
}

fn numbers(records: &[Record]) -> Vec<u64> {
    records.iter().map(Record::seq).collect()
}

#[tokio::test]
async fn a_sandbox_records_its_life() {
    let sandbox = cagekit::builder().deny_commands(["make"]).start().await.unwrap();
    shell(&sandbox, "true").await;
    assert_eq!(error_code(sandbox.run("make").await), "PolicyDenied");
    sandbox.close().await.unwrap();
    let log = sandbox.audit_log().await.unwrap();

    let Event::Created { backend, policy, enforcement, .. } = log[0].event() else { panic!() };
    assert_eq!(backend, "landlock");
    assert_eq!(policy["id"], sandbox.id());
    assert_eq!(enforcement["network"]["level"], "enforced");

    let Event::Call { tool, arguments, decision, parent, .. } = log[1].event() else { panic!() };
    assert_eq!((tool.as_str(), decision, *parent), ("run", &Decision::Allowed, None));
    assert_eq!(arguments["command"], "true");

    let Event::Outcome { call, tool, duration, result, .. } = log[2].event() else { panic!() };
    assert_eq!((*call, tool.as_str()), (log[1].seq(), "run"));
    assert!(*duration > Duration::ZERO);
    assert_eq!(result["exit_code"], 0);

    let Event::Call { decision: Decision::Denied { reason }, .. } = log[3].event() else {
        panic!()
    };
    assert!(reason.contains("make"));
    assert!(matches!(log.last().unwrap().event(), Event::Closed { .. }));

    assert_eq!(Verifier::new().records(&log).unwrap().records, log.len() as u64);
    assert_eq!(numbers(&sandbox.audit_page(2, 2).await.unwrap()), [2, 3]);
}

#[test]
fn a_record_is_read_back_from_its_line() {
    let events = [
        Event::created("own".to_owned(), json!({"id": "demo"}), json!({})),
        Event::call("run".to_owned(), json!({"command": "ls"}), Decision::Allowed, Some(1)),
        Event::outcome(2, "run".to_owned(), Duration::from_millis(5), json!({"exit_code": 0})),
        Event::closed("requested".to_owned()),
    ];
    let link = Link::new(6, "ab".repeat(32));
    assert_eq!((link.seq(), link.hash()), (6, "ab".repeat(32).as_str()));
    for event in events {
        let sealed = Draft::new("demo", event.clone(), None).seal(Some(&link)).unwrap();
        let record = Record::parse(sealed.as_json()).unwrap();
        assert_eq!((record.seq(), record.sandbox(), record.event()), (7, "demo", &event));
        assert_eq!(record.previous(), Some(link.hash()));
        assert_eq!(record.link(), Link::new(7, sealed.hash()));
        assert!(record.version() >= 1 && record.time() > UNIX_EPOCH);
        assert!(record.to_string().contains("demo"));
        assert_eq!(json!(record)["hash"], sealed.hash());
        assert_eq!(serde_json::from_value::<Event>(json!(event)).unwrap(), event);
    }
    assert_eq!(error_code(Record::parse("not a record")), "AuditFailed");
}

#[test]
fn what_a_later_release_adds_is_unknown() {
    let event = serde_json::from_value(json!({"event": "no_such_event"})).unwrap();
    assert!(matches!(event, Event::Unknown { .. }));
    let decision = serde_json::from_value(json!({"decision": "no_such_decision"})).unwrap();
    assert!(matches!(decision, Decision::Unknown { .. }));
}

#[test]
fn a_filter_chooses_records() {
    let records = chain(None);
    let select = |filter: Filter| numbers(&filter.select(records.clone()));
    assert_eq!(select(Filter::default()), [1, 2, 3, 4]);
    assert_eq!(select(Filter::default().sandbox("b")), [2, 4]);
    assert_eq!(select(Filter::default().from_seq(2).page(2)), [2, 3]);

    let mut filter = Filter::default();
    filter.sandbox = Some("a".to_owned());
    filter.from_seq = 2;
    filter.page = Some(1);
    assert!(filter.matches(&records[2]) && !filter.matches(&records[0]));
}

#[test]
fn a_ring_keeps_the_newest_records() {
    let (mut small, mut usual) = (Recent::with_bounds(2, 1 << 20), Recent::default());
    for record in chain(None) {
        small.push(record.clone());
        usual.push(record);
    }
    assert_eq!(numbers(&small.records(&Filter::default())), [3, 4]);
    assert_eq!(numbers(&usual.records(&Filter::default())), [1, 2, 3, 4]);
}

#[test]
fn a_verifier_finds_edits_and_cuts() {
    let mut records = chain(None);
    let verified: Verified = Verifier::default().records(&records).unwrap();
    assert_eq!((verified.records, verified.head.as_deref()), (4, Some(records[3].hash())));

    let with_head = Verifier::new().head(verified.head.unwrap());
    with_head.records(&records).unwrap();
    assert_eq!(error_code(with_head.records(&records[..3])), "AuditFailed");

    assert_eq!(error_code(Verifier::new().records(&records[1..])), "AuditFailed");
    assert_eq!(Verifier::new().after(records[0].link()).records(&records[1..]).unwrap().records, 3);

    records[1] = Record::parse(&records[1].as_json().replace("requested", "edited")).unwrap();
    assert_eq!(error_code(Verifier::new().records(&records)), "AuditFailed");
}

#[test]
fn a_keyed_chain_needs_its_key() {
    let records = chain(Some(&Key::new(b"dummy key")));
    assert_eq!(Verifier::new().key(Key::new(b"dummy key")).records(&records).unwrap().records, 4);
    for verifier in [Verifier::new(), Verifier::new().key(Key::new(b"another key"))] {
        assert_eq!(error_code(verifier.records(&records)), "AuditFailed");
    }
}
