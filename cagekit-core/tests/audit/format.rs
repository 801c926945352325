//! The stored format. The fixtures are frozen: add new ones, and never rewrite these.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use cagekit_core::audit::{self, Decision, Draft, Event, Filter, Key, Link, Record, Verifier};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{Log, append, assert_fails, draft, fixture, rehash};

const V1_HEAD: &str = "35d0289faef7a63208e74a83040c70efa123352a745fca29c343e2800a218814";
const V1_KEYED_HEAD: &str = "5fc52b6fbbcec0f0ca3c7ef2075e86f9450fa7328d743cec1810a5f127c26c88";

fn v1_events() -> Vec<Event> {
    let denied = Decision::Denied { reason: "not in `tools`".into() };
    vec![
        Event::created("landlock".into(), json!({"cpus": 1.5}), json!({"network": "enforced"})),
        Event::call("shell_exec".into(), json!({"command": "echo é\n"}), Decision::Allowed, None),
        Event::call("file_read".into(), json!({"path": "a"}), denied, Some(2)),
        Event::outcome(
            2,
            "shell_exec".into(),
            Duration::from_micros(1500),
            json!({"exit_code": 0}),
        ),
        Event::closed("closed by the caller".into()),
    ]
}

fn seal_call(arguments: Value) -> cagekit_core::Result<Record> {
    Draft::new("box", Event::call("t".into(), arguments, Decision::Allowed, None), None).seal(None)
}

#[test]
fn a_sealed_record_equals_what_a_reader_parses_from_its_line() {
    let members = |record: &Record| {
        let previous = record.previous().map(str::to_owned);
        let names = [record.sandbox(), record.hash(), &record.to_string()].map(str::to_owned);
        (record.version(), record.seq(), record.time(), previous, names, record.event().clone())
    };
    let mut previous = None;
    for event in v1_events() {
        let sealed = Draft::new("demo", event, None).seal(previous.as_ref()).unwrap();
        assert_eq!(members(&sealed), members(&Record::parse(sealed.as_json()).unwrap()));
        previous = Some(Link::new(sealed.seq(), sealed.hash()));
    }
}

#[test]
fn version_1_logs_verify_read_and_grow() {
    let names: &[&str] =
        if cfg!(feature = "sqlite") { &["v1.jsonl", "v1.db"] } else { &["v1.jsonl"] };
    for name in names {
        let log = Log::named(name);
        fs::copy(fixture(name), &log.path).unwrap();
        assert_eq!(Verifier::new().head(V1_HEAD).file(&log.path).unwrap().records, 5);

        let records = audit::read(&log.path, &Filter::default()).unwrap();
        assert_eq!(records.iter().map(|r| r.event().clone()).collect::<Vec<_>>(), v1_events());
        assert_eq!((records[0].version(), records[0].sandbox()), (1, "demo"));
        assert_eq!(records[0].time(), UNIX_EPOCH + Duration::from_micros(1_767_225_600_000_001));

        let next = append(&audit::open(&log.path).unwrap(), "later").unwrap();
        assert_eq!((next.seq(), next.previous()), (6, Some(V1_HEAD)));
    }
    let verifier = Verifier::new().key(Key::new(b"fixture key")).head(V1_KEYED_HEAD);
    assert_eq!(verifier.file(fixture("v1-keyed.jsonl")).unwrap().records, 5);
}

#[test]
fn records_are_written_as_in_version_1() {
    let stored = audit::read(fixture("v1.jsonl"), &Filter::default()).unwrap();
    let time = |record: &Record| json!(record)["time"].as_str().unwrap().to_owned();
    let mut previous = None;
    for (event, old) in v1_events().into_iter().zip(&stored) {
        let new = Draft::new("demo", event, None).seal(previous.as_ref()).unwrap();
        assert_eq!(rehash(new.as_json()), new.as_json());
        assert_eq!(time(&new).len(), time(old).len());
        assert_eq!(rehash(&new.as_json().replace(&time(&new), &time(old))), old.as_json());
        previous = Some(old.link());
    }
}

#[test]
fn what_a_later_release_adds_is_read_and_verified() {
    let line = seal_call(json!({})).unwrap().as_json().to_owned();
    let parse_with_replacement = |from, to| {
        let record = Record::parse(&rehash(&line.replace(from, to))).unwrap();
        Verifier::new().records([&record]).unwrap();
        record
    };
    let unknown = parse_with_replacement(r#""call""#, r#""paused","until":[1]"#);
    assert!(matches!(unknown.event(), Event::Unknown { .. }));
    assert!(unknown.to_string().ends_with("box paused"));
    assert!(matches!(
        parse_with_replacement(r#""tool""#, r#""user":"x","tool""#).event(),
        Event::Call { .. }
    ));
    assert!(matches!(
        parse_with_replacement("allowed", "deferred").event(),
        Event::Call { decision: Decision::Unknown { .. }, .. }
    ));
    assert_fails(Record::parse(r#"{"version":2,"all":"new"}"#), "upgrade cagekit");
}

#[test]
fn a_record_that_could_not_be_read_back_is_refused() {
    let nested = |levels| (0..levels).fold(json!(0), |inner, _| json!([inner]));
    Record::parse(seal_call(nested(100)).unwrap().as_json()).unwrap();
    assert_fails(seal_call(nested(101)), "100 levels");
    assert_fails(seal_call("x".repeat(32 << 20).into()), "32 MiB");
    assert_fails(draft("box").seal(Some(&Link::new(u64::MAX, ""))), "highest possible seq");
}

#[test]
fn display_is_one_safe_line() {
    let stored = audit::read(fixture("v1.jsonl"), &Filter::default()).unwrap();
    assert_eq!(
        stored[2].to_string(),
        r#"3 2026-01-01T00:00:00.000003Z demo call file_read from #2 denied (not in `tools`) {"path":"a"}"#
    );

    let hostile = "\n\r\x1b[2J\x7f\u{9b}\u{61c}\u{200f}\u{2028}\u{202e}\u{2066}";
    let event = Event::call(
        hostile.into(),
        json!(hostile),
        Decision::Denied { reason: hostile.into() },
        None,
    );
    let shown = Draft::new(hostile, event, None).seal(None).unwrap().to_string();
    assert!(shown.chars().all(|c| c == ' ' || c.is_ascii_graphic()), "{shown:?}");
    assert!(seal_call("x".repeat(9999).into()).unwrap().to_string().len() < 300);
}

#[test]
fn debug_hides_the_key() {
    assert_eq!(format!("{:?}", Key::new(b"secret")), "Key(..)");
}

proptest! {
    #[test]
    fn any_arguments_survive(name in "(?s).*", text in "(?s).*", number: f64) {
        let arguments = json!({name: [text, number], "hash": "0"});
        let record = Record::parse(seal_call(arguments.clone()).unwrap().as_json()).unwrap();
        prop_assert_eq!(record.event(), &Event::call("t".into(), arguments, Decision::Allowed, None));
        prop_assert_eq!(serde_json::to_string(&record).unwrap(), record.as_json());
    }

    #[test]
    fn no_changed_byte_verifies(index: prop::sample::Index, flip in 1..128u8) {
        let mut line = draft("box").seal(None).unwrap().as_json().as_bytes().to_vec();
        *index.get_mut(&mut line) ^= flip;
        let record = Record::parse(str::from_utf8(&line).unwrap());
        prop_assert!(record.and_then(|record| Verifier::new().records([&record])).is_err());
    }
}
