//! What must hold of the parsers for any input. `scripts/fuzz` looks for one where it does not.

use crate::http::Origin;
use crate::proxy::sniff::{Opening, classify};
use crate::rules::destination::{Destination, Host};
use crate::rules::rule::Rule;

/// Reads a rule, and tries it on the host in the second line.
pub fn rules(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (rule, host) = text.split_once('\n').unwrap_or((&text, &text));
    let rule = Rule::parse(rule, "network");
    let Some(host) = Host::parse(host) else { return };
    let _ = rule.map(|rule| rule.has_host(&host));
    [443, 5432].into_iter().for_each(|port| check(&Destination { host: host.clone(), port }));
}

/// Reads a connection's first bytes: a request's head, or a TLS hello.
pub fn opening(bytes: &[u8]) {
    let whole = classify(bytes);
    // However the bytes are split, a name that they hold is never passed unchecked.
    for length in [1, 2, bytes.len() / 2, bytes.len().saturating_sub(1)] {
        let early = classify(&bytes[..length.min(bytes.len())]);
        let is_waiting = matches!(early, Opening::PartOfHello | Opening::PartOfLine);
        let has_name = matches!(whole, Opening::Http | Opening::Tls(_));
        assert!(is_waiting || !has_name || early == whole, "{early:?}, then {whole:?}");
    }
    if let Opening::Tls(Some(host)) = whole {
        check(&Destination { host, port: 443 });
    }
    let target = bytes.split(|&byte| byte == b' ').nth(1).and_then(|word| word.try_into().ok());
    target.as_ref().and_then(Origin::of_target).inspect(|origin| check(&origin.to));
}

/// A host has one spelling, and the rule that a denial suggests allows what was denied.
fn check(to: &Destination) {
    assert_eq!(Host::parse(&to.host.to_string()).as_ref(), Some(&to.host));
    let suggested = Rule::parse(&to.as_rule(), "network");
    assert!(to.port == 0 || suggested.is_ok_and(|rule| rule.covers(to)), "{to:?}");
}

#[test]
fn it_holds_for_the_seeds() {
    for (folder, check) in [("rules", rules as fn(&[u8])), ("opening", opening)] {
        for seed in std::fs::read_dir(format!("../fuzz/seeds/{folder}")).unwrap() {
            check(&std::fs::read(seed.unwrap().path()).unwrap());
        }
    }
}
