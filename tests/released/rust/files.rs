//! The file calls.

use std::fs;
use std::io::ErrorKind;
use std::time::{Duration, UNIX_EPOCH};

use cagekit::{Error, FileInfo, FileKind, Files, Listing, Match, Matches, Search, WriteOptions};

use crate::support::{error_code, shell, start, temporary_folder};

#[tokio::test]
async fn a_file_is_written_and_read() {
    let sandbox = start().await;
    let files: Files<'_> = sandbox.files();
    files.write("new/folder/text", "0123456789").await.unwrap();
    assert_eq!(shell(&sandbox, "cat new/folder/text").await, "0123456789");
    assert_eq!(files.read("new/folder/text").await.unwrap(), b"0123456789");
    assert_eq!(files.read_text("/workspace/new/folder/text").await.unwrap(), "0123456789");
    assert_eq!(files.read_range("new/folder/text", 2, 3).await.unwrap(), b"234");
    assert_eq!(files.read_range("new/folder/text", 8, 100).await.unwrap(), b"89");

    let bytes = vec![0x80; 1 << 20];
    assert_eq!(files.write_from("binary", bytes.as_slice()).await.unwrap(), 1 << 20);
    let mut copy = Vec::new();
    assert_eq!(files.read_to("binary", &mut copy).await.unwrap(), 1 << 20);
    assert!(copy == bytes);
    assert_eq!(error_code(files.read_text("binary").await), "EILSEQ");
}

#[tokio::test]
async fn a_write_can_append_and_set_the_mode() {
    let sandbox = start().await;
    let files = sandbox.files();
    files.write("script", b"first ").await.unwrap();
    let options = WriteOptions::default().append().mode(0o750);
    assert_eq!((options.append, options.mode), (true, Some(0o750)));
    assert_eq!(files.write_with("script", b"second".as_slice(), options).await.unwrap(), 6);
    assert_eq!(shell(&sandbox, "stat -c %a script; cat script").await, "750\nfirst second");
}

#[tokio::test]
async fn files_are_described_and_listed() {
    let sandbox = start().await;
    let files = sandbox.files();
    let script = "mkdir folder; printf 123 > folder/file; chmod 640 folder/file
        touch -d @1000000000 folder/file; ln -s folder/file link; mkfifo pipe";
    shell(&sandbox, script).await;

    let info: FileInfo = files.stat("link").await.unwrap();
    let modified = UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    assert_eq!((info.path.as_str(), info.kind), ("link", FileKind::File));
    assert_eq!((info.size, info.mode, info.modified), (3, 0o640, modified));
    assert_eq!(files.lstat("link").await.unwrap().kind, FileKind::Symlink);

    let listing: Listing = files.list(".").await.unwrap();
    assert!(!listing.truncated);
    assert_eq!(listing.len(), listing.entries.len());
    let kinds = Vec::from_iter(listing.iter().map(|entry| (entry.path.as_str(), entry.kind)));
    let expected =
        [("folder", FileKind::Directory), ("link", FileKind::Symlink), ("pipe", FileKind::Other)];
    assert_eq!(kinds, expected);

    let all = files.list_recursive(".").await.unwrap().into_iter().map(|entry| entry.path);
    assert_eq!(Vec::from_iter(all), ["folder", "folder/file", "link", "pipe"]);
}

#[tokio::test]
async fn files_are_removed_and_a_failure_has_its_errno() {
    let sandbox = start().await;
    let files = sandbox.files();
    shell(&sandbox, "mkdir folder; touch file folder/file").await;
    files.remove("file").await.unwrap();
    assert_eq!(error_code(files.remove("folder").await), "ENOTEMPTY");
    assert_eq!(error_code(files.read("folder").await), "EISDIR");
    files.remove_recursive("folder").await.unwrap();
    assert_eq!(shell(&sandbox, "ls").await, "");

    let Err(Error::File(error)) = files.read("file").await else { panic!("no file error") };
    assert_eq!((error.code(), error.errno()), ("ENOENT", 2));
    assert_eq!((error.path(), error.kind()), ("file", ErrorKind::NotFound));
}

#[tokio::test]
async fn an_edit_replaces_exact_text() {
    let sandbox = start().await;
    let files = sandbox.files();
    files.write("text", "one two two\n").await.unwrap();
    files.edit("text", "one", "1").await.unwrap();
    assert_eq!(error_code(files.edit("text", "two", "2").await), "InvalidArgument");
    assert_eq!(error_code(files.edit("text", "three", "3").await), "InvalidArgument");
    assert_eq!(files.edit_all("text", "two", "2").await.unwrap(), 2);
    assert_eq!(files.read_text("text").await.unwrap(), "1 2 2\n");
}

#[tokio::test]
async fn a_search_finds_lines_and_names() {
    let builder = cagekit::builder()
        .file("a.txt", "hay\nneedle 1\n")
        .file("b.py", "NEEDLE 2\n")
        .file("src/c.py", "needle 3\n");
    let sandbox = builder.start().await.unwrap();
    let files = sandbox.files();
    let paths = async |search: Search<'_>| {
        Vec::from_iter(search.await.unwrap().matches.into_iter().map(|found| found.path))
    };
    assert_eq!(paths(files.search(r"needle \d")).await, ["a.txt", "src/c.py"]);
    assert_eq!(paths(files.search("needle").path("src")).await, ["src/c.py"]);
    assert_eq!(paths(files.search("needle 2").ignore_case(true)).await, ["b.py"]);
    assert_eq!(paths(files.search("").glob("*.py")).await, ["b.py", "src/c.py"]);

    let found: Matches = files.search("needle 1").await.unwrap();
    let first: &Match = &found.matches[0];
    assert_eq!((first.line, first.text.as_str(), found.truncated), (2, "needle 1", false));
    let some = files.search("needle").max_matches(1).await.unwrap();
    assert_eq!((some.matches.len(), some.truncated), (1, true));
}

#[tokio::test]
async fn files_and_folders_are_uploaded_and_downloaded() {
    let (_guard, host) = temporary_folder();
    fs::create_dir_all(host.join("source/inner")).unwrap();
    fs::write(host.join("source/inner/file"), "text").unwrap();
    let sandbox = start().await;
    let files = sandbox.files();
    files.upload(host.join("source"), "folder").await.unwrap();
    files.upload(host.join("source/inner/file"), "single").await.unwrap();
    assert_eq!(shell(&sandbox, "cat folder/inner/file single").await, "texttext");

    files.download("folder", host.join("folder")).await.unwrap();
    files.download("single", host.join("single")).await.unwrap();
    assert_eq!(fs::read_to_string(host.join("folder/inner/file")).unwrap(), "text");
    assert_eq!(fs::read_to_string(host.join("single")).unwrap(), "text");
}
