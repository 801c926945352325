//! Reading a policy from values, text and files.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::time::Duration;

use cagekit_core::policy::{BackendKind, IntoDuration, IntoSize, Mount, Policy, Secret};
use cagekit_core::{Protection, Result};
use serde_json::json;

#[track_caller]
fn assert_refused(result: Result<Policy>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.code(), "ConfigError");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

fn from_file(name: &str, content: impl AsRef<[u8]>) -> Result<Policy> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), content).unwrap();
    Policy::from_file(folder.path().join(name))
}

#[test]
fn sizes_and_durations() {
    for (text, bytes) in [
        ("512MiB", 512 << 20),
        ("512m", 512 << 20),
        (" 2 gb ", 2_000_000_000),
        ("1.5G", 3 << 29),
        ("7", 7),
    ] {
        assert_eq!(text.into_size().unwrap().bytes(), bytes, "{text}");
    }
    for (text, millis) in
        [("250ms", 250), ("30S", 30_000), ("5 min", 300_000), ("0.1", 100), ("1.5h", 5_400_000)]
    {
        assert_eq!(text.into_duration().unwrap(), Duration::from_millis(millis), "{text}");
    }
    for text in [
        "",
        ".",
        "-1",
        "NaN",
        "inf",
        "1,5m",
        "1.2.3",
        "5 parsecs",
        "18446744073709551616",
        &"9".repeat(50),
    ] {
        assert!(text.into_size().is_err() && text.into_duration().is_err(), "{text}");
    }
    assert!((-1).into_size().is_err());
    assert_eq!((512 << 20).into_size().unwrap().to_string(), "512MiB");
}

#[test]
fn the_formats_agree_and_are_lenient() {
    let mut expected = Policy::default();
    expected.backend = Some(BackendKind::Gvisor);
    expected.cpus = Some(1.5);
    expected.env = [("A".into(), "1".into()), ("B".into(), "true".into())].into();
    expected.mounts = vec!["a".into(), Mount::new("b").at("/c").writable()];
    expected.require = vec![Protection::Memory];
    let toml = "backend = ' gVisor '\ncpus = 1.5\nrequire = 'MEMORY'\nenv = {A = 1, B = true}\n\
                mounts = ['a', {source = 'b', target = '/c', readonly = false}]";
    let yaml = "backend: gvisor\ncpus: 1.5\nid:\nrequire: memory\nenv: {<<: {A: 2, B: true}, A: 1}\n\
                mounts: [a, {source: b, target: /c, readonly: no}]";
    let json = json!({"backend": "gvisor", "cpus": 1.5, "labels": null, "require": ["memory"],
        "env": {"A": 1, "B": true, "C": null},
        "mounts": [{"source": "a", "readonly": null}, {"source": "b", "target": "/c", "readonly": false}]});
    assert_eq!(Policy::from_toml(toml).unwrap(), expected);
    assert_eq!(Policy::from_yaml(yaml).unwrap(), expected);
    assert_eq!(Policy::from_json(&json.to_string()).unwrap(), expected);
    assert_eq!(serde_json::from_value::<Policy>(json).unwrap(), expected);
    assert_eq!(serde_json::to_value(Policy::default()).unwrap(), json!({}));
}

#[test]
fn a_number_in_env_never_changes_its_spelling() {
    let policy = Policy::from_yaml("env: {A: 3.10, B: 0755, C: no, D: +1}").unwrap();
    assert_eq!(policy.env.values().collect::<Vec<_>>(), ["3.10", "0755", "no", "+1"]);
    assert_refused(Policy::from_toml("env.A = 3.10"), &["env[\"A\"]", "quotes"]);
    assert_refused(Policy::from_toml("env.A = 0o755"), &["quotes"]);
}

#[test]
fn mistakes_name_the_key_and_the_cure() {
    for (value, part) in [
        (json!({"memroy": 1}), "did you mean `memory`?"),
        (json!({"memroy": null}), "did you mean `memory`?"),
        (
            json!({"mounts": [{"source": "a", "read_only": true}]}),
            "`mounts[0]`; did you mean `readonly`?",
        ),
        (json!({"mounts": [{"target": "a"}]}), "`mounts[0]` has no `source`"),
        (json!({"audit_key": {"fromenv": "A"}}), "did you mean `from_env`?"),
        (json!({"backend": "dokcer"}), "did you mean `docker`?"),
        (json!({"require": ["netwrk"]}), "did you mean `network`?"),
        (json!({"tools": true}), "`tools` is a boolean; write a list"),
        (json!({"processes": 1.5}), "`processes`"),
        (json!({"cpus": "NaN"}), "`cpus`"),
        (json!({"memory": -1}), "`memory`: the size \"-1\" is negative"),
        (json!({"a_later_key": 1, "version": 2}), "upgrade cagekit"),
        (json!([]), "the policy is a list"),
    ] {
        assert_refused(Policy::from_value(value), &[part]);
    }
}

#[test]
fn errors_name_the_file_and_the_line() {
    for (name, text, part) in [
        ("p.toml", "id = 'a'\n\ncpu = 1\n\n", "`cpus`"),
        ("p.yaml", "id: a\n\ncpu: 1\n\n", "`cpus`"),
        ("p.json", "{\n\n\"cpu\": 1\n\n}", "`cpus`"),
        ("p.toml", "id = 'a'\n\nid = 'b'\n", "duplicate key \"id\""),
        ("p.yml", "env:\n A: a\n A: b\n", "duplicate key \"A\""),
        ("p.json", "{\"id\": \"a\",\n\n\"id\": \"b\"\n}", "duplicate key \"id\""),
        ("p.toml", "\n\nid = ", "invalid TOML"),
        ("p.yaml", "\n\nid: a: b", "invalid YAML"),
        ("p.json", "{}\n\n}", "invalid JSON"),
        ("p.yaml", "\nid:\u{a0}a\ncpus: 1", "U+00A0"),
        ("p.yaml", "id: a\n---\nid: b", "second YAML document"),
        ("p.yaml", "\n\nid: !include a", "tag"),
    ] {
        assert_refused(from_file(name, text), &[&format!("{name}\", line 3: "), part]);
    }
}

#[test]
fn secrets_never_show() {
    let policy =
        Policy::from_toml("audit_key.value = 'hunter2'\nenv.A = 'hunter2'\nfiles.a = 'hunter2'")
            .unwrap();
    assert_eq!(policy.audit_key, Some(Secret::value("hunter2")));
    let resolved = policy.resolve().unwrap();
    assert_eq!(resolved.audit_key.as_ref().unwrap().expose(), b"hunter2");
    let logged = serde_json::to_value(&resolved).unwrap();
    assert_eq!((&logged["env"], &logged["files"]), (&json!(["A"]), &json!({"a": 7})));
    let outputs = [
        format!("{policy:?} {resolved:?} {logged}"),
        serde_json::to_string(&policy.audit_key).unwrap(),
        Policy::from_toml("audit_key = 'hunter2'").unwrap_err().to_string(),
        Policy::from_toml("audit_key.value = hunter2").unwrap_err().to_string(),
        Policy::from_yaml("audit_key: {value:hunter2}").unwrap_err().to_string(),
        Policy::from_yaml("audit_key: {value: !hunter2!x y}").unwrap_err().to_string(),
        Policy::from_yaml("audit_key: {value: *hunter2 }").unwrap_err().to_string(),
        Policy::from_yaml("env: {A=hunter2: b}").unwrap().resolve().unwrap_err().to_string(),
    ];
    assert!(!outputs.concat().contains("hunter2"), "{outputs:?}");
    assert_refused(Policy::from_value(serde_json::to_value(&policy).unwrap()), &["redacted"]);
}

#[test]
fn host_paths_start_at_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.toml");
    let home = std::env::home_dir().unwrap();
    fs::write(&file, "workspace = '.'\naudit = '~/a.db'\nmounts = ['$HOME/b', '/c', '~d', '']")
        .unwrap();
    let policy = Policy::from_file(&file).unwrap();
    assert_eq!(policy.workspace.unwrap(), folder.path());
    assert_eq!(policy.audit.unwrap(), home.join("a.db"));
    assert_eq!(
        policy.mounts,
        [home.join("b"), "/c".into(), folder.path().join("~d"), "".into()].map(Mount::new)
    );
}

#[test]
fn files_may_be_empty_or_saved_on_windows() {
    let text = "\u{feff}files.a = '''\r\né\r\n'''\r\n";
    let little_endian: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &little_endian, &big_endian, &little_endian[2..]] {
        assert_eq!(from_file("P.TOML", bytes).unwrap().files["a"], "é\n".into());
    }
    for (name, text) in [("p.toml", ""), ("p.json", "\n"), ("p.yaml", "# nothing\n---\n")] {
        assert_eq!(from_file(name, text).unwrap(), Policy::default());
    }
    assert_refused(from_file("p.toml", b"\n# \xe9"), &["line 2", "UTF-8"]);
    assert_refused(from_file("p.ini", ""), &[".toml"]);
}

#[test]
fn oversized_input_is_refused() {
    assert_refused(from_file("p.toml", "#".repeat((1 << 20) + 1)), &["1MiB"]);
    let deep = "[".repeat(20) + &"]".repeat(20);
    assert_refused(Policy::from_json(&deep), &["16 deep"]);
    assert_refused(Policy::from_yaml(&deep), &["16 deep"]);
    assert_refused(Policy::from_yaml(&"[".repeat(100_000)), &[]);
    assert_refused(Policy::from_toml(&format!("a = {}", "[".repeat(100_000))), &[]);
    let dotted = format!("{{{}a = ", "a.".repeat(70));
    assert_refused(
        Policy::from_toml(&format!("a = {}1{}", dotted.repeat(70), "}".repeat(70))),
        &["16 deep"],
    );
    let level = |n: usize| format!("a{0}: &a{0} [{1}]\n", n + 1, format!("*a{n}, ").repeat(9));
    let bomb = "a0: &a0 x\n".to_owned() + &(0..12).map(level).collect::<String>();
    assert_refused(Policy::from_yaml(&bomb), &["aliases"]);
    assert_refused(Policy::from_yaml("a: &a [*a]"), &["alias"]);
}

#[test]
fn only_regular_files_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo.toml");
    let device = folder.path().join("zero.toml");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    std::os::unix::fs::symlink("/dev/zero", &device).unwrap();
    assert_refused(Policy::from_file(fifo), &["not a regular file"]);
    assert_refused(Policy::from_file(device), &["not a regular file"]);
    assert_refused(
        Policy::from_file(folder.path().join("none.toml")),
        &["none.toml", "no such file"],
    );
}

#[test]
fn the_schemas_descriptions_leave_out_the_rust_examples() {
    let schema = Policy::json_schema();
    assert_eq!(schema["description"], "What a sandbox may use and do. Every key is optional.");
    assert!(!schema.to_string().contains("```"));
}

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/policy.schema.json");
    let published: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(published == Policy::json_schema(), "run scripts/generate");
}
