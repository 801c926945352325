//! A read that starts at a `seq` finds its place by binary search.

use cagekit_core::audit::{self, AuditSink, Draft, Event, Filter};

use crate::support::{Log, assert_fails, expect_ready, seqs};

/// Appends sixty records of three sandboxes. Their lengths vary, and some are longer than any
/// buffer.
fn fill_unevenly(log: &Log) {
    let sink = audit::open(&log.path).unwrap();
    for number in 0..60_usize {
        let length = if number % 13 == 7 { 20_000 } else { number * 37 % 200 };
        let event = Event::closed("x".repeat(length));
        expect_ready(sink.append(Draft::new(["a", "b", "c"][number % 3], event, None))).unwrap();
    }
}

#[test]
fn every_start_gives_what_a_read_of_the_whole_log_does() {
    for log in Log::of_each_format() {
        fill_unevenly(&log);
        let lines = log.lines();
        // The cases: the whole log, one whose start was dropped, one sandbox's export, and logs of
        // two, one and no records.
        let export: Vec<String> = lines.iter().step_by(3).cloned().collect();
        for stored in [&lines[..], &lines[25..], &export[..], &lines[9..11], &lines[9..10], &[]] {
            log.rewrite(stored);
            let all = audit::read(&log.path, &Filter::default()).unwrap();
            for seq in 0..63 {
                let from = Filter::default().from_seq(seq);
                for filter in [from.clone().page(2), from.sandbox("b").page(2)] {
                    let expected = seqs(&filter.select(all.iter().cloned()));
                    assert_eq!(
                        seqs(&audit::read(&log.path, &filter).unwrap()),
                        expected,
                        "{filter:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_page_reads_none_of_the_records_far_before_it() {
    for log in Log::of_each_format() {
        log.fill(100, None);
        let mut lines = log.lines();
        lines[4] = lines[4].replace("\"time\"", "\"tome\"");
        log.rewrite(&lines);
        let page =
            |seq| audit::read(&log.path, &Filter::default().sandbox("box").from_seq(seq).page(2));
        assert_fails(page(4), "not a cagekit audit record");
        assert_eq!(seqs(&page(50).unwrap()), [50, 51]);
    }
}

#[test]
fn a_log_that_is_seen_to_be_out_of_order_is_read_whole() {
    for log in Log::of_each_format() {
        log.fill(40, None);
        let mut lines = log.lines();
        lines.rotate_left(20);
        log.rewrite(&lines);
        assert_eq!(
            seqs(&audit::read(&log.path, &Filter::default().from_seq(39)).unwrap()),
            [39, 40]
        );
    }
}
