//! The gateway's audit records, its memory use, its use of the host's proxy, and the `http_request`
//! tool.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use cagekit::tools::MAX_RESULT_BYTES;
use cagekit::{SandboxHandle, Value, json};

use crate::mock_servers::*;
use crate::network_clients::{SOCKET_HELPERS, route_prefixes};
use crate::network_refusals::run_denied;
use crate::support::*;

/// Returns the sandbox's audit records of network connections.
pub(crate) async fn connection_records(sandbox: &SandboxHandle) -> Vec<Value> {
    let records = sandbox.audit_log().await.unwrap().into_iter().map(|record| json!(record));
    records.filter(|record| record["tool"] == "network.connect").collect()
}

#[tokio::test]
async fn connections_are_recorded_and_end_with_the_sandbox() {
    let mock = MockServer::tcp(0, |mut client: TcpStream, log: &Log| {
        client.read_exact(&mut [0; 3])?;
        client.write_all(b"12345")?;
        // This server never closes the connection, so only the gateway can end it. The server logs
        // when its input ends.
        io::copy(&mut client, &mut io::sink())?;
        log.append("ended");
        std::mem::forget(client);
        Ok(())
    });
    let sandbox = start(builder_allowing(&[&mock.address("api.test")])).await;
    let code = format!(
        "{SOCKET_HELPERS}import time\nserver = direct('api.test:{}')\n\
         server.sendall(b'ab\\n')\nserver.recv(5)\nopen('done', 'w')\ntime.sleep(2000)",
        mock.port
    );
    let _client = sandbox.spawn(["python3", "-c", &code]).await.unwrap();
    eventually("the reply", async || sandbox.files().read("done").await.is_ok()).await;
    run_denied(&sandbox, "curl https://denied.test").await;
    assert!(!mock.log.contains("ended"));
    sandbox.close().await.unwrap();
    eventually("the connection's end", async || mock.log.contains("ended")).await;

    let [allowed, denied, outcome] = &connection_records(&sandbox).await[..] else { panic!() };
    let expected_arguments =
        json!({ "host": "api.test", "port": mock.port, "addresses": ["127.0.0.1"], "proxy": null });
    assert_eq!(allowed["arguments"], expected_arguments);
    assert_eq!(allowed["decision"], json!("allowed"));
    assert_eq!(denied["arguments"], json!({ "host": "denied.test", "port": 443 }));
    assert_eq!(outcome["call"], allowed["seq"]);
    assert_eq!(outcome["result"], json!({ "bytes_sent": 3, "bytes_received": 5 }));
}

#[tokio::test]
async fn a_client_that_only_writes_learns_that_the_server_has_gone() {
    let mock = MockServer::tcp(0, |mut client: TcpStream, _: &Log| client.read_exact(&mut [0; 3]));
    let sandbox = start(builder_allowing(&[&mock.address("api.test")])).await;
    let code = format!(
        "{SOCKET_HELPERS}import time\nserver = direct('api.test:{}')\ntry:\n  \
         while True: server.sendall(b'ab\\n'); time.sleep(0.05)\n\
         except ConnectionError: print('told')",
        mock.port
    );
    assert_eq!(python(&sandbox, &code).await, "told");
}

#[tokio::test]
async fn bulk_transfer_takes_flat_memory() {
    if !in_own_process("network::bulk_transfer_takes_flat_memory", &[], &[]) {
        return;
    }

    const SIZE: u64 = 64 << 20;
    let echo_server = MockServer::tcp(0, |client: TcpStream, _: &Log| {
        io::copy(&mut &client, &mut &client).map(drop)
    });
    let echo_address = echo_server.address("api.test");
    let web_address = MockServer::http().address("api.test");
    let sandbox = start(builder_allowing(&[&echo_address, &web_address])).await;
    let before = peak_memory_mib();
    // Each reader starts late, so a gateway without back pressure would buffer the whole transfer.
    let code = format!(
        "{SOCKET_HELPERS}
import threading, time, urllib.request
def count(read):
    time.sleep(0.5)
    print(sum(map(len, iter(lambda: read(1 << 18), b''))))
count(urllib.request.urlopen('http://{web_address}/bytes?{SIZE}').read)
server = next(both('{echo_address}'))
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
    if !in_own_network("network::the_hosts_own_proxy_is_used", &env) {
        return;
    }

    start_dns_server();
    let proxy = MockServer::proxy(3128);
    let unproxied_server = MockServer::http();
    let https = MockServer::https(&CertificateAuthority::trusted()).address("api.test");
    let inner = unproxied_server.address("inner.test");
    let private_name = "inner.corp.test";
    let rules = [&https, "api.test", &inner, &unproxied_server.address("127.0.0.1"), private_name];
    let sandbox = start(builder().network(rules)).await;
    // This is `me:hunter2` in Base64.
    let login = "bWU6aHVudGVyMg==";
    for route in route_prefixes() {
        assert_eq!(sh(&sandbox, &format!("{route} curl -sS https://{https}")).await, "hello");
        let proxy_log = proxy.log.take();
        assert!(
            proxy_log.contains(&format!("CONNECT {https} ")) && proxy_log.contains(login),
            "{proxy_log}"
        );

        let echo = sh(&sandbox, &format!("{route} curl -sS -X TRACE api.test/echo")).await;
        assert!(echo.starts_with("TRACE http://api.test/echo ") && !echo.contains(login), "{echo}");
        assert!(proxy.log.take().contains(login));

        assert_eq!(sh(&sandbox, &format!("{route} curl -sS {inner}")).await, "hello");
        let denial =
            run_denied(&sandbox, &format!("{route} curl https://{private_name}")).await.denial;
        assert!(denial.contains("a loopback address"), "{denial}");
        assert_eq!(proxy.log.take(), "");
    }

    let visible_text =
        format!("{} {:?}", sh(&sandbox, "env").await, connection_records(&sandbox).await);
    assert!(
        visible_text.contains("127.0.0.1:3128")
            && !visible_text.contains("hunter2")
            && !visible_text.contains(login)
    );
}

#[tokio::test]
async fn http_request_keeps_to_the_rules() {
    let mock = MockServer::http();
    let other = MockServer::http();
    let api = mock.address("api.test");
    let second = mock.address("other.test");
    let denied = other.address("api.test");
    let sandbox = start(builder_allowing(&[&api, &second])).await;
    let call = async |arguments: Value| sandbox.call_tool("http_request", arguments).await.unwrap();
    let url = |path: &str| format!("http://{api}/{path}");

    let posted = call(json!({ "method": "post", "url": url("body"), "body": "é" })).await;
    assert!(posted.text.starts_with("HTTP 200 OK\n") && posted.text.ends_with("\né"), "{posted:?}");
    let headers = json!({ "Authorization": "mine", "X-Kept": "yes" });
    let redirect_url = url(&format!("redirect?http://{second}/echo"));
    let redirected = call(json!({ "url": redirect_url, "headers": headers })).await;
    assert!(
        redirected.text.contains("x-kept: yes") && !redirected.text.contains("mine"),
        "{redirected:?}"
    );

    let oversized = call(json!({ "url": url("bytes?100000000000") })).await;
    assert!(oversized.text.len() <= MAX_RESULT_BYTES && oversized.text.contains("[Cut."));

    let bad_calls = [
        (json!({ "url": url(&format!("redirect?http://{denied}/")) }), &*format!("`{denied}`")),
        (json!({ "url": url("loop") }), "redirects"),
        (json!({ "url": url("redirect?file:///canary") }), "not an HTTP"),
        (json!({ "url": url(""), "headers": { "Host": "other.test" } }), "another host"),
        (json!({ "url": url(""), "headers": { "A": "b\r\nC: d" } }), "line breaks"),
        (json!({ "url": url(""), "method": "CONNECT" }), "not a method"),
        (json!({ "url": "api.test" }), "http://"),
        (json!({}), "url"),
    ];
    for (arguments, expected) in bad_calls {
        let result = call(arguments).await;
        assert!(result.is_error && result.text.contains(expected), "{expected}: {result:?}");
    }
    assert_eq!(other.log.take(), "");

    let too_many_headers = (0..24_575).map(|number| (format!("h{number}"), "")).collect::<Value>();
    let arguments = json!({ "url": url(""), "headers": too_many_headers });
    if has(InThisProcess) {
        let result = call(arguments).await;
        assert!(result.is_error && result.text.contains("send fewer"), "{result:?}");
    } else {
        let error = sandbox.call_tool("http_request", arguments).await.unwrap_err();
        assert_error(error, "TooLarge", "values");
    }
}
