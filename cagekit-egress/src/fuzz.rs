//! Properties that the parsers must have for any input. `scripts/fuzz` searches for
//! counterexamples.

use crate::http::Origin;
use crate::proxy::sniff::{Protocol, classify};
use crate::rules::destination::{Destination, Host};
use crate::rules::rule::Rule;

/// Parses the first line as a rule, and matches it against the host in the second line.
pub fn rules(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (rule, host) = text.split_once('\n').unwrap_or((&text, &text));
    let rule = Rule::parse(rule, "network");
    let Some(host) = Host::parse(host) else { return };

    // Matching may give either answer, but must not panic.
    if let Ok(rule) = rule {
        rule.matches_host(&host);
    }
    for port in [443, 5432] {
        assert_round_trips(&Destination { host: host.clone(), port });
    }
}

/// Parses a connection's first bytes: an HTTP request's head, or a TLS client hello.
pub fn opening(bytes: &[u8]) {
    let complete = classify(bytes);

    // However the bytes are split, a host name in them must never pass unchecked.
    for length in [1, 2, bytes.len() / 2, bytes.len().saturating_sub(1)] {
        let early = classify(&bytes[..length.min(bytes.len())]);
        let is_waiting = matches!(early, Protocol::PartialTlsHello | Protocol::PartialLine);
        let has_name = matches!(complete, Protocol::Http | Protocol::Tls(_));
        assert!(is_waiting || !has_name || early == complete, "{early:?}, then {complete:?}");
    }
    if let Protocol::Tls(Some(host)) = complete {
        assert_round_trips(&Destination { host, port: 443 });
    }

    let target = bytes.split(|&byte| byte == b' ').nth(1).and_then(|word| word.try_into().ok());
    if let Some(origin) = target.as_ref().and_then(Origin::from_proxy_target) {
        assert_round_trips(&origin.destination);
    }
}

/// Asserts that the host has one spelling, and that the rule which a denial would suggest allows
/// the destination.
fn assert_round_trips(destination: &Destination) {
    assert_eq!(Host::parse(&destination.host.to_string()).as_ref(), Some(&destination.host));
    let suggested = Rule::parse(&destination.as_rule(), "network");
    let is_allowed = suggested.is_ok_and(|rule| rule.covers(destination));
    assert!(destination.port == 0 || is_allowed, "{destination:?}");
}

#[test]
fn the_properties_hold_for_the_seeds() {
    for (folder, check) in [("rules", rules as fn(&[u8])), ("opening", opening)] {
        for seed in std::fs::read_dir(format!("../fuzz/seeds/{folder}")).unwrap() {
            check(&std::fs::read(seed.unwrap().path()).unwrap());
        }
    }
}
