//! Tests narrowing: how an untrusted request can and cannot change a policy.

#![allow(clippy::unwrap_used)]

use cagekit::{Builder, Policy, Result, Secret, Value, json};

const POLICY: &str = r#"
profile = "own"

[profiles.own]
profile = "python-eval"
cpus = 2
processes = 100
disk = "512MiB"
lifetime = "1h"
idle_timeout = "1min"
network = ["github", "*.a.test"]
deny_network = ["b.a.test"]
deny_commands = ["git push"]
deny_syscalls = ["ptrace"]
require = ["memory"]
env.A = "a"
files.a = "a"
labels.a = "a"
"#;

/// The resolved policy, as JSON, after `request` has narrowed `POLICY`.
fn narrowed(request: Value) -> Result<Value> {
    let builder = Builder::from(Policy::from_toml(POLICY)?).id("same");
    Ok(json!(builder.narrow(serde_json::from_value(request).unwrap())?.check()?))
}

#[test]
fn each_limit_can_be_kept_or_lowered_and_not_raised() {
    let original = narrowed(json!({})).unwrap();
    assert_eq!(
        original,
        json!(Builder::from(Policy::from_toml(POLICY).unwrap()).id("same").check().unwrap())
    );
    for (key, lower, higher) in [
        ("memory", json!("768MiB"), json!("1025MiB")),
        ("cpus", json!(0.5), json!(2.5)),
        ("processes", json!(99), json!(101)),
        ("disk", json!("1MiB"), json!("513MiB")),
        ("call_timeout", json!("1s"), json!("61s")),
        ("max_output", json!("1KiB"), json!("11MiB")),
        ("lifetime", json!("1s"), json!("2h")),
        ("idle_timeout", json!("1s"), json!("2min")),
        ("network", json!([]), json!(["a.test"])),
        ("tools", json!([]), json!(["shell_exec"])),
    ] {
        for value in [original[key].clone(), Value::Null] {
            assert_eq!(narrowed(json!({ key: value })).unwrap(), original, "{key}");
        }
        let mut expected = original.clone();
        expected[key] = lower.clone();
        assert_eq!(narrowed(json!({ key: lower })).unwrap(), expected);
        assert_eq!(narrowed(json!({ key: higher })).unwrap_err().code(), "PolicyDenied", "{key}");
    }
    assert_eq!(narrowed(json!({ "memory": "64MiB" })).unwrap()["disk"], "64MiB");
    // Zero does not mean no limit.
    for key in ["memory", "cpus", "processes", "disk", "call_timeout", "lifetime", "idle_timeout"] {
        assert_eq!(narrowed(json!({ key: 0 })).unwrap_err().code(), "ConfigError", "{key}");
    }
}

#[test]
fn added_entries_do_not_replace_the_profiles_own() {
    let policy = narrowed(json!({
        "deny_network": ["c.a.test"], "deny_commands": ["make"], "deny_syscalls": ["chroot"],
        "require": ["cpus"], "env": { "B": "b" }, "files": { "b": "b" }, "labels": { "b": "b" },
    }))
    .unwrap();
    for (key, expected) in [
        ("deny_network", json!(["b.a.test", "c.a.test"])),
        ("deny_commands", json!(["git push", "make"])),
        ("deny_syscalls", json!(["ptrace", "chroot"])),
        ("require", json!(["memory", "cpus"])),
        ("env", json!(["A", "B"])),
        ("files", json!({ "a": 1, "b": 1 })),
        ("labels", json!({ "a": "a", "b": "b" })),
    ] {
        assert_eq!(policy[key], expected);
    }
    assert_eq!(narrowed(json!({ "labels": { "a": "b" } })).unwrap_err().code(), "PolicyDenied");
}

#[test]
fn a_request_cannot_make_the_host_slow_or_large() {
    for request in [
        json!({ "deny_commands": ["*aaaab"] }),
        json!({ "deny_commands": vec!["a"; 33] }),
        json!({ "labels": { "b": "b".repeat(64 << 10) } }),
        json!({ "network": [format!("github{}", " ".repeat(64 << 10))] }),
    ] {
        assert_eq!(narrowed(request).unwrap_err().code(), "ConfigError");
    }
}

#[test]
fn a_request_cannot_test_a_guess_at_a_secret() {
    let builder = cagekit::builder().secret("KEY", Secret::value("canary"), ["a.test"]);
    let builder = builder.env_passthrough(["PATH"]);
    let with_env = |env| {
        builder.clone().narrow(serde_json::from_value(json!({ "env": env })).unwrap())?.check()
    };
    assert_eq!(with_env(json!({ "GUESS": "a canary" })).unwrap().env["GUESS"], "a canary");
    assert!(with_env(json!({ "KEY": "its name" })).is_err());
    assert!(builder.env("OWN", "a canary").check().is_err());
}
