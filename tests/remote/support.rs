//! A real server for each test, and a relay in front of it whose connections a test can cut.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cagekit::{Connect, SandboxHandle};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

pub(crate) const TOKEN: &str = "a-dummy-token-for-the-clients-tests";

/// This only keeps a bug from hanging the suite.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Server {
    pub(crate) url: String,
    process: Child,
    _data: TempDir,
}

impl Server {
    pub(crate) fn start(flags: &[&str]) -> Self {
        let data = tempfile::tempdir().unwrap();
        let mut process = Command::new(std::env::var_os("CAGEKIT_TEST_SERVER").unwrap())
            .args(["serve", "--port", "0", "--drain", "1s", "--data"])
            .arg(data.path())
            .args(flags)
            .env("CAGEKIT_TOKEN", TOKEN)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        let first_line = log.next().unwrap().unwrap();
        let (_, url) = first_line.split_once("serving at ").expect(&first_line);
        std::thread::spawn(move || log.for_each(drop));
        Self { url: url.to_owned(), process, _data: data }
    }

    pub(crate) fn connect(&self) -> Connect {
        cagekit::connect(&self.url).token(TOKEN)
    }

    pub(crate) async fn ids(&self) -> Vec<String> {
        self.connect().list().await.unwrap().into_iter().map(|sandbox| sandbox.id).collect()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        self.process.wait().unwrap();
    }
}

pub(crate) struct Relay {
    url: String,
    cut: Arc<Notify>,
}

impl Relay {
    pub(crate) async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let cut = Arc::new(Notify::new());
        let target = server.url.trim_start_matches("http://").to_owned();
        tokio::spawn(relay_connections(listener, target, Arc::clone(&cut)));
        Self { url, cut }
    }

    pub(crate) fn connect(&self) -> Connect {
        cagekit::connect(&self.url).token(TOKEN)
    }

    /// Drops the connections that are open now. New ones are still relayed.
    pub(crate) fn cut(&self) {
        self.cut.notify_waiters();
    }
}

async fn relay_connections(listener: TcpListener, target: String, cut: Arc<Notify>) {
    loop {
        let (mut client, _) = listener.accept().await.unwrap();
        let mut server = TcpStream::connect(&target).await.unwrap();
        let cut = Arc::clone(&cut);
        tokio::spawn(async move {
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                () = cut.notified() => {}
            }
        });
    }
}

/// Runs a shell script that must succeed, and returns its output without trailing white space.
pub(crate) async fn sh(sandbox: &SandboxHandle, script: &str) -> String {
    sandbox.run(script).check(true).await.unwrap().stdout_text().trim_end().to_owned()
}

/// Polls until `condition` is true.
pub(crate) async fn eventually(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + HANG_TIMEOUT;
    while !condition().await {
        assert!(Instant::now() < deadline, "never happened: {description}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
