//! Ordinary work that sandboxes tend to break: accounts, temporary files, local servers, compilers
//! and common tools.

use crate::support::*;

#[tokio::test]
async fn the_user_has_a_name_a_home_and_a_clean_environment() {
    let sandbox = sandbox().await;
    assert_eq!(sh(&sandbox, "echo ~ > /dev/null; pwd").await, sandbox.workdir());
    if has(OwnRoot) {
        assert_eq!(sh(&sandbox, "whoami; echo ~; pwd").await, "agent\n/home/agent\n/workspace");
    } else {
        // Bare mode uses the host's accounts, and the user who runs the tests may not have one.
        let name = sh(&sandbox, "awk -F: -v id=$(id -u) '$3 == id { print $1; exit }' /etc/passwd");
        match name.await.as_str() {
            "" => assert_fails_with(&sandbox, "whoami", "cannot find name for user ID").await,
            name => assert_eq!(sh(&sandbox, "whoami").await, name),
        }
    }
    assert_eq!(
        python(&sandbox, "import locale; print(locale.getencoding(), len('é'))").await,
        "UTF-8 1"
    );

    let environment = sandbox.run(["env"]).await.unwrap();
    let names: Vec<_> = environment
        .stdout_text()
        .lines()
        .map(|line| line.split('=').next().unwrap().to_owned())
        .collect();
    let expected = if has(OwnRoot) {
        "HOME LANG LOGNAME PATH USER"
    } else {
        "GIT_CONFIG_NOSYSTEM HOME LANG LOGNAME PATH TMPDIR USER XDG_RUNTIME_DIR"
    };
    assert_eq!(names.join(" "), expected);
}

#[tokio::test]
async fn each_private_folder_is_writable_and_executable() {
    let sandbox = sandbox().await;
    for folder in private_folders() {
        let script = format!(
            "cd {folder} && mkdir a b && cp /bin/true a/ && mv a/true b/ && ln b/true a/ && a/true"
        );
        sh(&sandbox, &script).await;
    }
    python(&sandbox, "import os; os.rename('b/true', 'a/moved')").await;
}

#[tokio::test]
async fn a_cache_in_the_home_folder_is_not_the_callers() {
    let sandbox = sandbox().await;
    sh(&sandbox, &format!("mkdir -p ~/.cache/{}", sandbox.id())).await;
    let callers_cache = std::env::home_dir().unwrap().join(".cache").join(sandbox.id());
    assert!(!callers_cache.exists());
}

#[tokio::test]
async fn python_has_pools_terminals_and_virtual_environments() {
    let sandbox = sandbox().await;
    let pool = "import multiprocessing as m; print(m.Pool(2).map(abs, [-4, -9]))";
    if has(SharedMemory) {
        assert_eq!(python(&sandbox, pool).await, "[4, 9]");
    } else {
        // A pool's locks are semaphores, which need `/dev/shm`.
        let output = sandbox.run(["python3", "-c", pool]).await.unwrap();
        let traceback = output.stderr_text();
        assert!(traceback.contains("_multiprocessing.SemLock("), "{traceback}");
        assert!(
            traceback.ends_with("PermissionError: [Errno 13] Permission denied\n"),
            "{traceback}"
        );
    }

    let terminal =
        "import os; m, s = os.openpty(); os.write(s, b'hi'); print(os.read(m, 2), os.isatty(s))";
    assert_eq!(python(&sandbox, terminal).await, "b'hi' True");

    let pip_version = sh(&sandbox, "python3 -m venv env && env/bin/pip --version").await;
    assert!(pip_version.contains("/workspace/env"));
}

#[tokio::test]
async fn servers_and_clients_meet_on_loopback_and_on_unix_sockets() {
    let code = "
import os, socket as s
local = s.getaddrinfo('localhost', 80, s.AF_INET, s.SOCK_STREAM, flags=FLAGS)[0][4]
for family, address in [(s.AF_INET, local), (s.AF_UNIX, os.environ.get('TMPDIR', '/tmp') + '/sock'), (s.AF_UNIX, '\\0name')]:
    server, client = s.socket(family), s.socket(family)
    server.bind(address); server.listen(); client.connect(address); client.send(b'hi')
    print(server.accept()[0].recv(2).decode())
print(s.gethostbyname(NAME))";
    let name = if has(OwnNetwork) { "s.gethostname()" } else { "'localhost'" };
    let flags = if has(AddressConfig) { "s.AI_ADDRCONFIG" } else { "0" };
    let code = code.replace("NAME", name).replace("FLAGS", flags);
    assert_eq!(python(&sandbox().await, &code).await, "hi\nhi\nhi\n127.0.0.1");
}

#[tokio::test]
async fn one_command_reaches_another_commands_server() {
    let sandbox = sandbox().await;
    let server_code = "import socket as s; x = s.socket(s.AF_UNIX); x.bind('sock'); x.listen(); \
                 open('up', 'w'); x.accept()[0].send(b'served')";
    let server = sandbox.spawn(["python3", "-c", server_code]).await.unwrap();
    eventually("the server listens", async || sandbox.files().stat("up").await.is_ok()).await;
    let client_code =
        "import socket as s; x = s.socket(s.AF_UNIX); x.connect('sock'); print(x.recv(9))";
    assert_eq!(python(&sandbox, client_code).await, "b'served'");
    assert_eq!(server.wait().await.unwrap().exit_code, 0);
}

#[tokio::test]
async fn c_compiles_and_runs_with_threads() {
    let source = "#include <pthread.h>\n#include <stdio.h>\n\
                  void *say(void *text) { puts(text); return 0; }\n\
                  int main() { pthread_t t; pthread_create(&t, 0, say, \"from C\"); return pthread_join(t, 0); }";
    let sandbox = start(builder().file("main.c", source)).await;
    assert_eq!(sh(&sandbox, "cc -pthread main.c && ./a.out").await, "from C");
}

#[tokio::test]
async fn node_has_children_and_webassembly_within_a_memory_limit() {
    let sandbox = start(builder().memory("512MiB")).await;
    let code = "new WebAssembly.Memory({initial: 1}); require('os').networkInterfaces(); \
                console.log(require('child_process').execFileSync(process.execPath, ['-p', '6 * 7']) + '')";
    let output = sandbox.run(["node", "-e", code]).check(true).await.unwrap();
    assert_eq!(output.stdout_text().trim(), "42");
}

#[tokio::test]
async fn git_tar_and_the_shells_own_devices_work() {
    let sandbox = sandbox().await;
    let script = "git init -q repo && cd repo && echo a > a && git add a && \
                  git -c user.name=a -c user.email=a@example.com commit -qm first && cd .. && \
                  tar czf repo.tgz repo && rm -rf repo && tar xzf repo.tgz && git -C repo log --format=%s";
    assert_eq!(sh(&sandbox, script).await, "first");

    let bash = "cat <(echo substituted) > /dev/stdout; head -c 4 /dev/urandom | wc -c; nice -n 1 awk 'BEGIN { print 3 }'";
    assert_eq!(
        sandbox.run(cagekit::Program::bash(bash)).await.unwrap().stdout_text(),
        "substituted\n4\n3\n"
    );

    // If SIGPIPE were blocked or ignored, `yes` would print an error.
    assert_eq!(sh(&sandbox, "(yes | head -1) 2>&1").await, "y");
}

#[tokio::test]
async fn ls_and_stat_describe_files_and_links() {
    let script = "printf abc > file; ln -s file link; stat -c %s file; ls -l 2>&1 | wc -l";
    assert_eq!(sh(&sandbox().await, script).await, "3\n3");
}
