//! Properties that hold for any input.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use cagekit_core::Protection;
use cagekit_core::policy::{BackendKind, FileContent, Mount, Policy, Secret, Size, Span};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

const TEXT: &str = "[ -~é\n]{0,8}";
const KEY: &str = "mounts|source|target|env|files|memory|cpus|call_timeout|audit|audit_key|value|require|version|id";

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        TEXT.prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(KEY, inner, 0..3).prop_map(Value::from_iter)
        ]
    })
}

prop_compose! {
    fn policy()(
        id in option::of(TEXT),
        backend in option::of(select(vec![BackendKind::Auto, BackendKind::Docker])),
        mounts in vec((TEXT, option::of(TEXT), any::<bool>()), 0..3),
        files in btree_map(TEXT, prop_oneof![TEXT.prop_map(FileContent::from), vec(any::<u8>(), 0..4).prop_map(FileContent::from)], 0..3),
        env in btree_map(TEXT, TEXT, 0..3),
        memory in option::of(any::<u64>()),
        quarter_cpus in option::of(1..64_u32),
        nanos in option::of(any::<u64>()),
        tools in option::of(vec(TEXT, 0..3)),
        require in vec(select(Protection::ALL), 0..3),
        audit_key in option::of(TEXT),
    ) -> Policy {
        let mut policy = Policy::default();
        for (source, target, readonly) in mounts {
            let mut mount = Mount::new(source);
            mount.target = target;
            mount.readonly = readonly;
            policy.mounts.push(mount);
        }
        policy.id = id;
        policy.backend = backend;
        policy.files = files;
        policy.env = env;
        policy.tools = tools;
        policy.require = require;
        policy.memory = memory.map(Size::from_bytes);
        policy.cpus = quarter_cpus.map(|quarters| f64::from(quarters) / 4.0);
        policy.call_timeout = nanos.map(|nanos| Duration::from_nanos(nanos).into());
        policy.audit_key = audit_key.map(Secret::from_env);
        policy
    }
}

/// Block-style YAML, with every scalar written as JSON.
fn to_yaml(value: &Value, indent: &str) -> String {
    let entry = |label: String, item| {
        format!("\n{indent}{label} {}", to_yaml(item, &format!("{indent}  ")))
    };
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| entry("-".into(), item)).collect()
        }
        Value::Object(table) if !table.is_empty() => table
            .iter()
            .map(|(key, item)| entry(format!("{}:", Value::from(key.as_str())), item))
            .collect(),
        scalar => scalar.to_string().replace('\x7f', "\\x7f"), // YAML forbids a raw DEL.
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics(text in r#"([\[\]{}:=,"'&*!|>#\n\r\t .0-9-]|env|memory|<<|\PC|\x00){0,40}"#) {
        let _ = Policy::from_toml(&text);
        let _ = Policy::from_yaml(&text);
        let _ = Policy::from_json(&text);
        let _ = text.parse::<Size>();
        let _ = text.parse::<Span>();
    }

    #[test]
    fn no_json_panics(key in KEY, value in any_json()) {
        let _ = Policy::from_value(Value::from_iter([(key, value)])).and_then(|policy| policy.resolve());
    }

    #[test]
    fn a_policy_round_trips(policy in policy()) {
        let value = serde_json::to_value(&policy).unwrap();
        prop_assert_eq!(&Policy::from_json(&value.to_string()).unwrap(), &policy);
        prop_assert_eq!(&Policy::from_toml(&toml::to_string(&policy).unwrap()).unwrap(), &policy);
        prop_assert_eq!(&Policy::from_yaml(&to_yaml(&value, "")).unwrap(), &policy);
    }

    #[test]
    fn sizes_and_spans_round_trip(number in any::<u64>(), shift in 0..64_u32, nanos in 0..1_000_000_000_u32) {
        let size = Size::from_bytes(number << shift);
        prop_assert_eq!(size.to_string().parse::<Size>().unwrap(), size);
        let span = Span::from(Duration::new(number >> shift, nanos));
        prop_assert_eq!(span.to_string().parse::<Span>().unwrap(), span);
    }
}
