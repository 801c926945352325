//! cargo's default index. No command prints it, so cargo is given a proxy and seen to ask for it.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::thread;
use std::time::Instant;

use super::host::{GLANCE, PATIENCE, Running};
use super::index::Index;

const LONGEST_LINE: u64 = 1024;

pub(super) fn index(cargo: Command) -> Result<Index, String> {
    let line = first_request(cargo).map_err(|error| format!("cargo names no index: {error}"))?;
    asked_for(&line).ok_or_else(|| "cargo asked for no HTTPS index".to_owned())
}

/// The proxy passes nothing on.
fn first_request(mut cargo: Command) -> io::Result<String> {
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    proxy.set_nonblocking(true)?;
    // An empty home has no cached answer, and no lock that a build holds.
    let home = tempfile::tempdir()?;
    cargo.args(["search", "--registry", "crates-io", "a"]).env("CARGO_HOME", home.path());
    cargo.env("CARGO_HTTP_PROXY", format!("http://{}", proxy.local_addr()?));
    cargo.env("CARGO_REGISTRIES_CRATES_IO_PROTOCOL", "sparse").env("CARGO_NET_OFFLINE", "false");
    cargo.env("RUSTUP_AUTO_INSTALL", "0").env_remove("no_proxy").env_remove("NO_PROXY");
    let mut running = Running(cargo.spawn()?);

    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let ended = running.0.try_wait()?;
        if let Ok((connection, _)) = proxy.accept() {
            connection.set_nonblocking(false)?;
            connection.set_read_timeout(Some(PATIENCE))?;
            let mut line = String::new();
            BufReader::new(connection.take(LONGEST_LINE)).read_line(&mut line)?;
            return Ok(line);
        }
        if let Some(status) = ended {
            return Err(io::Error::other(format!("`cargo search` ended early ({status})")));
        }
        thread::sleep(GLANCE);
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn asked_for(request: &str) -> Option<Index> {
    let (authority, _) = request.strip_prefix("CONNECT ")?.split_once(' ')?;
    Index::parse(&format!("https://{authority}/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_is_where_the_tunnel_would_go() {
        let index = asked_for("CONNECT index.example:443 HTTP/1.1\r\n").unwrap();
        assert_eq!(index.url.as_str(), "https://index.example/");
        assert!(asked_for("GET / HTTP/1.1\r\n").is_none() && asked_for("").is_none());
    }
}
