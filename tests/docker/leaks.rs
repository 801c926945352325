//! No container outlives the process that owns it, and clean-up touches no other container.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use cagekit::{SandboxHandle, Value};

use crate::support::*;

fn labels_of(sandbox: &SandboxHandle) -> Value {
    let container = &containers_of(sandbox.id())[0];
    docker(&["inspect", "--format", "{{json .Config.Labels}}", container]).parse().unwrap()
}

/// Reruns the test in a child process, and waits until the child's sandbox is ready.
fn start_host_to_kill(role: &str) -> Child {
    let mut host = rerun(role, &[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(host.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "ready"));
    host
}

fn kill(host: &mut Child) {
    host.kill().unwrap();
    host.wait().unwrap();
}

#[tokio::test]
async fn closing_dropping_and_failing_leave_no_container() {
    let id = unique_name();
    let named = builder().id(&id);
    let sandbox = start(named.clone()).await;
    assert_eq!(containers_of(&id).len(), 1);
    sandbox.close().await.unwrap();
    assert_eq!(containers_of(&id), [""; 0]);

    drop(start(named.clone()).await);
    eventually("a dropped sandbox goes", || containers_of(&id).is_empty()).await;

    let misplaced = named.mount(cagekit::Mount::new("/usr").at("/etc/passwd/below"));
    assert_error(misplaced.start().await, "ConfigError", &["not a directory", "no link or file"]);
    assert_eq!(containers_of(&id), [""; 0]);
}

#[tokio::test]
async fn a_start_that_is_cancelled_with_its_runtime_leaves_no_container() {
    if role().is_none() {
        run_for_answers([&mut rerun("alone", &[])]);
        return;
    }
    let first_sandbox = start(builder()).await;
    let owner =
        format!("cagekit.owner={}", labels_of(&first_sandbox)["cagekit.owner"].as_str().unwrap());
    first_sandbox.close().await.unwrap();
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let cancel_after = |timeout, builder: cagekit::Builder| {
        let attempt = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let starting = async { tokio::time::timeout(timeout, builder.start()).await.is_err() };
            runtime.unwrap().block_on(starting)
        };
        std::thread::spawn(attempt).join().unwrap()
    };
    // Each attempt is cancelled later than the last, until one completes.
    let mut timeout = Duration::from_millis(5);
    while cancel_after(timeout, builder()) {
        timeout = timeout.mul_f64(1.25);
    }
    assert!(cancel_after(timeout * 2, builder().build_script("sleep 2000")));
    eventually("the removals end", || threads() <= 2).await;
    assert_eq!(containers_with_label(&owner), [""; 0]);
    print_answer("done");
}

#[tokio::test]
async fn a_killed_hosts_container_goes_with_no_sweep() {
    if let Some(address) = role() {
        let sandbox = start(builder().docker_host(address)).await;
        sh(&sandbox, "setsid sleep 2000 &").await;
        println!("\nready");
        return tokio::time::sleep(HANG_TIMEOUT).await;
    }
    // Use a private daemon: on the shared one, another test's clean-up might remove the container.
    let daemon = crate::servers::PrivateDaemon::start(cagekit::json!({}), "").await;
    // Asking for a builder loads the image into the daemon.
    let _has_the_image = daemon.builder();
    let mut host = start_host_to_kill(&daemon.host());
    let count = || stdout_of(daemon.docker(&["ps", "-aq"]).output().unwrap()).lines().count();
    assert_eq!(count(), 1);
    kill(&mut host);
    eventually("its container goes", || count() == 0).await;
}

#[tokio::test]
#[allow(unsafe_code)]
async fn the_next_process_ends_a_sandbox_that_a_forked_copy_holds_open() {
    match role().as_deref() {
        Some("next") => return print_answer(run_once(builder(), "true").await),
        Some(id) => {
            let _sandbox = start(builder().id(id)).await;
            // SAFETY: the forked child only reads into its own buffer and exits, which needs no
            // lock.
            unsafe {
                if libc::fork() == 0 {
                    libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
                    libc::_exit(0);
                }
            }
            println!("\nready");
            return tokio::time::sleep(HANG_TIMEOUT).await;
        }
        None => {}
    }
    let id = unique_name();
    let mut host = start_host_to_kill(&id);
    let _keeps_the_fork_waiting = host.stdin.take();
    assert_eq!(containers_of(&id).len(), 1);
    kill(&mut host);
    run_for_answers([&mut rerun("next", &[])]);
    assert_eq!(containers_of(&id), [""; 0]);
}

#[tokio::test]
async fn a_sweep_takes_only_this_users_abandoned_containers() {
    if role().is_some() {
        let sandbox = start(builder()).await;
        print_answer(labels_of(&sandbox));
        return sandbox.close().await.unwrap();
    }
    let survivor = start(builder()).await;
    let [dead] =
        run_for_answers([&mut rerun("first", &[])]).map(|labels| labels.parse::<Value>().unwrap());
    let label = |labels: &Value, name: &str| labels[name].as_str().unwrap().to_owned();
    let user = label(&dead, "cagekit.user");
    let owner = label(&dead, "cagekit.owner");
    // Each case is a label to change, its new value, and whether the container must survive.
    let cases = [
        ("cagekit.owner", owner.clone(), false),
        ("cagekit.boot", "an earlier boot".to_owned(), false),
        ("cagekit.owner", label(&labels_of(&survivor), "cagekit.owner"), true),
        // Another PID namespace, another user, another machine, and a committed image's container.
        ("cagekit.owner", format!("1{owner}"), true),
        ("cagekit.user", format!("1{user}"), true),
        ("cagekit.user", format!("{user}1"), true),
        ("cagekit.name", label(&dead, "cagekit.name"), true),
        ("cagekit.owner", "nonsense".to_owned(), true),
    ];
    let created = cases.each_ref().map(|(changed, value, _)| {
        let name = unique_name();
        let mut labels = dead.clone();
        labels["cagekit.name"] = name.clone().into();
        labels[changed] = value.clone().into();
        let mut create = docker_command(&host(), &["create", "--name", &name]);
        for name in labels.as_object().unwrap().keys() {
            create.arg(format!("--label={name}={}", label(&labels, name)));
        }
        (
            stdout_of(create.args([BUSYBOX, "true"]).output().unwrap()),
            clean_up_on_drop(&["rm", &name]),
        )
    });

    run_for_answers([&mut rerun("next", &[])]);
    let remaining = containers_of(&label(&dead, "cagekit.id"));
    assert_eq!(
        created.each_ref().map(|(id, _)| remaining.contains(id)),
        cases.map(|(_, _, stays)| stays)
    );
    assert_eq!(sh(&survivor, "echo untouched").await, "untouched");
}
