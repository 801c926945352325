//! The file calls: reading, writing, `stat`, listing and removing.

use std::time::{Duration, UNIX_EPOCH};

use cagekit::{FileKind, WriteOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn bytes_and_odd_names_survive_the_round_trip() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    let bytes: Vec<_> = (0..=255).collect();
    let temporary = format!("{}/x", temporary_folder(&sandbox).await);
    for path in ["a/b/c.bin", &temporary, "-rf", "it's $(a) \"name\"\n*", "日本語/é"] {
        files.write(path, &bytes).await.unwrap();
        assert_eq!(files.read(path).await.unwrap(), bytes);
        assert_eq!(sandbox.run(["cat", "--", path]).await.unwrap().stdout, bytes);
    }

    files.write("a/b/c.bin", "").await.unwrap();
    assert_eq!(files.read_text("/workspace/a/b/c.bin").await.unwrap(), "");
    assert_eq!(files.read_range("-rf", 250, 100).await.unwrap(), &bytes[250..]);
    assert_eq!(files.read_range("-rf", u64::MAX, u64::MAX).await.unwrap(), b"");
    assert!(files.read_text("/proc/meminfo").await.unwrap().starts_with("MemTotal"));
}

#[tokio::test]
async fn a_write_keeps_the_mode_and_the_links_of_what_it_replaces() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    sh(
        &sandbox,
        "echo old > tool; chmod 750 tool; ln -s tool soft; echo old one > one; ln one two",
    )
    .await;
    files.write("soft", "new").await.unwrap();
    files.write("one", "both").await.unwrap();
    files.write_with("two", &b"!"[..], WriteOptions::default().append()).await.unwrap();
    files.write_with("new", &b""[..], WriteOptions::default().mode(0o700)).await.unwrap();
    assert_eq!(sh(&sandbox, "cat tool one two").await, "newboth!both!");

    let modes = "soft 777\ntool 750\nnew 700\none 644";
    assert_eq!(sh(&sandbox, "stat -c '%n %a' soft tool new one").await, modes);
    assert_eq!(files.list(".").await.unwrap().len(), 5);
}

#[tokio::test]
async fn a_write_that_fails_or_is_cancelled_loses_nothing() {
    let sandbox = start(builder().disk("4MiB").file("kept", "old")).await;
    let files = sandbox.files();
    for path in ["kept", "new"] {
        assert_eq!(files.write(path, vec![0; 8 << 20]).await.unwrap_err().code(), "ENOSPC");

        let (mut source, reader) = tokio::io::duplex(1024);
        tokio::select! {
            _ = files.write_from(path, reader) => panic!("its input has not ended"),
            written = source.write_all(&[1; 1 << 20]) => written.unwrap(),
        }
    }
    assert_eq!(sh(&sandbox, "ls -A; cat kept").await, "kept\nold");
}

#[tokio::test]
async fn stat_and_list_describe_what_is_there() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    let script = "mkdir -p d/e d.x; printf abc > d/f; chmod 640 d/f; touch -d @1000000000.5 d/f; \
                  ln -s d link; mkfifo pipe; : > .hidden";
    sh(&sandbox, script).await;
    let file = files.stat("link/f").await.unwrap();
    assert_eq!((file.kind, file.size, file.mode), (FileKind::File, 3, 0o640));
    assert_eq!(file.modified, UNIX_EPOCH + Duration::from_millis(1_000_000_000_500));
    assert_eq!(files.stat("link").await.unwrap().kind, FileKind::Directory);
    assert_eq!(files.lstat("link").await.unwrap().kind, FileKind::Symlink);
    assert_eq!(files.stat("pipe").await.unwrap().kind, FileKind::Other);

    let paths =
        |listing: cagekit::Listing| listing.into_iter().map(|entry| entry.path).collect::<Vec<_>>();
    assert_eq!(paths(files.list("link").await.unwrap()), ["e", "f"]);

    let all_paths = [".hidden", "d", "d/e", "d/f", "d.x", "link", "pipe"];
    assert_eq!(paths(files.list_recursive(".").await.unwrap()), all_paths);
}

#[tokio::test]
async fn a_huge_folder_is_listed_up_to_the_limit_and_removed_whole() {
    let sandbox = sandbox().await;
    let count = cagekit::MAX_LISTING + 1;
    sh(&sandbox, &format!("mkdir huge; cd huge; seq {count} | xargs touch")).await;
    let listing = sandbox.files().list("huge").await.unwrap();
    assert_eq!((listing.len(), listing.truncated), (cagekit::MAX_LISTING, true));
    sandbox.files().remove_recursive("huge").await.unwrap();
    assert_eq!(sh(&sandbox, "ls -A").await, "");
}

#[tokio::test]
async fn a_write_follows_the_longest_chain_of_symlinks_that_linux_does() {
    let sandbox = sandbox().await;
    sh(&sandbox, "echo old > 0; for n in $(seq 40); do ln -s $((n - 1)) $n; done").await;
    sandbox.files().write("40", "new").await.unwrap();
    assert_eq!(sh(&sandbox, "cat 0").await, "new");
}

#[tokio::test]
async fn remove_follows_no_symlink_and_never_empties_a_folder_that_it_cannot_remove() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    sh(
        &sandbox,
        "mkdir -p kept tree/deep; : > kept/file; ln -s ../../kept tree/deep/in; ln -s kept door",
    )
    .await;
    assert_eq!(files.remove("tree").await.unwrap_err().code(), "ENOTEMPTY");
    files.remove_recursive("tree").await.unwrap();
    files.remove_recursive("door").await.unwrap();
    for path in ["/", ".", "kept/..", "kept/."] {
        assert_eq!(files.remove_recursive(path).await.unwrap_err().code(), "EINVAL", "{path}");
    }
    // Root's workspace is a plain folder of its system.
    if !has(RootInside) {
        let error = files.remove_recursive("/workspace").await.unwrap_err();
        assert_eq!(error.code(), read_only_error());
    }
    assert_eq!(sh(&sandbox, "find .").await, ".\n./kept\n./kept/file");
}

#[tokio::test]
async fn rename_moves_one_entry_and_replaces_only_a_file_or_an_empty_folder() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    sh(&sandbox, "echo new > a; echo old > b; ln -s b link; mkdir empty full tree").await;
    sh(&sandbox, "touch full/kept tree/leaf").await;

    files.rename("a", "b").await.unwrap();
    files.rename("link", "made/on/the/way").await.unwrap();
    files.rename("tree", "empty").await.unwrap();
    assert_eq!(sh(&sandbox, "cat b; readlink made/on/the/way; ls empty").await, "new\nb\nleaf");

    let failures = [
        (files.rename("missing", "unmade/x").await, "ENOENT"),
        (files.rename("empty", "full").await, "ENOTEMPTY"),
        (files.rename("b", "full").await, "EISDIR"),
        (files.rename("b", "").await, "InvalidArgument"),
    ];
    for (result, code) in failures {
        assert_eq!(result.unwrap_err().code(), code);
    }
    assert_eq!(sh(&sandbox, "echo * full/*").await, "b empty full made full/kept");
}

#[tokio::test]
async fn make_dir_makes_the_missing_folders_and_replaces_nothing() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    files.make_dir("a/b").await.unwrap();
    files.write("a/b/file", "kept").await.unwrap();
    files.make_dir("a/b").await.unwrap();
    assert_eq!(files.make_dir("a/b/file/below").await.unwrap_err().code(), "ENOTDIR");
    files.make_dir("a/b/file").await.unwrap_err();
    assert_eq!(files.read_text("a/b/file").await.unwrap(), "kept");
}

#[tokio::test]
async fn each_failure_has_its_code_and_none_hangs() {
    let sandbox = sandbox().await;
    let files = sandbox.files();
    sh(&sandbox, r"mkfifo pipe; ln -s loop loop; printf '\377' > raw; truncate -s 1T sparse").await;
    let failures = [
        (files.read("missing").await.err(), "ENOENT"),
        (files.remove("missing").await.err(), "ENOENT"),
        (files.read(".").await.err(), "EISDIR"),
        (files.list("raw").await.err(), "ENOTDIR"),
        (files.write("raw/below", "").await.err(), "ENOTDIR"),
        (files.read("loop").await.err(), "ELOOP"),
        (files.read_text("raw").await.err(), "EILSEQ"),
        (files.read("sparse").await.err(), "EFBIG"),
        (files.read("pipe").await.err(), "EINVAL"),
        (files.write("pipe", "x").await.err(), "EINVAL"),
        (files.read("/dev/zero").await.err(), "EINVAL"),
        (files.read("a\0b").await.err(), "InvalidArgument"),
        (files.stat("").await.err(), "InvalidArgument"),
        (files.write(&"a/".repeat(3000), "").await.err(), "InvalidArgument"),
        (
            files.write_with("x", &b""[..], WriteOptions::default().mode(0o4755)).await.err(),
            "InvalidArgument",
        ),
    ];
    for (index, (error, code)) in failures.into_iter().enumerate() {
        let error = error.unwrap();
        assert!(error.code() == code && error.to_string().contains("; "), "{index}: {error:?}");
    }
}

#[tokio::test]
async fn large_files_stream_in_flat_memory() {
    if rerun_role().is_none() {
        assert_passes(rerun("files::large_files_stream_in_flat_memory", "alone", &[]));
        return;
    }

    const SIZE: u64 = 300 << 20;
    let sandbox = sandbox().await;
    let before = peak_memory_mib();
    let source = tokio::io::repeat(b'x').take(SIZE);
    assert_eq!(sandbox.files().write_from("big", source).await.unwrap(), SIZE);
    assert_eq!(sh(&sandbox, "stat -c %s big; tr -d x < big").await, SIZE.to_string());
    assert_eq!(sandbox.files().read_to("big", tokio::io::sink()).await.unwrap(), SIZE);
    assert!(peak_memory_mib() - before < 24);
}
