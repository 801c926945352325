//! Whole snapshots of root's system, and ordinary ones of a workspace that is a folder of the image.

use cagekit::SnapshotScope::All;
use cagekit::{Builder, Mount, SandboxHandle};

use super::reports_one_id;
use crate::support::*;

/// A folder of the image with files and subfolders, which nothing else in these tests needs.
const WORKDIR: &str = "/usr/share/git-core";

/// Makes every kind of change to the image.
const PREPARE: &str =
    "set -e; echo added >> /etc/debian_version; rm /etc/issue; chmod 600 /etc/motd
    rm -r /usr/share/common-licenses /usr/share/base-files; echo file > /usr/share/base-files
    rm -r /usr/share/pam; mkdir /usr/share/pam; echo new > /usr/share/pam/only
    rm /etc/issue.net; mkdir /etc/issue.net; mv /usr/share/gdb /opt/moved
    mkdir -p /srv/data/shared; echo data > /srv/data/file
    ln /srv/data/file /srv/twin; ln /srv/data/file /root/twin; ln /srv/data/file twin
    ln -s /etc /srv/link; chown -h 12:34 /srv/link; mkfifo /tmp/fifo; touch /var/mail/root
    echo own > own; chown -R 1234:5678 own /srv/data
    touch -d '2001-02-03 04:05:06.789' /srv/data/file /srv/data";

/// Changes what `PREPARE` has changed, and more of the image.
const RUIN: &str =
    "set -e; rm -r /srv/* /opt/moved /etc/issue.net /usr/share/dpkg own; echo > /etc/issue
    echo broken > /etc/bash.bashrc; chmod 700 /usr/share/misc /etc/skel; chown 77:88 /etc/fstab
    rm /usr/share/base-files; mkdir -p /usr/share/base-files/deep /usr/share/common-licenses
    rm -r /usr/share/pam-configs; ln -s /tmp /usr/share/pam-configs; rm /etc/skel/.bashrc
    mv /usr/share/tabset /tabset; echo > /root/extra; echo more >> twin";

/// Lists the folders that the scripts touch, with all that a copy must keep. The times of `/etc` and
/// the files of one run are left out.
async fn describe(sandbox: &SandboxHandle) -> String {
    let script = r"ls /; cd /usr/share; ls
        find /etc/skel /etc/issue* /etc/motd /etc/fstab /etc/*bashrc /etc/debian_version \
            /srv /opt /root /tmp /var/mail /workspace/ base-files pam* misc dpkg tabset -xdev \
            -printf '%p %y %m %U:%G %T@ %l ' '(' -type f -printf '%n ' -exec cksum {} ';' -o -printf '\n' ')' |
            sort";
    sh(sandbox, script).await
}

fn assert_same(actual: &str, expected: &str) {
    let missing_from = |a: &str, b: &str| -> Vec<String> {
        b.lines().filter(|line| !a.lines().any(|other| other == *line)).map(String::from).collect()
    };
    assert!(
        actual == expected,
        "missing: {:#?}\nextra: {:#?}",
        missing_from(actual, expected),
        missing_from(expected, actual)
    );
}

fn with_store(store: &tempfile::TempDir) -> Builder {
    builder().snapshot_store(store.path())
}

#[tokio::test]
async fn a_start_and_a_fork_have_every_kind_of_change_and_so_do_their_own_snapshots() {
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(with_store(&store)).await;
    sh(&sandbox, PREPARE).await;
    let prepared = describe(&sandbox).await;
    let owner = if reports_one_id(&sandbox) { "0:0" } else { "1234:5678" };
    let line = format!("/srv/data/file f 644 {owner} 981173106.7890000000  4 ");
    assert!(prepared.contains(&line), "{prepared}");

    let snapshot = sandbox.snapshot_with(All).await.unwrap();
    assert!(snapshot.entries < 200 && snapshot.bytes < 2 << 20, "{snapshot:?}");
    assert_same(&describe(&sandbox.fork_with(All).await.unwrap()).await, &prepared);
    let child = start(with_store(&store).snapshot(&snapshot)).await;
    assert_same(&describe(&child).await, &prepared);

    sh(&child, "rm /etc/skel/.profile /srv/twin; echo child > /opt/child").await;
    let second = child.snapshot_with(All).await.unwrap();
    let tar = store.path().join("second.tar");
    second.export(&tar).await.unwrap();
    for stored in [&snapshot, &second] {
        stored.delete().await.unwrap();
    }
    let imported = second.store.import(&tar).await.unwrap();
    let grandchild = start(builder().snapshot(&imported)).await;
    assert_same(&describe(&grandchild).await, &describe(&child).await);
}

#[tokio::test]
async fn a_restore_also_brings_back_the_images_own_files() {
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(with_store(&store)).await;
    let fresh = (describe(&sandbox).await, sandbox.snapshot_with(All).await.unwrap());
    sh(&sandbox, PREPARE).await;
    let prepared = (describe(&sandbox).await, sandbox.snapshot_with(All).await.unwrap());

    sh(&sandbox, RUIN).await;
    for (description, snapshot) in [&prepared, &fresh, &prepared] {
        sandbox.restore(snapshot).await.unwrap();
        assert_same(&describe(&sandbox).await, description);
    }

    // No command can run now, so the restore has only the guest to work with.
    sh(&sandbox, "rm -rf /workspace /usr/bin").await;
    sandbox.restore(&prepared.1).await.unwrap();
    assert_same(&describe(&sandbox).await, &prepared.0);
}

#[tokio::test]
async fn a_failed_restore_puts_the_images_folders_back() {
    let store = tempfile::tempdir().unwrap();
    let prepared = start(with_store(&store)).await;
    sh(&prepared, &format!("{PREPARE}; echo last > zzz")).await;
    let snapshot = prepared.snapshot_with(All).await.unwrap();
    let mut blobs = store.path().join("blobs").read_dir().unwrap().map(|blob| blob.unwrap().path());
    std::fs::remove_file(blobs.find(|blob| std::fs::read(blob).unwrap() == b"last\n").unwrap())
        .unwrap();

    let sandbox = sandbox().await;
    let before = describe(&sandbox).await;
    let error = sandbox.restore(&snapshot).await.unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
    // gVisor changes a folder's time when it copies one of the folder's entries from the image.
    let without_time = |text: &str| {
        let lines =
            text.lines().map(|line| if line.contains("files d ") { &line[..20] } else { line });
        lines.collect::<Vec<_>>().join("\n")
    };
    assert_same(&without_time(&describe(&sandbox).await), &without_time(&before));
}

#[tokio::test]
async fn grants_and_the_files_of_one_run_are_left_out() {
    let store = tempfile::tempdir().unwrap();
    let granted = canary_folder();
    let mount = |target: &str| Mount::new(granted.path()).at(target);
    let first =
        start(with_store(&store).mount(mount("/usr/share/pam")).network(["example.com"])).await;
    sh(&first, "echo alive >> /etc/hosts; echo alive > /dev/shm/file; echo deep > /usr/share/new")
        .await;
    let snapshot = first.snapshot_with(All).await.unwrap();
    for blob in store.path().join("blobs").read_dir().unwrap() {
        let content =
            String::from_utf8_lossy(&std::fs::read(blob.unwrap().path()).unwrap()).into_owned();
        assert!(!content.contains("alive") && !content.contains("CERTIFICATE"), "{content}");
    }

    let second = start(builder().mount(mount("/new/deep/mount")).snapshot(&snapshot)).await;
    let script =
        "ls /usr/share/pam/common-auth; ls /new; cat /usr/share/new /new/deep/mount/canary";
    let expected = "/usr/share/pam/common-auth\ndeep\ndeep\nalive";
    assert_eq!(sh(&second, script).await, expected);
    sh(&second, "echo > /new/extra").await;
    second.restore(&snapshot).await.unwrap();
    assert_eq!(sh(&second, script).await, expected);
}

#[tokio::test]
async fn another_user_image_or_workdir_is_refused_with_the_cure() {
    let store = tempfile::tempdir().unwrap();
    let snapshot = start(with_store(&store)).await.snapshot_with(All).await.unwrap();
    // Another name for the same image is fine.
    let other_name = format!("{}:latest", std::env::var("CAGEKIT_TEST_IMAGE").unwrap());
    start(builder().image(other_name).snapshot(&snapshot)).await;

    let others = [
        (builder().user("agent"), "the same `user`"),
        (builder().image("cagekit-test-busybox"), "belongs to the image"),
        (builder().workdir("/app"), "that `workdir`"),
    ];
    for (other, cure) in others {
        let error = other.clone().snapshot(&snapshot).start().await.unwrap_err();
        assert!(error.code() == "ConfigError" && error.to_string().contains(cure), "{error}");

        let live = start(other).await;
        sh(&live, "echo kept > file").await;
        assert!(live.restore(&snapshot).await.unwrap_err().to_string().contains(cure));
        assert_eq!(sh(&live, "cat file").await, "kept");
    }
}

#[tokio::test]
async fn the_usual_calls_work_in_a_workspace_that_is_a_folder_of_the_image() {
    let list = "find . -mindepth 1 -printf '%p %y %m %U:%G\\n' | sort";
    let store = tempfile::tempdir().unwrap();
    let in_image = || with_store(&store).workdir(WORKDIR);
    let sandbox = start(in_image()).await;
    let change =
        "rm -r templates; echo file > templates; chown -R 1234:5678 contrib; chmod 700 contrib";
    sh(&sandbox, change).await;
    let changed = sh(&sandbox, list).await;
    assert_eq!(sh(&sandbox.fork().await.unwrap(), list).await, changed);

    // A file replaces a folder of the image here, which the overlay cannot rename.
    let snapshot = sandbox.snapshot().await.unwrap();
    let child = start(in_image().snapshot(&snapshot)).await;
    assert_eq!(sh(&child, list).await, changed.replace("1234:5678", "0:0"));

    // A replaced file stays its owner's.
    sh(
        &sandbox,
        "for file in $(find contrib -type f); do echo >> $file; done; mkdir contrib/extra",
    )
    .await;
    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(sh(&sandbox, list).await, changed);
    let upload = tempfile::tempdir().unwrap();
    std::fs::create_dir(upload.path().join("hooks")).unwrap();
    std::fs::write(upload.path().join("hooks/new"), "uploaded").unwrap();
    sandbox.files().upload(upload.path(), "contrib").await.unwrap();
    assert_eq!(sh(&sandbox, "cat contrib/hooks/new").await, "uploaded");

    sandbox.files().remove_recursive("contrib").await.unwrap();
    let fresh = start(in_image()).await;
    fresh.files().remove_recursive("templates").await.unwrap();
    assert_eq!([sh(&sandbox, "ls").await, sh(&fresh, "ls").await], ["templates", "contrib"]);
}

#[tokio::test]
async fn a_workspace_that_root_replaces_or_removes_is_still_the_workspace() {
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(with_store(&store).workdir("/app")).await;
    sh(&sandbox, "cd /; mv /app /old; mkdir /app; echo new > /app/file").await;
    assert_eq!(sh(&sandbox, "pwd; cat file").await, "/app\nnew");

    let snapshot = sandbox.snapshot().await.unwrap();
    sh(&sandbox, "rm -r /app").await;
    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(sh(&sandbox, "cat file /app/file").await, "new\nnew");
}

#[tokio::test]
async fn a_sandbox_keeps_its_image_for_forks_and_restores_when_that_is_built_again() {
    let store = tempfile::tempdir().unwrap();
    let script = format!("head -c 9 /dev/urandom | od -x > /build # {}", store.path().display());
    let built = || with_store(&store).image("cagekit-test-busybox").build_script(&script);
    let sandbox = start(built()).await;
    let build = sh(&sandbox, "cat /build").await;
    let snapshot = sandbox.snapshot_with(All).await.unwrap();

    let rebuilt = start(built().rebuild(true)).await;
    assert_ne!(sh(&rebuilt, "cat /build").await, build);
    assert_error(rebuilt.restore(&snapshot).await.unwrap_err(), "ConfigError", "has been rebuilt");

    for fork in [sandbox.fork().await, sandbox.fork_with(All).await] {
        assert_eq!(sh(&fork.unwrap(), "cat /build").await, build);
    }
    sh(&sandbox, "rm /build").await;
    sandbox.restore(&snapshot).await.unwrap();
    assert_eq!(sh(&sandbox, "cat /build").await, build);
}

#[tokio::test]
async fn a_link_above_the_workspace_is_undone_by_a_restore_and_refused_by_a_snapshot() {
    let store = tempfile::tempdir().unwrap();
    let sandbox = start(with_store(&store).workdir("/new/app")).await;
    sh(&sandbox, "mkdir folder; echo kept | tee file > folder/file").await;
    let snapshot = sandbox.snapshot_with(All).await.unwrap();

    sh(&sandbox, "cd /; cp -a /new /moved; rm -r /new; ln -s /moved /new").await;
    assert_error(sandbox.snapshot_with(All).await.unwrap_err(), "SnapshotFailed", "no longer");
    sandbox.restore(&snapshot).await.unwrap();
    let check = "cat file /new/app/folder/file; [ ! -L /new ] && [ ! -e /moved ]";
    assert_eq!(sh(&sandbox, check).await, "kept\nkept");
}

#[tokio::test]
#[ignore = "slow: installs real packages"]
async fn installed_packages_serve_other_sandboxes_and_a_restore_removes_them() {
    let store = tempfile::tempdir().unwrap();
    let packages = std::env::var("CAGEKIT_TEST_PACKAGES").expect("run `scripts/test root`");
    let sandbox = start(with_store(&store).mount(Mount::new(packages).at("/packages"))).await;
    let bare_image = sandbox.snapshot_with(All).await.unwrap();
    let install = "dpkg --install /packages/lib*.deb /packages/redis*.deb";
    sandbox.run(install).timeout(HANG_TIMEOUT * 5).check(true).await.unwrap();
    let installed = sandbox.snapshot_with(All).await.unwrap();

    let later = start(builder().snapshot(&installed)).await;
    let check = "dpkg --audit; dpkg --verify redis-tools | grep -v /usr/share; getent passwd redis | cut -d: -f1";
    assert_eq!(sh(&later, check).await, "redis");
    let _server = later
        .spawn("redis-server /etc/redis/redis.conf --daemonize no")
        .user("redis")
        .await
        .unwrap();
    eventually("Redis saves", async || {
        later.run("redis-cli save | grep OK").await.unwrap().success()
    })
    .await;

    sandbox.restore(&bare_image).await.unwrap();
    let check = "dpkg --audit; dpkg --list | grep -c redis; grep -c redis /etc/passwd; find /etc /usr/bin /var -name 'redis*'";
    assert_eq!(sh(&sandbox, check).await, "0\n0");
}

/// Docker mounts a volume on each of this image's `VOLUME`s, which include `/var/lib/store`.
#[tokio::test]
async fn an_images_volumes_are_a_part_of_the_system() {
    let store = tempfile::tempdir().unwrap();
    let policy = || with_store(&store).image("cagekit-test-opinionated");
    let sandbox = start(policy()).await;
    sh(&sandbox, "mkdir -p /var/lib/store; echo kept > /var/lib/store/file").await;
    let snapshot = sandbox.snapshot_with(All).await.unwrap();

    sh(&sandbox, "cd /var/lib/store; mv file extra").await;
    sandbox.restore(&snapshot).await.unwrap();
    for copy in [sandbox, start(policy().snapshot(&snapshot)).await] {
        assert_eq!(sh(&copy, "cd /var/lib/store; ls; cat file").await, "file\nkept");
    }
}

#[tokio::test]
async fn copy_on_write_keeps_owners_and_the_system_through_forks_and_snapshots() {
    let store = tempfile::tempdir().unwrap();
    let sharing = || with_store(&store).copy_on_write(true);
    if !has(SharedSnapshots) {
        return assert_start_refused(sharing(), "cannot apply `copy_on_write`").await;
    }
    // A shared workspace is a mount of its own, so no hard link can cross its edge.
    let prepare = PREPARE.replace("ln /srv/data/file twin", "mkdir -m 2775 team; echo a > team/a");
    let sandbox = start(with_store(&store)).await;
    sh(&sandbox, &format!("{prepare}; head -c 3M /dev/zero > big")).await;
    let snapshot = sandbox.snapshot_with(All).await.unwrap();

    let child = start(sharing().snapshot(&snapshot)).await;
    assert_same(&describe(&child).await, &describe(&sandbox).await);
    assert!(child.usage().await.unwrap().disk_bytes < 2 << 20);

    sh(&child, "echo b > team/b; chown 5:6 team/a; mkdir -m 2770 more; rm own /srv/twin").await;
    let changed = describe(&child).await;
    assert_same(&describe(&child.fork_with(All).await.unwrap()).await, &changed);
    let second = child.snapshot_with(All).await.unwrap();
    assert_same(&describe(&start(with_store(&store).snapshot(&second)).await).await, &changed);
    child.restore(&snapshot).await.unwrap();
    assert_same(&describe(&child).await, &describe(&sandbox).await);
    snapshot.delete().await.unwrap();
}

#[tokio::test]
async fn copy_on_write_hides_the_images_own_workspace() {
    if !has(SharedSnapshots) {
        return;
    }
    let store = tempfile::tempdir().unwrap();
    let snapshot = start(with_store(&store).file("only", "")).await.snapshot().await.unwrap();
    let sandbox = start(builder().workdir(WORKDIR).snapshot(&snapshot).copy_on_write(true)).await;
    assert_eq!(sh(&sandbox, "pwd; ls").await, format!("{WORKDIR}\nonly"));
    snapshot.delete().await.unwrap();
}
