//! The seccomp profile, the OCI runtime, and the limits as Docker applies them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cagekit::{Limit, Protection, json};

use crate::servers::PrivateDaemon;
use crate::support::*;

#[tokio::test]
async fn a_seccomp_profile_applies_besides_cagekits_filter() {
    let profile = tempfile::NamedTempFile::new().unwrap();
    let rule = json!({ "names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO" });
    let text = json!({ "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule] }).to_string();
    fs::write(&profile, text).unwrap();
    let sandbox = start(builder().docker_seccomp(profile.path())).await;
    sh(&sandbox, "touch file && ! ln -s file link && ! chmod u+s file").await;
    assert!(sandbox.enforcement().get(Protection::ProcessIsolation).detail.contains("profile"));
    run_once(builder(), "ln -s file link").await;
}

#[tokio::test]
async fn a_bad_seccomp_profile_gives_an_error_with_advice() {
    let profile = tempfile::NamedTempFile::new().unwrap();
    for (text, reason) in [
        ("unconfined", "is not JSON"),
        ("[]", "no `defaultAction`"),
        (r#"{"defaultAction": "SCMP_ACT_MAYBE"}"#, "SCMP_ACT_MAYBE"),
    ] {
        fs::write(&profile, text).unwrap();
        let started = builder().docker_seccomp(profile.path()).start().await;
        assert_error(started, "ConfigError", &[reason, "`docker_seccomp`"]);
    }
}

#[tokio::test]
async fn the_named_runtime_starts_the_container() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("traced");
    let trace = folder.path().join("trace");
    fs::write(&program, format!("#!/bin/sh\ntouch {}\nexec runc \"$@\"\n", path_str(&trace)))
        .unwrap();
    fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let runtimes = json!({ "traced": { "path": program }, "broken": { "path": "/bin/false" } });
    let daemon = PrivateDaemon::start(json!({ "runtimes": runtimes }), "").await;
    let builder = daemon.builder();
    let start_with_runtime = async |name: &str| builder.clone().docker_runtime(name).start().await;

    run_once(builder.clone(), "true").await;
    assert!(!trace.exists());
    let sandbox = start_with_runtime("traced").await.unwrap();
    assert!(trace.exists());
    assert!(sandbox.enforcement().get(Protection::ProcessIsolation).detail.contains("traced"));
    assert_error(
        start_with_runtime("tracer").await,
        "ConfigError",
        &["no runtime", "did you mean `traced`?"],
    );
    assert_error(start_with_runtime("broken").await, "ConfigError", &["docker run --runtime"]);
}

#[tokio::test]
async fn the_guest_takes_none_of_the_policys_processes() {
    let sandbox = start(builder().processes(1)).await;
    assert_eq!(sh(&sandbox, "echo alone").await, "alone");
    assert_eq!(sandbox.run("true | true").await.unwrap().limit, Some(Limit::Processes));
}

#[tokio::test]
async fn the_private_folders_add_up_to_disk_and_fit_in_memory() {
    let sandbox = start(builder().memory("64MiB").disk("48MiB").cpus(4096)).await;
    let fill = "for f in /workspace ~ /tmp /var/tmp /dev/shm; \
                do head -c 50000000 /dev/zero > $f/x; stat -c %s $f/x; done";
    let sizes = sandbox.run(fill).await.unwrap();
    let sizes: Vec<_> = sizes.stdout_text().lines().map(|n| n.parse::<u64>().unwrap()).collect();
    assert_eq!(sizes, [24, 9, 9, 3, 3].map(|mebibytes| mebibytes << 20));
    assert!(sandbox.enforcement().get(Protection::Disk).detail.contains("/workspace 24MiB"));
}
