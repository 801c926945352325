//! Tests of the subset check, which compare it with what the rules really allow.

#![allow(clippy::unwrap_used)]

use std::net::IpAddr;

use cagekit_core::policy::Policy;
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::rules::destination::Destination;

const ENTRIES: &[&str] = &[
    "public",
    "public:22",
    "a.test",
    "a.test:22",
    "a.test:443",
    "a.test:*",
    "*.test",
    "*.test:*",
    "*.a.test",
    "ba.test",
    "b.a.test:22",
    "0.0.0.0/0:*",
    "10.0.0.0/8",
    "10.0.0.1",
    "10.0.0.1:22",
    "10.0.0.1:80",
    "127.0.0.1:*",
    "11.0.0.1",
    "11.0.0.1:9",
];

fn policy(network: &[&str]) -> ResolvedPolicy {
    Policy::from_value(serde_json::json!({ "network": network })).unwrap().resolve().unwrap()
}

fn is_within(requested: &[&str], granted: &[&str]) -> bool {
    check_within(&policy(requested).network.unwrap(), &policy(granted)).is_ok()
}

/// For a fixed list of hosts, addresses and ports, whether `network` lets each be dialled.
fn reach(network: &[&str]) -> Vec<bool> {
    let rules = Rules::from_policy(&policy(network)).unwrap();
    let mut reach = Vec::new();
    for address in ["11.0.0.1", "10.0.0.1", "10.0.0.2", "127.0.0.1"] {
        for host in ["a.test", "b.a.test", "ba.test", "other.example", address] {
            for port in [22, 80, 443, 9] {
                let destination = Destination { host: Host::parse(host).unwrap(), port };
                let address: IpAddr = address.parse().unwrap();
                reach.push(
                    rules
                        .check(&destination)
                        .and(rules.check_resolved(&destination, address))
                        .is_ok(),
                );
            }
        }
    }
    reach
}

#[test]
fn a_subset_is_accepted_however_it_is_written() {
    assert!(is_within(&["GitHub.com:443", "pypi"], &["github", "pypi"]));
    assert!(is_within(&["github", "*.a.test:22", "11.0.0.1"], &["public"]));
    assert!(is_within(&["*.a.test", "b.test:80"], &["*.test"]));
    // `pypi` would bring the host's login for its index, which `public` does not.
    assert!(!is_within(&["pypi"], &["public"]));
    assert!(!is_within(&["a.test:22", "10.0.0.1"], &["public", "10.0.0.1"]));
    assert!(!is_within(&["a.test", "10.0.0.1"], &["public", "10.0.0.1"]));
    assert!(is_within(&["a.test"], &["public", "10.0.0.1"]));
    assert!(is_within(&["10.0.0.1"], &["public", "10.0.0.1"]));
    assert!(!is_within(&["10.0.0.1"], &["0.0.0.0/0"]));
}

#[test]
fn a_refusal_leaves_out_the_fragment_of_a_url() {
    let requested = ["https://a.test/#token=hunter2".to_owned()];
    let text = check_within(&requested, &policy(&["b.test"])).unwrap_err().to_string();
    assert!(text.contains("https://a.test/") && text.contains("goes beyond"), "{text}");
    assert!(!text.contains("hunter2"), "{text}");
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_accepted_subset_reaches_nothing_more(requested in subsequence(ENTRIES, 1..3), granted in subsequence(ENTRIES, 0..6)) {
        prop_assert!(is_within(&granted, &granted));
        if is_within(&requested, &granted) {
            prop_assert!(reach(&requested).iter().zip(reach(&granted)).all(|(&requested, granted)| granted || !requested));
        }
    }
}
