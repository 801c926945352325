//! Which user the sandbox runs as when it has host folders, and mounts inside other folders.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use cagekit::{Mount, Protection};

use crate::support::*;

fn folder(owner: u32, mode: u32) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(mode)).unwrap();
    chown(&folder, Some(owner), Some(owner)).unwrap();
    folder
}

#[tokio::test]
async fn roots_sandbox_is_the_owner_of_its_workspace() {
    let workspace = folder(4242, 0o700);
    let read_only = folder(0, 0o755);
    let granted =
        builder().workspace(workspace.path()).mount(Mount::new(read_only.path()).at("a/b"));
    assert_eq!(run_once(granted, "touch made a/beside; echo $(id -u; id -G)").await, "4242 4242");
    for name in ["made", "a", "a/b", "a/beside"] {
        assert_eq!(workspace.path().join(name).metadata().unwrap().uid(), 4242, "{name}");
    }
}

#[tokio::test]
async fn the_sandbox_is_root_only_when_it_must_be_and_says_so() {
    let open = folder(0, 0o755);
    let closed = folder(0, 0o700);
    for (granted, is_root) in [
        (builder().mount(open.path()), false),
        (builder().mount(closed.path()), true),
        (builder().workspace(open.path()), true),
    ] {
        let sandbox = start(granted).await;
        assert_eq!(sh(&sandbox, "id -u").await == "0", is_root);
        let isolation = &sandbox.enforcement().get(Protection::ProcessIsolation).detail;
        assert_eq!(isolation.contains("root"), is_root, "{isolation}");
        let level = sandbox.enforcement().get(cagekit::Protection::ProcessIsolation).level;
        assert_eq!(level == cagekit::Level::Approximate, is_root);
        let capability_sets = sh(&sandbox, "grep ^Cap /proc/self/status | cut -f2 | sort -u").await;
        assert_eq!(capability_sets, "0000000000000000");
    }
}

#[tokio::test]
async fn an_ordinary_caller_does_not_become_a_folders_owner() {
    if let Some(workspace) = role() {
        return print_answer(run_once(builder().workspace(workspace), "touch made; id -u").await);
    }
    let workspace = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&workspace, PermissionsExt::from_mode(0o770)).unwrap();
    chown(&workspace, Some(0), Some(4343)).unwrap();
    let socket_group = fs::metadata(host().trim_start_matches("unix://")).unwrap().gid();
    let groups = format!("--groups=4343,{socket_group}");
    let mut caller =
        rerun(path_str(workspace.path()), &["setpriv", "--reuid=4242", "--regid=4242", &groups]);
    assert_eq!(run_for_answers([caller.env("XDG_CACHE_HOME", workspace.path())]), ["4242"]);
    assert_eq!(workspace.path().join("made").metadata().unwrap().uid(), 4242);
}

#[tokio::test]
async fn the_parents_of_a_mount_in_a_private_folder_are_writable_but_cannot_be_moved() {
    let read_only = folder(0, 0o755);
    let granted = builder().mount(Mount::new(read_only.path()).at("/home/agent/.cache/pip"));
    run_once(granted, "cd; mkdir .cache/other && ! mv .cache moved && ! touch .cache/pip/new")
        .await;
}

#[tokio::test]
async fn a_mount_may_take_a_private_folders_place() {
    let shared = folder(4242, 0o755);
    run_once(builder().mount(Mount::new(shared.path()).at("/tmp").writable()), "touch /tmp/made")
        .await;
    assert!(shared.path().join("made").exists());
}

#[tokio::test]
async fn a_part_of_the_workspace_can_be_made_read_only() {
    let workspace = folder(0, 0o755);
    let hooks = workspace.path().join("a repo/hooks");
    fs::create_dir_all(&hooks).unwrap();
    let granted = builder().workspace(workspace.path()).mount(Mount::new(hooks).at("a repo/hooks"));
    run_once(granted, "! touch a*/hooks/new && ! mv a* moved && touch 'a repo/new'").await;
}

#[tokio::test]
async fn an_unusable_target_is_refused_with_the_reason() {
    let workspace = folder(0, 0o755);
    let outside = folder(0, 0o755);
    symlink(outside.path(), workspace.path().join("door")).unwrap();
    fs::write(workspace.path().join("file"), "").unwrap();
    let at = |target: &str| Mount::new(outside.path()).at(target);
    let granted = builder().workspace(workspace.path()).mount(at("/fixed"));
    for (target, reason) in [
        ("door", "symbolic link"),
        ("door/made", "symbolic link"),
        ("file", "Not a directory"),
        ("/fixed/new", "inside a read-only mount"),
        ("/.cagekit-guest", "cagekit's own"),
    ] {
        assert_error(granted.clone().mount(at(target)).start().await, "ConfigError", &[reason]);
    }
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}
