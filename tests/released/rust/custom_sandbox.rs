//! A sandbox of the user's own with no guest, such as a fake for the tests of an agent.
//!
//! It has only the methods that the traits require, so any that a release adds must have a default.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use cagekit::backend::{Command, ReadOptions};
use cagekit::policy::ResolvedPolicy;
use cagekit::{
    Backend, Enforcement, Exit, FileError, FileInfo, FileKind, Listing, Process, ProcessControl,
    Protection, Result, Sandbox, Status, WriteOptions, async_trait,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::support::{error_code, temporary_folder};

struct FakeBackend;

#[async_trait]
impl Backend for FakeBackend {
    fn name(&self) -> &str {
        "fake"
    }

    async fn start(&self, _policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        let mut enforcement = Enforcement::default();
        for &protection in Protection::ALL {
            enforcement = enforcement.with(protection, Status::enforced("nothing runs"));
        }
        Ok(Arc::new(Fake { enforcement, files: Mutex::default() }))
    }
}

/// Keeps its files in memory. A command only prints its own text.
struct Fake {
    enforcement: Enforcement,
    files: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl Fake {
    fn content(&self, path: &str) -> Result<Vec<u8>> {
        let content = self.files.lock().unwrap().get(path).cloned();
        content.ok_or_else(|| FileError::from_errno(2, path).into())
    }
}

fn describe(path: &str, content: &[u8]) -> FileInfo {
    FileInfo::new(path.to_owned(), FileKind::File, content.len() as u64, 0o644, UNIX_EPOCH)
}

#[async_trait]
impl Sandbox for Fake {
    fn workdir(&self) -> &str {
        "/fake"
    }

    fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        let mut process = Process::new(7, Arc::new(Finished));
        process.stdin = Some(Box::new(tokio::io::sink()));
        process.stdout = Some(Box::new(Cursor::new(command.program.to_string())));
        process.stderr = Some(Box::new(tokio::io::empty()));
        Ok(process)
    }

    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        let rest = self.content(path)?.into_iter().skip(options.offset as usize);
        let part = Vec::from_iter(rest.take(options.length.unwrap_or(u64::MAX) as usize));
        into.write_all(&part).await.unwrap();
        Ok(part.len() as u64)
    }

    async fn write_file(
        &self,
        path: &str,
        _options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64> {
        let mut content = Vec::new();
        let size = from.read_to_end(&mut content).await.unwrap();
        self.files.lock().unwrap().insert(path.to_owned(), content);
        Ok(size as u64)
    }

    async fn list(&self, _path: &str, _recursive: bool) -> Result<Listing> {
        let mut listing = Listing::default();
        for (path, content) in self.files.lock().unwrap().iter() {
            listing.entries.push(describe(path, content));
        }
        Ok(listing)
    }

    async fn stat(&self, path: &str, _follow_links: bool) -> Result<FileInfo> {
        Ok(describe(path, &self.content(path)?))
    }

    async fn remove(&self, path: &str, _recursive: bool) -> Result<()> {
        self.files.lock().unwrap().remove(path);
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

struct Finished;

#[async_trait]
impl ProcessControl for Finished {
    async fn wait(&self) -> Result<Exit> {
        Ok(Exit::with_code(5))
    }

    fn signal(&self, _signal: i32) {}

    fn kill(&self) {}
}

#[tokio::test]
async fn the_required_methods_serve_commands_and_files() {
    let builder = cagekit::builder().custom_backend(FakeBackend).file("note", "0123");
    let sandbox = builder.start().await.unwrap();
    assert_eq!((sandbox.backend(), sandbox.workdir()), ("fake", "/fake"));
    let output = sandbox.run("make all").stdin("ignored").await.unwrap();
    assert_eq!((output.exit_code, output.stdout_text().as_ref()), (5, "make all"));
    assert_eq!(sandbox.spawn("make").await.unwrap().pid, 7);

    let files = sandbox.files();
    assert_eq!(files.read_range("note", 1, 2).await.unwrap(), b"12");
    assert_eq!(files.stat("note").await.unwrap().size, 4);
    assert_eq!(files.list(".").await.unwrap()[0].path, "note");
    files.remove("note").await.unwrap();
    assert_eq!(error_code(files.read("note").await), "ENOENT");
    sandbox.close().await.unwrap();
}

#[tokio::test]
async fn what_a_sandbox_lacks_is_refused() {
    let (_guard, folder) = temporary_folder();
    let builder = cagekit::builder().custom_backend(FakeBackend).snapshot_store(&folder);
    let sandbox = builder.start().await.unwrap();
    assert_eq!(error_code(sandbox.files().search("text").await), "InvalidArgument");
    assert_eq!(error_code(sandbox.snapshot().await), "InvalidArgument");
    assert_eq!(error_code(builder.network(["example.test"]).start().await), "ConfigError");
}
