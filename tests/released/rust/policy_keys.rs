//! Policies: their keys as fields, their formats, and profiles.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use cagekit::policy::{
    BackendKind, LandlockMode, PolicyFile, ResolvedPolicy, ResolvedSecret, ScopedSecret, Size, Span,
};
use cagekit::{Builder, Error, Mount, Policy, Protection, Secret, json};

use crate::support::{error_code, host_shell, temporary_folder};

const EVERY_KEY: &str = r#"
version = 1
profile = "own"
profiles.own.processes = 7
command = "make"
args = ["all"]
backend = "gvisor"
image = "base"
build_script = "true"
rebuild = true
landlock_mode = "bare"
docker_host = "unix:///no/such/socket"
docker_runtime = "runc"
docker_seccomp = "seccomp.json"
rootfs = "rootfs"
runsc = "runsc"
id = "demo"
labels.team = "red"
workspace = "workspace"
mounts = [{ source = "data", target = "/data" }]
toolchains = ["bin/tool"]
hide = ["*.pem"]
writable_git_config = true
files.note = "text"
env.WORD = "set"
env_passthrough = ["NO_SUCH_*"]
network = ["*.example.test"]
deny_network = ["admin.example.test"]
pinned_hosts = { "api.example.test" = "127.0.0.1" }
secrets.KEY = { value = "dummy-key", send_to = ["api.example.test"] }
memory = "64MiB"
cpus = 0.5
processes = 16
disk = "8MiB"
call_timeout = "1s"
max_output = "1MiB"
lifetime = "2s"
idle_timeout = "3s"
snapshot_store = "snapshots"
tools = ["file_read"]
deny_commands = ["make"]
deny_syscalls = ["symlinkat"]
require = ["network"]
audit = "log.jsonl"
audit_key.value = "dummy-audit-key"
"#;

fn mebibytes(count: u64) -> Size {
    Size::from_bytes(count << 20)
}

fn seconds(count: u64) -> Span {
    Duration::from_secs(count).into()
}

fn list(item: &str) -> Vec<String> {
    vec![item.to_owned()]
}

fn table<T>(key: &str, value: T) -> BTreeMap<String, T> {
    BTreeMap::from([(key.to_owned(), value)])
}

/// What [`EVERY_KEY`] means in a file in `folder`.
fn with_every_field(folder: &Path) -> Policy {
    let mut policy = Policy::default();
    policy.version = Some(1);
    policy.profile = Some("own".to_owned());
    policy.profiles = table("own", Policy::from_toml("processes = 7").unwrap());
    policy.command = Some("make".to_owned());
    policy.args = list("all");
    policy.backend = Some(BackendKind::Gvisor);
    policy.image = Some("base".to_owned());
    policy.build_script = Some("true".to_owned());
    policy.rebuild = true;
    policy.landlock_mode = Some(LandlockMode::Bare);
    policy.docker_host = Some("unix:///no/such/socket".to_owned());
    policy.docker_runtime = Some("runc".to_owned());
    policy.docker_seccomp = Some(folder.join("seccomp.json"));
    policy.rootfs = Some(folder.join("rootfs"));
    policy.runsc = Some(folder.join("runsc"));
    policy.id = Some("demo".to_owned());
    policy.labels = table("team", "red".to_owned());
    policy.workspace = Some(folder.join("workspace"));
    policy.mounts = vec![Mount::new(folder.join("data")).at("/data")];
    policy.toolchains = Some(vec![folder.join("bin/tool")]);
    policy.hide = Some(list("*.pem"));
    policy.writable_git_config = Some(true);
    policy.files = table("note", "text".into());
    policy.env = table("WORD", "set".to_owned());
    policy.env_passthrough = list("NO_SUCH_*");
    policy.network = Some(list("*.example.test"));
    policy.deny_network = list("admin.example.test");
    policy.pinned_hosts = table("api.example.test", "127.0.0.1".to_owned());
    let secret = ScopedSecret::new(Secret::value("dummy-key"), ["api.example.test"]);
    policy.secrets = table("KEY", secret);
    policy.memory = Some(mebibytes(64));
    policy.cpus = Some(0.5);
    policy.processes = Some(16);
    policy.disk = Some(mebibytes(8));
    policy.call_timeout = Some(seconds(1));
    policy.max_output = Some(mebibytes(1));
    policy.lifetime = Some(seconds(2));
    policy.idle_timeout = Some(seconds(3));
    policy.snapshot_store = Some(folder.join("snapshots"));
    policy.tools = Some(list("file_read"));
    policy.deny_commands = list("make");
    policy.deny_syscalls = list("symlinkat");
    policy.require = vec![Protection::Network];
    policy.audit = Some(folder.join("log.jsonl"));
    policy.audit_key = Some(Secret::value("dummy-audit-key"));
    policy
}

#[test]
fn every_key_is_a_field_and_is_in_the_schema() {
    let (_guard, folder) = temporary_folder();
    fs::write(folder.join("policy.toml"), EVERY_KEY).unwrap();
    assert_eq!(Policy::from_file(folder.join("policy.toml")).unwrap(), with_every_field(&folder));

    let schema = Policy::json_schema();
    for line in EVERY_KEY.trim().lines() {
        let key = line.split([' ', '.']).next().unwrap();
        assert!(Policy::KEYS.contains(&key) && schema["properties"].get(key).is_some(), "{key}");
    }
}

#[test]
fn a_resolved_policy_has_each_value() {
    let (_guard, folder) = temporary_folder();
    host_shell(&folder, "mkdir workspace data rootfs; touch seccomp.json runsc; chmod +x runsc");
    let written = with_every_field(&folder);
    // No backend takes all the keys at once, so each of these is resolved with its own backend.
    let mut for_docker = written.clone();
    for_docker.backend = Some(BackendKind::Docker);
    for_docker.rootfs = None;
    for_docker.toolchains = None;
    let policy: ResolvedPolicy = for_docker.resolve().unwrap();
    let for_gvisor = cagekit::builder().backend("gvisor").rootfs(folder.join("rootfs"));
    assert_eq!(for_gvisor.check().unwrap().rootfs, written.rootfs);

    assert_eq!((policy.id.as_str(), &policy.profile), ("demo", &written.profile));
    assert_eq!((&policy.command, &policy.args), (&written.command, &written.args));
    assert_eq!((policy.backend, policy.landlock_mode), (BackendKind::Docker, LandlockMode::Bare));
    assert_eq!((&policy.image, &policy.build_script), (&written.image, &written.build_script));
    assert!(policy.rebuild);
    assert_eq!(policy.docker_host, written.docker_host);
    assert_eq!(policy.docker_runtime, written.docker_runtime);
    assert_eq!((&policy.docker_seccomp, &policy.runsc), (&written.docker_seccomp, &written.runsc));
    assert_eq!((&policy.labels, &policy.workspace), (&written.labels, &written.workspace));
    assert!(policy.mounts.iter().any(|mount| mount.target == "/data" && mount.readonly));
    assert_eq!((&policy.hide, &policy.files), (&list("*.pem"), &written.files));
    assert_eq!((policy.env["WORD"].as_str(), &policy.env_passthrough), ("set", &list("NO_SUCH_*")));
    assert_eq!((&policy.network, &policy.deny_network), (&written.network, &written.deny_network));
    assert_eq!(policy.pinned_hosts, written.pinned_hosts);
    let secret: &ResolvedSecret = &policy.secrets["KEY"];
    assert_eq!(secret.value.expose(), b"dummy-key");
    assert_eq!(secret.send_to, ["api.example.test"]);
    assert_eq!((policy.memory, policy.disk), (mebibytes(64), mebibytes(8)));
    assert_eq!((policy.cpus, policy.processes), (Some(0.5), 16));
    assert_eq!((policy.call_timeout, policy.max_output), (seconds(1), mebibytes(1)));
    assert_eq!((policy.lifetime, policy.idle_timeout), (written.lifetime, written.idle_timeout));
    assert_eq!((&policy.snapshot_store, &policy.audit), (&written.snapshot_store, &written.audit));
    assert_eq!((&policy.tools, &policy.require), (&written.tools, &written.require));
    assert_eq!(policy.deny_commands, written.deny_commands);
    assert_eq!(policy.deny_syscalls, written.deny_syscalls);
    assert_eq!(policy.audit_key.as_ref().unwrap().expose(), b"dummy-audit-key");
    assert!(!format!("{policy:?} {}", json!(policy)).contains("dummy"));

    let fork = policy.forked().unwrap();
    assert!(fork.id != policy.id && fork.workspace.is_none() && fork.files.is_empty());
    assert_eq!(fork.memory, policy.memory);
}

#[test]
fn a_resolved_policy_knows_which_limits_were_written() {
    let policy = Builder::from(Policy::from_toml("memory = '512MiB'").unwrap()).check().unwrap();
    assert_eq!(policy.memory, mebibytes(512));
    assert!(policy.is_set(Protection::Memory) && !policy.is_set(Protection::Processes));
}

#[test]
fn each_format_gives_the_same_policy() {
    let value = json!({"memory": "64MiB", "network": ["github"]});
    let policy = Policy::from_value(value.clone()).unwrap();
    assert_eq!(policy.memory, Some(mebibytes(64)));
    assert_eq!(Policy::from_json(&value.to_string()).unwrap(), policy);
    assert_eq!(Policy::from_toml("memory = '64MiB'\nnetwork = 'github'").unwrap(), policy);
    assert_eq!(Policy::from_yaml("memory: 64MiB\nnetwork: [github]").unwrap(), policy);
    assert_eq!(serde_json::from_value::<Policy>(json!(policy)).unwrap(), policy);
    assert_eq!(error_code(Policy::from_toml("no_such_key = 1")), "ConfigError");
}

#[test]
fn a_policy_file_reports_each_wrong_key() {
    let (_guard, folder) = temporary_folder();
    let read = |text: &str| {
        fs::write(folder.join("policy.yaml"), text).unwrap();
        PolicyFile::read(folder.join("policy.yaml")).unwrap()
    };
    let file = read("processes: 7");
    assert_eq!(file.bytes(), b"processes: 7");
    assert_eq!(file.parse().unwrap().processes, Some(7));
    assert_eq!(file.check(Policy::resolve).unwrap().processes, 7);

    let errors: Vec<Error> = read("memory: much\ndisk: more").check(Policy::resolve).unwrap_err();
    assert_eq!(Vec::from_iter(errors.iter().map(Error::code)), ["ConfigError"; 2]);
}

#[test]
fn a_key_overrides_its_profile() {
    let own = Policy::from_toml("profile = 'python-eval'\nprocesses = 7\ncpus = 1").unwrap();
    let builder = cagekit::builder().define_profile("own", own.clone()).profile("own");
    let policy = builder.processes(9).check().unwrap();
    assert_eq!((policy.processes, policy.cpus, policy.memory), (9, Some(1.0), mebibytes(1024)));

    assert_eq!(own.with_profile().unwrap().memory, Some(mebibytes(1024)));
    let merged = Policy::from_toml("processes = 9").unwrap().over(&own);
    assert_eq!((merged.processes, merged.cpus), (Some(9), Some(1.0)));

    for name in ["python-eval", "node-eval", "web-scraper", "coding-agent", "claude-code", "codex"]
    {
        let policy = Policy::from_value(json!({"profile": name})).unwrap();
        assert!(policy.with_profile().unwrap().memory.is_some(), "{name}");
    }
}
