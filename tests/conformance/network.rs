//! The gateway's records, its memory, the host's proxy, and the `http_request` tool.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use cagekit::tools::MAX_RESULT_BYTES;
use cagekit::{SandboxHandle, Value, json};

use crate::mock_servers::*;
use crate::network_clients::{SOCKETS, routes};
use crate::network_refusals::refused;
use crate::support::*;

/// The audit records of connections.
pub(crate) async fn connections(sandbox: &SandboxHandle) -> Vec<Value> {
    let records = sandbox.audit_log().await.unwrap().into_iter().map(|record| json!(record));
    records.filter(|record| record["tool"] == "network.connect").collect()
}

#[tokio::test]
async fn connections_are_recorded_and_end_with_the_sandbox() {
    let mock = Mock::tcp(0, |mut client: TcpStream, log: &Log| {
        client.read_exact(&mut [0; 3])?;
        client.write_all(b"12345")?;
        // It never closes first, and it notices only a whole close.
        io::copy(&mut client, &mut io::sink())?;
        log.add("ended");
        std::mem::forget(client);
        Ok(())
    });
    let sandbox = start(allowing(&[&mock.at("api.test")])).await;
    let code = format!(
        "{SOCKETS}import time\nserver = direct('api.test:{}')\n\
         server.sendall(b'ab\\n')\nserver.recv(5)\nopen('done', 'w')\ntime.sleep(2000)",
        mock.port
    );
    let _client = sandbox.spawn(["python3", "-c", &code]).await.unwrap();
    eventually("the reply", async || sandbox.files().read("done").await.is_ok()).await;
    refused(&sandbox, "curl https://denied.test").await;
    assert!(!mock.log.has("ended"));
    sandbox.close().await.unwrap();
    eventually("the connection's end", async || mock.log.has("ended")).await;

    let [allowed, denied, outcome] = &connections(&sandbox).await[..] else { panic!() };
    let to =
        json!({ "host": "api.test", "port": mock.port, "addresses": ["127.0.0.1"], "proxy": null });
    assert_eq!((&allowed["arguments"], &allowed["decision"]), (&to, &json!("allowed")));
    assert_eq!(denied["arguments"], json!({ "host": "denied.test", "port": 443 }));
    assert_eq!(outcome["call"], allowed["seq"]);
    assert_eq!(outcome["result"], json!({ "bytes_sent": 3, "bytes_received": 5 }));
}

#[tokio::test]
async fn a_client_that_only_writes_learns_that_the_server_has_gone() {
    let mock = Mock::tcp(0, |mut client: TcpStream, _: &Log| client.read_exact(&mut [0; 3]));
    let sandbox = start(allowing(&[&mock.at("api.test")])).await;
    let code = format!(
        "{SOCKETS}import time\nserver = direct('api.test:{}')\ntry:\n  \
         while True: server.sendall(b'ab\\n'); time.sleep(0.05)\n\
         except ConnectionError: print('told')",
        mock.port
    );
    assert_eq!(python(&sandbox, &code).await, "told");
}

#[tokio::test]
async fn bulk_transfer_takes_flat_memory() {
    if !alone("network::bulk_transfer_takes_flat_memory", &[], &[]) {
        return;
    }
    const SIZE: u64 = 64 << 20;
    let mirror =
        Mock::tcp(0, |client: TcpStream, _: &Log| io::copy(&mut &client, &mut &client).map(drop));
    let raw = mirror.at("api.test");
    let web = Mock::http().at("api.test");
    let sandbox = start(allowing(&[&raw, &web])).await;
    let before = peak_memory_mib();
    // Each reader starts late, so that a gateway with no back pressure would fill up.
    let code = format!(
        "{SOCKETS}
import threading, time, urllib.request
def count(read):
    time.sleep(0.5)
    print(sum(map(len, iter(lambda: read(1 << 18), b''))))
count(urllib.request.urlopen('http://{web}/bytes?{SIZE}').read)
server = next(both('{raw}'))
threading.Thread(target=count, args=[server.recv]).start()
server.sendall(bytes({SIZE}))
server.shutdown(socket.SHUT_WR)"
    );
    assert_eq!(python(&sandbox, &code).await, format!("{SIZE}\n{SIZE}"));
    assert!(peak_memory_mib() - before < 24);
}

#[tokio::test]
async fn the_hosts_own_proxy_is_used() {
    let proxy = "http://me:hunter2@127.0.0.1:3128";
    let env = [("HTTPS_PROXY", proxy), ("HTTP_PROXY", proxy), ("NO_PROXY", "inner.test")];
    if !alone_on_a_network("network::the_hosts_own_proxy_is_used", &env) {
        return;
    }
    let _ = name_server();
    let proxy = Mock::proxy(3128);
    let near = Mock::http();
    let https = Mock::https(&Authority::trusted()).at("api.test");
    let inner = near.at("inner.test");
    let behind = "inner.corp.test";
    let rules = [&https, "api.test", &inner, &near.at("127.0.0.1"), behind];
    let sandbox = start(builder().network(rules)).await;
    let login = "bWU6aHVudGVyMg==";
    for route in routes() {
        assert_eq!(sh(&sandbox, &format!("{route} curl -sS https://{https}")).await, "hello");
        let seen = proxy.log.take();
        assert!(seen.contains(&format!("CONNECT {https} ")) && seen.contains(login), "{seen}");

        let echo = sh(&sandbox, &format!("{route} curl -sS -X TRACE api.test/echo")).await;
        assert!(echo.starts_with("TRACE http://api.test/echo ") && !echo.contains(login), "{echo}");
        assert!(proxy.log.take().contains(login));

        assert_eq!(sh(&sandbox, &format!("{route} curl -sS {inner}")).await, "hello");
        let (_, denial) = refused(&sandbox, &format!("{route} curl https://{behind}")).await;
        assert!(denial.contains("a loopback address"), "{denial}");
        assert_eq!(proxy.log.take(), "");
    }
    let all = format!("{} {:?}", sh(&sandbox, "env").await, connections(&sandbox).await);
    assert!(all.contains("127.0.0.1:3128") && !all.contains("hunter2") && !all.contains(login));
}

#[tokio::test]
async fn http_request_keeps_to_the_rules() {
    let mock = Mock::http();
    let other = Mock::http();
    let api = mock.at("api.test");
    let second = mock.at("other.test");
    let denied = other.at("api.test");
    let sandbox = start(allowing(&[&api, &second])).await;
    let call = async |arguments: Value| sandbox.call_tool("http_request", arguments).await.unwrap();
    let url = |path: &str| format!("http://{api}/{path}");

    let posted = call(json!({ "method": "post", "url": url("body"), "body": "é" })).await;
    assert!(posted.text.starts_with("HTTP 200 OK\n") && posted.text.ends_with("\né"), "{posted:?}");
    let headers = json!({ "Authorization": "mine", "X-Kept": "yes" });
    let moved = url(&format!("redirect?http://{second}/echo"));
    let moved = call(json!({ "url": moved, "headers": headers })).await;
    assert!(moved.text.contains("x-kept: yes") && !moved.text.contains("mine"), "{moved:?}");
    let long = call(json!({ "url": url("bytes?100000000000") })).await;
    assert!(long.text.len() <= MAX_RESULT_BYTES && long.text.contains("[Cut."));

    let many = Value::from_iter((0..24_575).map(|number| (format!("h{number}"), "")));
    let wrong = [
        (json!({ "url": url(&format!("redirect?http://{denied}/")) }), &*format!("`{denied}`")),
        (json!({ "url": url("loop") }), "redirects"),
        (json!({ "url": url("redirect?file:///canary") }), "not an HTTP"),
        (json!({ "url": url(""), "headers": { "Host": "other.test" } }), "another host"),
        (json!({ "url": url(""), "headers": { "A": "b\r\nC: d" } }), "line breaks"),
        (json!({ "url": url(""), "headers": many }), "send fewer"),
        (json!({ "url": url(""), "method": "CONNECT" }), "not a method"),
        (json!({ "url": "api.test" }), "http://"),
        (json!({}), "url"),
    ];
    for (arguments, expected) in wrong {
        let result = call(arguments).await;
        assert!(result.is_error && result.text.contains(expected), "{expected}: {result:?}");
    }
    assert_eq!(other.log.take(), "");
}
