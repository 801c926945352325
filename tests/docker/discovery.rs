//! Finding the daemon, and saying why none was found.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use cagekit::Mount;
use tokio::net::{TcpListener, UnixStream};

use crate::support::*;

fn socket() -> String {
    host().strip_prefix("unix://").unwrap().to_owned()
}

/// Reruns the test with `settings` as its only Docker variables, and returns the outcome of its
/// start. The child sees `socket` as the file `daemon` in its home, and also at the path that
/// `LINK_AT` names, if set. The system's socket is hidden from it.
pub(crate) fn discovery_outcome(socket: &str, home: &Path, settings: &[(&str, &str)]) -> String {
    let hide = "touch $HOME/daemon; mount --bind $0 $HOME/daemon; mount -t tmpfs tmpfs /run; \
                [ -z \"$LINK_AT\" ] || { mkdir -p ${LINK_AT%/*}; ln -s $HOME/daemon $LINK_AT; }; \
                exec \"$@\"";
    let mut host = rerun("finder", &["unshare", "--mount", "sh", "-ec", hide, socket]);
    for name in ["HOST", "CONTEXT", "CONFIG", "TLS", "TLS_VERIFY"] {
        host.env_remove(format!("DOCKER_{name}"));
    }
    host.env_remove("XDG_RUNTIME_DIR").env("HOME", home).envs(settings.iter().copied());
    let [outcome] = run_for_answers([&mut host]);
    outcome
}

pub(crate) async fn print_start_outcome(builder: cagekit::Builder) {
    match builder.start().await {
        Ok(sandbox) => {
            sandbox.close().await.unwrap();
            print_answer("started");
        }
        Err(error) => print_answer(format!("{}: {error}", error.code())),
    }
}

#[tokio::test]
async fn the_daemon_is_found_as_the_docker_command_finds_it() {
    if role().is_some() {
        return print_start_outcome(cagekit::builder().backend("docker").image(BUSYBOX)).await;
    }
    let home = tempfile::tempdir().unwrap();
    let path = |name: &str| home.path().join(name);
    let expect = |settings: &[(&str, &str)], phrase: &str| {
        let found = discovery_outcome(&socket(), home.path(), settings);
        assert!(found.contains(phrase), "{settings:?}: {found}");
    };
    let [live, dead] = ["daemon", "none"].map(|name| format!("unix://{}", path(name).display()));

    expect(&[], "/var/run/docker.sock\" (from the default)");
    expect(&[("LINK_AT", "/run/docker.sock")], "started");
    symlink(path("daemon"), path("docker.sock")).unwrap();
    expect(&[("XDG_RUNTIME_DIR", path_str(home.path()))], "started");
    expect(&[("DOCKER_HOST", &live)], "started");
    expect(&[("DOCKER_HOST", &dead), ("LINK_AT", "/run/docker.sock")], "(from DOCKER_HOST)");

    let context = |arguments: &[&str]| {
        let mut docker = Command::new("docker");
        docker.arg("--config").arg(path(".docker")).arg("context").args(arguments);
        stdout_of(docker.env_remove("DOCKER_HOST").output().unwrap());
    };
    context(&["create", "live", "--docker", &format!("host={live}")]);
    context(&["create", "dead", "--docker", &format!("host={dead}")]);
    context(&["use", "live"]);
    expect(&[], "started");
    expect(&[("DOCKER_CONTEXT", "dead")], "(from the Docker context \"dead\")");
    expect(&[("DOCKER_CONTEXT", "dead"), ("DOCKER_HOST", &live)], "started");
    expect(&[("DOCKER_CONTEXT", "default")], "(from the default)");
    expect(&[("DOCKER_CONTEXT", "unknown")], "does not exist; choose one from `docker context ls`");

    fs::rename(path(".docker"), path("moved")).unwrap();
    expect(&[("DOCKER_CONFIG", path_str(&path("moved")))], "started");
    fs::write(path("moved/config.json"), "{").unwrap();
    expect(&[("DOCKER_CONFIG", path_str(&path("moved")))], "is not JSON");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let tcp = format!("tcp://{}", listener.local_addr().unwrap());
    expect(&[("DOCKER_HOST", &tcp), ("DOCKER_TLS_VERIFY", "1")], "needs TLS");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "it connected in plain text");
}

#[tokio::test]
async fn an_unusable_address_gives_an_error_with_advice() {
    let folder = tempfile::tempdir().unwrap();
    drop(std::os::unix::net::UnixListener::bind(folder.path().join("stale")).unwrap());
    for (name, reason) in [("missing", "No such file"), ("stale", "refused")] {
        let address = format!("unix://{}", folder.path().join(name).display());
        let started = builder().docker_host(&address).start().await;
        assert_error(
            started,
            "BackendUnavailable",
            &[&address, reason, "install and start Docker"],
        );
    }
    for (address, cure) in
        [("docker.sock", "write `unix://"), ("tcp://", "write `unix://"), ("ssh://", "ssh -L")]
    {
        assert_error(builder().docker_host(address).start().await, "ConfigError", &[address, cure]);
    }
}

#[tokio::test]
async fn a_denied_socket_gives_an_error_with_advice() {
    if let Some(address) = role() {
        return print_start_outcome(builder().docker_host(address)).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("docker.sock");
    let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    let nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let [found] = run_for_answers([&mut rerun(&format!("unix://{}", path.display()), &nobody)]);
    assert!(found.starts_with("BackendUnavailable") && found.contains("socket's group"), "{found}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_over_tcp_runs_a_sandbox_but_takes_no_host_path() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let remote = builder().docker_host(format!("tcp://{}", listener.local_addr().unwrap()));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut daemon = UnixStream::connect(socket()).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut daemon).await },
            );
        }
    });
    let fresh = remote.clone().build_script(format!("echo built > /note # {}", unique_name()));
    assert_eq!(run_once(fresh.file("sent", "sent"), "cat /note sent").await, "built\nsent");

    let folder = tempfile::tempdir().unwrap();
    for granted in
        [remote.clone().workspace(folder.path()), remote.mount(Mount::new(folder.path()))]
    {
        assert_error(granted.start().await, "ConfigError", &["is remote", "use a local daemon"]);
    }
}
