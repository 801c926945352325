//! A backend of the user's own that wraps a built-in one, and overrides every optional method.

use std::fs;
use std::net::SocketAddrV4;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cagekit::backend::{
    Command, Connection, Datagrams, Edit, Loopback, Query, ReadOptions, RunRequest,
};
use cagekit::policy::ResolvedPolicy;
use cagekit::{
    Backend, Enforcement, Exit, FileInfo, Listing, Match, Matches, Output, Process, ProcessControl,
    Result, Sandbox, Value, WriteOptions, async_trait, json,
};
use cagekit_landlock::Landlock;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::support::temporary_folder;

/// The calls that the wrappers have seen, each as its name and its arguments.
#[derive(Clone, Default)]
struct Spy(Arc<Mutex<Vec<Value>>>);

impl Spy {
    fn note(&self, call: Value) {
        self.0.lock().unwrap().push(call);
    }

    fn wrap<T: ?Sized>(&self, inner: Arc<T>) -> Arc<Wrapped<T>> {
        Arc::new(Wrapped { inner, spy: self.clone() })
    }
}

#[async_trait]
impl Backend for Spy {
    fn name(&self) -> &str {
        "spy"
    }

    async fn start(&self, policy: &ResolvedPolicy) -> Result<Arc<dyn Sandbox>> {
        Ok(self.wrap(Landlock::new().start(policy).await?))
    }
}

struct Wrapped<T: ?Sized> {
    inner: Arc<T>,
    spy: Spy,
}

#[async_trait]
impl Sandbox for Wrapped<dyn Sandbox> {
    fn workdir(&self) -> &str {
        self.inner.workdir()
    }

    fn enforcement(&self) -> &Enforcement {
        self.inner.enforcement()
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        let inner = self.inner.spawn(command).await?;
        let mut process = Process::new(inner.pid, self.spy.wrap(inner.control()));
        process.stdin = inner.stdin;
        process.stdout = inner.stdout;
        process.stderr = inner.stderr;
        Ok(process)
    }

    async fn run(&self, request: RunRequest<'_>) -> Result<Output> {
        self.spy.note(json!(["run", request.command.program.to_string()]));
        request.attend(|command| self.spawn(command)).await
    }

    async fn read_file(
        &self,
        path: &str,
        options: ReadOptions,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        self.inner.read_file(path, options, into).await
    }

    async fn write_file(
        &self,
        path: &str,
        options: WriteOptions,
        from: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<u64> {
        self.inner.write_file(path, options, from).await
    }

    async fn list(&self, path: &str, recursive: bool) -> Result<Listing> {
        self.inner.list(path, recursive).await
    }

    async fn stat(&self, path: &str, follow_links: bool) -> Result<FileInfo> {
        self.inner.stat(path, follow_links).await
    }

    async fn remove(&self, path: &str, recursive: bool) -> Result<()> {
        self.inner.remove(path, recursive).await
    }

    async fn edit(&self, path: &str, edit: Edit<'_>) -> Result<usize> {
        self.spy.note(json!(["edit", edit.old, edit.new, edit.all]));
        self.inner.edit(path, edit).await
    }

    async fn search(&self, query: &Query) -> Result<Matches> {
        let Query { pattern, path, glob, ignore_case, max_matches, .. } = query;
        self.spy.note(json!(["search", pattern, path, glob, ignore_case, max_matches]));
        let mut found = self.inner.search(query).await?;
        found.matches.push(Match::new("virtual", 1, "added".to_owned()));
        Ok(found)
    }

    async fn upload(&self, source: &Path, path: &str) -> Result<()> {
        self.spy.note(json!(["upload", path]));
        self.inner.upload(source, path).await
    }

    async fn download(&self, path: &str, destination: &Path) -> Result<()> {
        self.spy.note(json!(["download", path]));
        self.inner.download(path, destination).await
    }

    fn has_ended(&self) -> bool {
        self.inner.has_ended()
    }

    fn loopback(&self) -> Option<Arc<dyn Loopback>> {
        Some(self.spy.wrap(self.inner.loopback()?))
    }

    async fn close(&self) -> Result<()> {
        self.spy.note(json!(["close"]));
        self.inner.close().await
    }
}

#[async_trait]
impl ProcessControl for Wrapped<dyn ProcessControl> {
    async fn wait(&self) -> Result<Exit> {
        self.inner.wait().await
    }

    fn signal(&self, signal: i32) {
        self.inner.signal(signal);
    }

    fn kill(&self) {
        self.inner.kill();
    }

    fn resize(&self, columns: u16, rows: u16) {
        self.spy.note(json!(["resize", columns, rows]));
        self.inner.resize(columns, rows);
    }

    fn has_exited(&self) -> bool {
        self.inner.has_exited()
    }
}

/// It leaves out `is_private`, whose default is right for a sandbox with namespaces.
#[async_trait]
impl Loopback for Wrapped<dyn Loopback> {
    async fn listen(&self, address: SocketAddrV4) -> Result<()> {
        self.inner.listen(address).await
    }

    async fn accept(&self) -> Result<(SocketAddrV4, Connection)> {
        let accepted = self.inner.accept().await?;
        self.spy.note(json!(["accept"]));
        Ok(accepted)
    }

    async fn connect(&self, port: u16) -> Result<Connection> {
        self.inner.connect(port).await
    }

    async fn datagrams(&self, address: SocketAddrV4) -> Result<Datagrams> {
        self.inner.datagrams(address).await
    }
}

#[tokio::test]
async fn calls_reach_the_methods_that_a_sandbox_overrides() {
    let (_guard, host) = temporary_folder();
    fs::write(host.join("source"), "old").unwrap();
    let spy = Spy::default();
    let builder = cagekit::builder().custom_backend(spy.clone()).network(["allowed.test"]);
    let sandbox = builder.start().await.unwrap();

    let files = sandbox.files();
    files.upload(host.join("source"), "note").await.unwrap();
    files.edit_all("note", "old", "new").await.unwrap();
    files.download("note", host.join("copy")).await.unwrap();
    assert_eq!(fs::read_to_string(host.join("copy")).unwrap(), "new");
    let found = files.search("NEW").glob("n*").ignore_case(true).max_matches(5).await.unwrap();
    assert_eq!(Vec::from_iter(found.matches.into_iter().map(|line| line.text)), ["new", "added"]);
    let output = sandbox.run("curl http://denied.test").await.unwrap();
    assert_eq!(output.denials[0].host, "denied.test");
    sandbox.spawn("cat").pty(80, 24).await.unwrap().resize(100, 30);
    sandbox.close().await.unwrap();

    let expected = [
        json!(["upload", "note"]),
        json!(["edit", "old", "new", true]),
        json!(["download", "note"]),
        json!(["search", "NEW", ".", "n*", true, 5]),
        json!(["run", "curl http://denied.test"]),
        json!(["accept"]),
        json!(["resize", 100, 30]),
        json!(["close"]),
    ];
    let seen = spy.0.lock().unwrap();
    for call in expected {
        assert!(seen.contains(&call), "{call} is not in {seen:?}");
    }
}
