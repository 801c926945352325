//! The options that limit a sandbox, and the report of what holds.

use cagekit::{Enforcement, Level, Limit, Protection, Status, json};

use crate::support::{error_code, shell, start};

#[tokio::test]
async fn the_memory_limit_is_named() {
    let sandbox = cagekit::builder().memory("64MiB").start().await.unwrap();
    assert!(sandbox.run(["python3", "-c", "b'x' * 2**20"]).await.unwrap().success());
    // It sleeps because a host without cgroups only notices the memory at its next look.
    let script = "import time; held = b'x' * 2**27; time.sleep(1000)";
    assert_eq!(sandbox.run(["python3", "-c", script]).await.unwrap().limit, Some(Limit::Memory));
}

#[tokio::test]
async fn the_disk_limit_is_named() {
    let sandbox = cagekit::builder().disk(8 << 20).start().await.unwrap();
    shell(&sandbox, "head -c 1000000 /dev/zero > small").await;
    let output = sandbox.run("head -c 9000000 /dev/zero > large").await.unwrap();
    assert_eq!(output.limit, Some(Limit::Disk));
}

#[tokio::test]
async fn the_process_limit_is_named() {
    let sandbox = cagekit::builder().processes(8).start().await.unwrap();
    shell(&sandbox, "true | true").await;
    let output = sandbox.run("for _ in $(seq 30); do sleep 1000 & done; wait").await.unwrap();
    assert_eq!(output.limit, Some(Limit::Processes));
}

#[tokio::test]
async fn the_cpu_limit_is_applied() {
    let sandbox = cagekit::builder().cpus(1).start().await.unwrap();
    assert_ne!(sandbox.enforcement().get(Protection::Cpus).level, Level::Absent);
    assert_eq!(cagekit::builder().cpus(0.5).check().unwrap().cpus, Some(0.5));
}

#[tokio::test]
async fn the_policy_sets_the_default_bounds_of_a_call() {
    let sandbox = cagekit::builder().call_timeout("50ms").max_output("1KiB").start().await.unwrap();
    assert!(sandbox.run("sleep 1000").await.unwrap().timed_out);
    assert!(sandbox.run("seq 5000").timeout("2min").await.unwrap().truncated);
    assert!(!sandbox.run("seq 5").timeout("2min").await.unwrap().truncated);
}

#[tokio::test]
async fn a_denied_system_call_fails() {
    let script = "touch file; ln -s file link; ls";
    let sandbox = cagekit::builder().deny_syscalls(["symlink", "symlinkat"]).start().await.unwrap();
    assert_eq!(shell(&sandbox, script).await, "file\n");
    assert_eq!(shell(&start().await, script).await, "file\nlink\n");
}

#[tokio::test]
async fn a_denied_command_does_not_run() {
    let sandbox = cagekit::builder().deny_commands(["touch denied*"]).start().await.unwrap();
    assert_eq!(error_code(sandbox.run("touch denied").await), "PolicyDenied");
    assert_eq!(shell(&sandbox, "touch allowed; ls").await, "allowed\n");
}

#[tokio::test]
async fn required_protections_are_enforced() {
    let required = [Protection::Filesystem, Protection::Network, Protection::Syscalls];
    let sandbox = cagekit::builder().require(required).start().await.unwrap();
    for protection in required {
        let status: &Status = sandbox.enforcement().get(protection);
        assert_eq!(status.level, Level::Enforced);
        assert!(!status.detail.is_empty());
    }
}

#[test]
fn a_report_claims_only_what_it_is_given() {
    let report = Enforcement::default()
        .with(Protection::Memory, Status::enforced("a cgroup"))
        .with(Protection::Disk, Status::approximate("watched"))
        .with(Protection::Cpus, Status::absent("no cgroup"));
    for (protection, status) in report.iter() {
        let expected = match protection {
            Protection::Memory => Level::Enforced,
            Protection::Disk => Level::Approximate,
            _ => Level::Absent,
        };
        assert_eq!(status.level, expected);
    }
    assert_eq!(report.iter().count(), Protection::ALL.len());
    assert_eq!(report.get(Protection::Cpus).detail, "no cgroup");
    assert!(report.to_string().contains("a cgroup"));
    assert_eq!(json!(report)["disk"]["level"], "approximate");
    assert_eq!(serde_json::from_value::<Enforcement>(json!(report)).unwrap(), report);
}

#[test]
fn protections_levels_and_limits_have_names() {
    let protections = [
        (Protection::Filesystem, "filesystem"),
        (Protection::Network, "network"),
        (Protection::Syscalls, "syscalls"),
        (Protection::ProcessIsolation, "process_isolation"),
        (Protection::Memory, "memory"),
        (Protection::Cpus, "cpus"),
        (Protection::Processes, "processes"),
        (Protection::Disk, "disk"),
    ];
    for (protection, name) in protections {
        assert!(Protection::ALL.contains(&protection));
        assert_eq!(protection.name(), name);
        assert_eq!(protection.to_string(), name);
        assert_eq!(json!(protection), name);
    }
    let levels = [Level::Enforced, Level::Approximate, Level::Absent];
    assert_eq!(levels.map(|level| level.to_string()), ["enforced", "approximate", "absent"]);
    let limits =
        [(Limit::Memory, "memory"), (Limit::Processes, "processes"), (Limit::Disk, "disk")];
    for (limit, name) in limits {
        assert_eq!(limit.name(), name);
        assert_eq!(limit.to_string(), name);
        assert_eq!(json!(limit), name);
    }
}

#[test]
fn no_published_maximum_has_shrunk() {
    let maximums: [(usize, usize); 5] = [
        (cagekit::MAX_COMMAND_BYTES, 4 << 20),
        (cagekit::MAX_LISTING, 100_000),
        (cagekit::MAX_CONNECTIONS, 256),
        (cagekit::backend::MAX_CALLS, 1024),
        (cagekit::tools::MAX_RESULT_BYTES, 32 << 10),
    ];
    for (maximum, released) in maximums {
        assert!(maximum >= released);
    }
    let readable: u64 = cagekit::MAX_READ_BYTES;
    assert!(readable >= 256 << 20);
}
