//! What the gateway refuses, and how it says so.

use cagekit::{MAX_CONNECTIONS, SandboxHandle, json};

use crate::mock_servers::*;
use crate::network::connections;
use crate::network_clients::{DIRECTLY, SOCKETS, routes};
use crate::support::*;

/// The output of a script that must fail with one denial, and that denial.
pub(crate) async fn refused(sandbox: &SandboxHandle, script: &str) -> (String, String) {
    let output = sandbox.run(script).await.unwrap();
    assert!(!output.success() && output.denials.len() == 1, "{script}: {output:?}");
    (format!("{}{}", output.stdout_text(), output.stderr_text()), output.denials[0].to_string())
}

/// By the proxy even for an address, and failing with the reply's body.
const CURL: &str = "curl -sS --noproxy '' --fail-with-body";

#[tokio::test]
async fn only_what_is_listed_is_reached() {
    let mock = Mock::http();
    let other = Mock::http();
    let [api, good, bad] =
        ["api.test", "good.wild.test", "bad.wild.test"].map(|name| mock.at(name));
    let builder =
        allowing(&[&api]).network([mock.at("*.wild.test")]).deny_network(["bad.wild.test"]);
    let names = ["good.wild.test", "bad.wild.test", "wild.test", "notapi.test"];
    let builder = names.iter().fold(builder, |all, name| all.pinned_host(*name, "127.0.0.1"));
    let sandbox = start(builder.clone()).await;
    assert_eq!(sh(&sandbox, &format!("{CURL} {api} {good}")).await, "hellohello");
    mock.log.take();

    let unlisted = ["127.0.0.1", "api.test", "[::1]"].map(|host| other.at(host));
    for to in unlisted.into_iter().chain(["wild.test", "notapi.test"].map(|name| mock.at(name))) {
        let (reply, denial) = refused(&sandbox, &format!("{CURL} http://{to}")).await;
        assert!(denial.ends_with(&format!("add `{to}` to `network`")), "{denial}");
        assert!(reply.contains(&denial), "{reply}");
    }
    let (reply, denial) = refused(&sandbox, &format!("{CURL} -v https://{bad}")).await;
    assert!(denial.ends_with("`deny_network` has it") && reply.contains(&denial), "{reply}");
    for to in [other.at("127.0.0.1"), other.at("api.test")] {
        let script = format!("{DIRECTLY} curl -s {to}; echo $?");
        let unresolved = !has(TransparentRoute) && to.starts_with("api");
        assert_eq!(sh(&sandbox, &script).await, if unresolved { "6" } else { "7" });
    }
    if has(TransparentRoute) {
        assert!(refused(&sandbox, "getent ahosts bad.wild.test").await.1.contains("deny_network"));
        let script = format!("{DIRECTLY} curl --fail-with-body api.test");
        assert!(refused(&sandbox, &script).await.0.contains("add `api.test` to `network`"));
    }
    assert_eq!((mock.log.take(), other.log.take()), Default::default());

    // The rules that the refusals named are enough.
    let rules = [other.at("127.0.0.1"), other.at("api.test")];
    let sandbox = start(builder.network(&rules)).await;
    let direct =
        if has(TransparentRoute) { "curl --noproxy '*'" } else { "curl --noproxy 127.0.0.1" };
    for client in [CURL, direct] {
        assert_eq!(sh(&sandbox, &format!("{client} {}", rules.join(" "))).await, "hellohello");
    }
}

#[tokio::test]
async fn a_model_is_told_the_rule_even_with_no_network() {
    // Bare mode has no name server to ask, so it needs the proxy that any `network` brings.
    let without = if has(TransparentRoute) { builder() } else { builder().network([""; 0]) };
    for builder in [without, allowing(&["api.test"])] {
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
    let plain = Mock::http();
    let secure = Mock::https(&Authority::new());
    let http = plain.at("api.test");
    let https = secure.at("api.test");
    let sandbox = start(allowing(&[&http, &https])).await;
    let code = format!(
        "{SOCKETS}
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
    assert!(reasons.len() == 2 && reasons.iter().all(|why| why.contains("other.test")));
    refused(&sandbox, &format!("{CURL} -H 'Host: other.test' {http}")).await;
    assert!(!plain.log.has("other.test") && !secure.log.has("other.test"));
}

#[tokio::test]
async fn lookups_are_made_only_for_allowed_names_and_are_checked() {
    let test = "network_refusals::lookups_are_made_only_for_allowed_names_and_are_checked";
    // Nothing listens there, and plain HTTP must not go by it.
    if !alone_on_a_network(test, &[("HTTPS_PROXY", "http://127.0.0.1:3128")]) {
        return;
    }
    let lookups = name_server();
    let web = Mock::tcp(80, serve_http);
    let other = Mock::http();
    let sandbox = start(builder().network(["inner.test"])).await;
    for route in routes() {
        refused(&sandbox, &format!("{route} curl -f smuggled.inner.test")).await;
        assert_eq!(lookups.take(), "");
        let script = format!("{route} curl --fail-with-body inner.test");
        let (reply, _) = refused(&sandbox, &script).await;
        assert!(
            reply.contains("a loopback address") && reply.contains("`127.0.0.1:80`"),
            "{reply}"
        );
        assert!(lookups.take().contains("inner"));
    }
    assert_eq!(web.log.take(), "");

    let sandbox = start(builder().network(["public", "127.0.0.1"])).await;
    for route in routes() {
        assert_eq!(sh(&sandbox, &format!("{route} curl -sS inner.test")).await, "hello");
    }
    // The address is allowed on the web's ports, and a name for it must not open others.
    refused(&sandbox, &format!("{CURL} {}", other.at("inner.test"))).await;
    assert_eq!(other.log.take(), "");
    if !has(TransparentRoute) {
        return;
    }
    let code = format!("{SOCKETS}\nprint(ask(direct('inner.test:80'), 'other.test', 'x\\nGET'))");
    assert_eq!(python(&sandbox, &code).await, "403");
    assert!(!web.log.has("other.test"));
}

#[tokio::test]
async fn a_flood_of_denials_is_summarised() {
    let sandbox = start(allowing(&["api.test"])).await;
    let output = sandbox.run("curl -s 'http://host[1-300].test' >/dev/null").await.unwrap();
    assert_eq!(output.denials.len(), 32);
    sandbox.close().await.unwrap();
    let records = connections(&sandbox).await;
    let counts = records.iter().map(|record| record["arguments"]["count"].as_u64().unwrap_or(1));
    assert_eq!(counts.sum::<u64>(), 300);
    assert!(records.len() < 150 && records.iter().all(|record| record["decision"] == "denied"));
}

#[tokio::test]
async fn connections_and_headers_are_bounded() {
    let mock = Mock::http();
    let api = mock.at("api.test");
    let sandbox = start(allowing(&[&api])).await;
    let code = format!(
        "{SOCKETS}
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
        "{SOCKETS}
for more in 'A: ' + 'a' * 60000 + '\\r\\n', 'A: ' + 'a' * 200000 + '\\r\\n', 'A: a\\r\\n' * 300:
    print(*(ask(server, 'api.test', more=more) for server in both('{api}')))"
    );
    assert_eq!(python(&sandbox, &code).await, "200 200\n431 431\n431 431");
    eventually("the four refusals on record", async || {
        let records = crate::network::connections(&sandbox).await;
        records.iter().filter(|it| it["reason"].to_string().contains("200 headers")).count() == 4
    })
    .await;
}
