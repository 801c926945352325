//! The tampering that verification detects, in each file format.

use cagekit_core::audit::{self, Draft, Event, Key, Link, Verifier};

use crate::support::{Log, append, assert_fails, expect_ready, lines, rehash};

/// Asserts that a log verifies at first, and that after `tamper` the error contains `expected`.
#[track_caller]
fn assert_detected(expected: &str, tamper: impl Fn(&mut Vec<String>)) {
    for log in Log::of_each_format() {
        let mut lines = lines(&log.fill(5, None));
        log.rewrite(&lines);
        assert_eq!(audit::verify(&log.path).unwrap().records, 5);
        tamper(&mut lines);
        log.rewrite(&lines);
        assert_fails(audit::verify(&log.path), expected);
    }
}

#[test]
fn an_edited_record_is_named() {
    assert_detected("record 3 was edited", |lines| lines[2] = lines[2].replace("step", "stop"));
    assert_detected("record 5 was edited", |lines| lines[4] = lines[4].replace("step", "stop"));
    assert_detected("record 3 was edited", |lines| {
        lines[2] = lines[2].replace(r#""seq":3"#, r#""seq":9"#)
    });
    assert_detected("record 3 was edited", |lines| lines[2].push(' '));
    assert_detected("record 2 was edited", |lines| lines[1] = "{}".into());
    assert_detected("record 3 or 4 was edited", |lines| {
        lines[2] = rehash(&lines[2].replace("step", "stop"))
    });
}

#[test]
fn removed_records_are_named() {
    assert_detected("record 3 was removed", |lines| drop(lines.remove(2)));
    assert_detected("records 1 to 2 were removed", |lines| drop(lines.drain(..2)));
}

#[test]
fn a_reordered_record_is_named() {
    assert_detected("record 2 was reordered", |lines| lines.swap(1, 2));
    assert_detected("record 1 was reordered", |lines| lines.rotate_left(1));
    assert_detected("record 2 was reordered or repeated", |lines| lines.push(lines[1].clone()));
}

#[test]
fn a_cut_tail_is_found_with_the_head() {
    for log in Log::of_each_format() {
        let records = log.fill(5, None);
        let with_head = |index: usize| Verifier::new().head(records[index].hash()).file(&log.path);
        assert_eq!(with_head(2).unwrap().head.as_deref(), Some(records[4].hash()));

        log.rewrite(&lines(&records[..3]));
        assert_eq!(audit::verify(&log.path).unwrap().records, 3);
        assert_fails(with_head(4), "cut after record 3");
        log.rewrite(&[]);
        assert_eq!(audit::verify(&log.path).unwrap().head, None);
        assert_fails(with_head(4), "cut after record 0");
    }
}

#[test]
fn a_start_dropped_on_purpose_verifies_after_its_link() {
    for log in Log::of_each_format() {
        let records = log.fill(5, None);
        log.rewrite(&lines(&records[2..]));
        let after = |link| Verifier::new().after(link).file(&log.path);
        assert_eq!(after(records[1].link()).unwrap().records, 3);
        assert_fails(after(records[0].link()), "record 2 was removed");
        assert_fails(after(Link::new(2, records[0].hash())), "does not follow the given link");
    }
}

#[test]
fn a_keyed_log_verifies_with_its_key_alone() {
    let key = Key::new(b"right");
    for log in Log::of_each_format() {
        let records = log.fill(3, Some(&key));
        let verify_with = |key: &Key| Verifier::new().key(key.clone()).file(&log.path);
        assert_eq!(verify_with(&key).unwrap().records, 3);
        assert_fails(verify_with(&Key::new(b"wrong")), "record 1 names another key");
        assert_fails(audit::verify(&log.path), "the key is needed");

        let mut forged = lines(&records);
        forged[2] = rehash(&forged[2].replace("step", "stop"));
        log.rewrite(&forged);
        assert_fails(verify_with(&key), "record 3 was edited");

        let unkeyed = Draft::new("box", Event::closed("step 3".into()), None);
        forged[2] = unkeyed.seal(Some(&records[1].link())).unwrap().as_json().into();
        log.rewrite(&forged);
        assert_fails(verify_with(&key), "record 3 is not keyed");
    }
}

#[test]
fn a_writer_with_the_wrong_key_is_refused() {
    let keyed =
        |secret: &[u8]| Draft::new("box", Event::closed("".into()), Some(&Key::new(secret)));
    for log in Log::of_each_format() {
        log.fill(1, Some(&Key::new(b"right")));
        let sink = audit::open(&log.path).unwrap();
        assert_fails(append(&sink, "box"), "this writer has no key");
        assert_fails(expect_ready(sink.append(keyed(b"wrong"))), "another key");
        assert_eq!(expect_ready(sink.append(keyed(b"right"))).unwrap().seq(), 2);
    }
    for log in Log::of_each_format() {
        log.fill(1, None);
        let sink = audit::open(&log.path).unwrap();
        assert_fails(expect_ready(sink.append(keyed(b"right"))), "the log is not keyed");
    }
}
