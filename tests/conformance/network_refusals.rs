//! Connections that the gateway refuses, and the messages that explain each refusal.

use cagekit::{MAX_CONNECTIONS, SandboxHandle, json};

use crate::mock_servers::*;
use crate::network::connection_records;
use crate::network_clients::{BYPASS_PROXY, SOCKET_HELPERS, route_prefixes};
use crate::support::*;

/// The result of a script whose connection the gateway denied.
pub(crate) struct DeniedRun {
    /// Standard output, followed by standard error.
    pub(crate) output: String,
    /// The denial that cagekit reported with the command's result.
    pub(crate) denial: String,
}

/// Runs a script that must fail with exactly one network denial.
pub(crate) async fn run_denied(sandbox: &SandboxHandle, script: &str) -> DeniedRun {
    let output = sandbox.run(script).await.unwrap();
    assert!(!output.success() && output.denials.len() == 1, "{script}: {output:?}");
    DeniedRun {
        output: format!("{}{}", output.stdout_text(), output.stderr_text()),
        denial: output.denials[0].to_string(),
    }
}

/// A curl command that uses the proxy even for an IP address. On an HTTP error it prints the body
/// and fails.
const CURL: &str = "curl -sS --noproxy '' --fail-with-body";

#[tokio::test]
async fn only_what_is_listed_is_reached() {
    let mock = MockServer::http();
    let other = MockServer::http();
    let [api, allowed, denied] =
        ["api.test", "good.wild.test", "bad.wild.test"].map(|name| mock.address(name));
    let mut builder = builder_allowing(&[&api])
        .network([mock.address("*.wild.test")])
        .deny_network(["bad.wild.test"]);
    for name in ["good.wild.test", "bad.wild.test", "wild.test", "notapi.test"] {
        builder = builder.pinned_host(name, "127.0.0.1");
    }

    let sandbox = start(builder.clone()).await;
    assert_eq!(sh(&sandbox, &format!("{CURL} {api} {allowed}")).await, "hellohello");
    mock.log.take();

    let unlisted = ["127.0.0.1", "api.test", "[::1]"].map(|host| other.address(host));
    for target in
        unlisted.into_iter().chain(["wild.test", "notapi.test"].map(|name| mock.address(name)))
    {
        let DeniedRun { output: reply, denial } =
            run_denied(&sandbox, &format!("{CURL} http://{target}")).await;
        assert!(denial.ends_with(&format!("add `{target}` to `network`")), "{denial}");
        assert!(reply.contains(&denial), "{reply}");
    }

    let DeniedRun { output: reply, denial } =
        run_denied(&sandbox, &format!("{CURL} -v https://{denied}")).await;
    assert!(denial.ends_with("`deny_network` has it") && reply.contains(&denial), "{reply}");

    for target in [other.address("127.0.0.1"), other.address("api.test")] {
        let script = format!("{BYPASS_PROXY} curl -s {target}; echo $?");
        let unresolved = !has(TransparentRoute) && target.starts_with("api");
        // curl exits with 6 when it cannot resolve the host, and with 7 when it cannot connect.
        assert_eq!(sh(&sandbox, &script).await, if unresolved { "6" } else { "7" });
    }

    if has(TransparentRoute) {
        let lookup = run_denied(&sandbox, "getent ahosts bad.wild.test").await;
        assert!(lookup.denial.contains("deny_network"));
        let script = format!("{BYPASS_PROXY} curl --fail-with-body api.test");
        assert!(run_denied(&sandbox, &script).await.output.contains("add `api.test` to `network`"));
    }
    assert_eq!(mock.log.take(), "");
    assert_eq!(other.log.take(), "");

    // Adding the rules that the refusals suggested is enough to allow the connections.
    let rules = [other.address("127.0.0.1"), other.address("api.test")];
    let sandbox = start(builder.network(&rules)).await;
    let direct =
        if has(TransparentRoute) { "curl --noproxy '*'" } else { "curl --noproxy 127.0.0.1" };
    for client in [CURL, direct] {
        assert_eq!(sh(&sandbox, &format!("{client} {}", rules.join(" "))).await, "hellohello");
    }
}

#[tokio::test]
async fn a_model_is_told_the_rule_even_with_no_network() {
    // Bare mode has no DNS server, so a denial can only come from the proxy. Setting `network`,
    // even to an empty list, starts the proxy.
    let no_network = if has(TransparentRoute) { builder() } else { builder().network([""; 0]) };
    for builder in [no_network, builder_allowing(&["api.test"])] {
        let sandbox = start(builder).await;
        let calls = [
            ("shell_exec", json!({ "command": "curl https://denied.test" })),
            ("http_request", json!({ "url": "https://denied.test" })),
        ];
        for (tool, arguments) in calls {
            let text = sandbox.call_tool(tool, arguments).await.unwrap().text;
            assert!(text.contains("add `denied.test` to `network`"), "{text}");
        }
        assert_eq!(sandbox.run("true").await.unwrap().denials, []);
    }
}

#[tokio::test]
async fn a_connection_cannot_name_another_host() {
    let http_server = MockServer::http();
    let https_server = MockServer::https(&CertificateAuthority::new());
    let http = http_server.address("api.test");
    let https = https_server.address("api.test");
    let sandbox = start(builder_allowing(&[&http, &https])).await;
    let code = format!(
        "{SOCKET_HELPERS}
for name in 'API.test', 'other.test':
    for server in both('{https}'):
        try: print(ask(ssl._create_unverified_context().wrap_socket(server, server_hostname=name), name))
        except ssl.SSLError as error: print(error.reason)
for server in both('{http}'): print(ask(server, 'other.test'))
for server in both('{http}'): print(ask(server, 'other.test', 'A' * 99))
for server in both('{http}'): print(ask(server, 'api.test', more='Host: other.test\\r\\n'))
for server in both('{http}'): print(ask(server, 'API.test.'), ask(server, 'other.test'))"
    );
    let output = sandbox.run(["python3", "-c", &code]).await.unwrap();
    let alert = "TLSV1_ALERT_ACCESS_DENIED";
    let expected = format!("200 200 {alert} {alert} 403 403 403 403 403 403 200 403 200 403 ");
    assert_eq!(output.stdout_text().replace('\n', " "), expected, "{output:?}");

    let reasons: Vec<_> = output.denials.iter().map(|denial| &denial.reason).collect();
    assert!(reasons.len() == 2 && reasons.iter().all(|reason| reason.contains("other.test")));
    run_denied(&sandbox, &format!("{CURL} -H 'Host: other.test' {http}")).await;
    assert!(!http_server.log.contains("other.test") && !https_server.log.contains("other.test"));
}

#[tokio::test]
async fn lookups_are_made_only_for_allowed_names_and_are_checked() {
    let test = "network_refusals::lookups_are_made_only_for_allowed_names_and_are_checked";
    // Nothing listens on this proxy's port, so the test fails if plain HTTP is sent through it.
    if !in_own_network(test, &[("HTTPS_PROXY", "http://127.0.0.1:3128")]) {
        return;
    }

    let lookups = start_dns_server();
    let web = MockServer::tcp(80, serve_http);
    let other = MockServer::http();
    let sandbox = start(builder().network(["inner.test"])).await;
    for route in route_prefixes() {
        run_denied(&sandbox, &format!("{route} curl -f smuggled.inner.test")).await;
        assert_eq!(lookups.take(), "");
        let script = format!("{route} curl --fail-with-body inner.test");
        let reply = run_denied(&sandbox, &script).await.output;
        assert!(
            reply.contains("a loopback address") && reply.contains("`127.0.0.1:80`"),
            "{reply}"
        );
        assert!(lookups.take().contains("inner"));
    }
    assert_eq!(web.log.take(), "");

    let sandbox = start(builder().network(["public", "127.0.0.1"])).await;
    for route in route_prefixes() {
        assert_eq!(sh(&sandbox, &format!("{route} curl -sS inner.test")).await, "hello");
    }

    // The rule allows the address on the web ports only. A name that resolves to it must not open
    // other ports.
    run_denied(&sandbox, &format!("{CURL} {}", other.address("inner.test"))).await;
    assert_eq!(other.log.take(), "");

    if !has(TransparentRoute) {
        return;
    }

    let code =
        format!("{SOCKET_HELPERS}\nprint(ask(direct('inner.test:80'), 'other.test', 'x\\nGET'))");
    assert_eq!(python(&sandbox, &code).await, "403");
    assert!(!web.log.contains("other.test"));
}

#[tokio::test]
async fn a_flood_of_denials_is_summarised() {
    let sandbox = start(builder_allowing(&["api.test"])).await;
    let output = sandbox.run("curl -s 'http://host[1-300].test' >/dev/null").await.unwrap();
    assert_eq!(output.denials.len(), 32);
    sandbox.close().await.unwrap();
    let records = connection_records(&sandbox).await;
    let counts = records.iter().map(|record| record["arguments"]["count"].as_u64().unwrap_or(1));
    assert_eq!(counts.sum::<u64>(), 300);
    assert!(records.len() < 150 && records.iter().all(|record| record["decision"] == "denied"));
}

#[tokio::test]
async fn connections_and_headers_are_bounded() {
    let mock = MockServer::http();
    let api = mock.address("api.test");
    let sandbox = start(builder_allowing(&[&api])).await;
    let code = format!(
        "{SOCKET_HELPERS}
held = [dial(proxy) for _ in range({MAX_CONNECTIONS})]
print(head(dial(proxy)).decode().splitlines()[0])
held[-1].sendall(f'GET http://{api}/ HTTP/1.1\\r\\n{{login}}\\r\\n'.encode())
assert b' 200 ' in head(held[-1])"
    );
    let refusal = python(&sandbox, &code).await;
    assert!(refusal.contains(&format!("has {MAX_CONNECTIONS} connections open")), "{refusal}");

    let works = async || sandbox.run(format!("{CURL} {api}")).await.unwrap().success();
    eventually("room for a connection", works).await;

    let code = format!(
        "{SOCKET_HELPERS}
for more in 'A: ' + 'a' * 60000 + '\\r\\n', 'A: ' + 'a' * 200000 + '\\r\\n', 'A: a\\r\\n' * 300:
    print(*(ask(server, 'api.test', more=more) for server in both('{api}')))"
    );
    assert_eq!(python(&sandbox, &code).await, "200 200\n431 431\n431 431");
    eventually("the four refusals on record", async || {
        let records = connection_records(&sandbox).await;
        let refusals =
            records.iter().filter(|record| record["reason"].to_string().contains("200 headers"));
        refusals.count() == 4
    })
    .await;
}
