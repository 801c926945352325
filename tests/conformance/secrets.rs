//! A secret reaches only the hosts that it is meant for, and the sandbox sees only a placeholder.

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::{Secret, json};

use crate::mock_servers::*;
use crate::network_clients::{BYPASS_PROXY, SOCKET_HELPERS};
use crate::network_refusals::run_denied;
use crate::support::*;

const SECRET_VALUE: &str = "sk-Real-0123456789";
/// A curl command that sends `$TOKEN`, which inside the sandbox is the secret's placeholder.
const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

#[tokio::test]
async fn a_secret_goes_only_to_its_hosts() {
    if !in_own_process("secrets::a_secret_goes_only_to_its_hosts", &[], &[]) {
        return;
    }

    let mock = MockServer::https(&CertificateAuthority::trusted());
    let untrusted_server = MockServer::https(&CertificateAuthority::new());
    let api = mock.address("api.test");
    let other = mock.address("other.test");
    let misnamed = mock.address("third.test");
    let untrusted = untrusted_server.address("api.test");
    let repository = repository();
    let builder = builder_allowing(&[&api, &other, &misnamed, &untrusted]);
    let send_to = ["api.test", "third.test"];
    let sandbox = start(builder.secret("TOKEN", Secret::value(SECRET_VALUE), send_to)).await;
    let placeholder = sh(&sandbox, "echo $TOKEN").await;
    let bearer = format!("Bearer {SECRET_VALUE}");
    let basic = BASE64_STANDARD.encode(format!("me:{SECRET_VALUE}"));

    let mut clients = vec![
        format!("{CURL} https://{api}"),
        format!(
            "python3 -c \"import urllib.request as r; print(r.urlopen(r.Request('https://{api}', \
             headers={{'X-Key': 'Bearer $TOKEN'}})).read().decode())\""
        ),
        format!(
            "git -c \"http.extraHeader=Authorization: Bearer $TOKEN\" clone -q https://{api}{} copy \
             && echo hello",
            repository.path().display()
        ),
    ];
    let without_the_proxy = [
        format!("{BYPASS_PROXY} {CURL} https://{api}"),
        format!(
            "node -e \"fetch('https://{api}', {{headers: {{authorization: 'Bearer $TOKEN'}}}})\
             .then(reply => reply.text()).then(console.log)\""
        ),
    ];
    if has(TransparentRoute) {
        clients.extend(without_the_proxy);
    }

    for script in clients {
        assert_eq!(sh(&sandbox, &script).await, "hello");
        let received = mock.log.take();
        assert!(
            received.contains(&bearer) && !received.contains(&placeholder),
            "{script}: {received}"
        );
    }

    let masked = "*".repeat(SECRET_VALUE.len());
    let echo = sh(&sandbox, &format!("{CURL} -i --compressed https://{api}/echo")).await;
    assert!(echo.matches(&masked).count() == 2 && !echo.contains(SECRET_VALUE), "{echo}");
    assert!(!mock.log.take().contains("gzip"));

    let echo = sh(&sandbox, &format!("curl -sSi -u me:$TOKEN https://{api}/echo")).await;
    assert!(mock.log.take().contains(&basic) && !echo.contains(&basic), "{echo}");
    let headers = json!({ "Authorization": format!("Bearer {placeholder}") });
    let arguments = json!({ "url": format!("https://{api}/echo"), "headers": headers });
    let text = sandbox.call_tool("http_request", arguments).await.unwrap().text;
    assert!(
        text.contains(&masked) && !text.to_lowercase().contains(&SECRET_VALUE.to_lowercase()),
        "{text}"
    );

    // Bodies pass through unchanged and unbuffered. The last WebSocket message, `ask`, ends with
    // the secret's first letters, and must not be held back for that.
    let script = format!(
        "(echo $TOKEN; head -c 2000000 /dev/urandom) >sent
         {CURL} -H Expect: --data-binary @sent https://{api}/body | cmp - sent &&
         {CURL} -N https://{api}/stream | (read word; curl -so /dev/null https://{api}/release; cat)"
    );
    assert_eq!(sh(&sandbox, &script).await, "end");

    let code = format!(
        "{SOCKET_HELPERS}
first, second = (ssl.create_default_context().wrap_socket(one, server_hostname='api.test')
    for one in both('{api}'))
first.sendall(b'POST /early HTTP/1.1\\r\\nHost: api.test\\r\\nContent-Length: 9\\r\\n\\r\\nx')
assert b' 200 ' in head(first)
second.settimeout(60)
chat(second, os.environ['TOKEN'], b'ask')"
    );
    assert_eq!(python(&sandbox, &code).await, format!("{masked} ask"));

    mock.log.take();
    let issuer = async |target: &str| {
        sh(&sandbox, &format!("{CURL} -v https://{target} 2>&1 | grep issuer:")).await
    };
    assert!(issuer(&other).await.contains("mock authority") && mock.log.contains(&placeholder));
    run_denied(&sandbox, &format!("{CURL} -f -H 'Host: other.test' https://{api}")).await;
    for target in [untrusted, misnamed] {
        let reply = sh(&sandbox, &format!("{CURL} -k https://{target}")).await;
        assert!(reply.contains("invalid peer certificate"), "{reply}");
    }
    assert!(!mock.log.contains(SECRET_VALUE) && !untrusted_server.log.contains(SECRET_VALUE));
    assert!(issuer(&api).await.contains("cagekit"));
}

#[tokio::test]
async fn plain_http_carries_a_secret_only_to_a_pinned_host() {
    let mock = MockServer::http();
    let pinned = mock.address("api.test");
    let address = mock.address("127.0.0.1");
    let builder = builder_allowing(&[&pinned]).network([&address]);
    let sandbox =
        start(builder.secret("TOKEN", Secret::value(SECRET_VALUE), [&pinned, &address])).await;
    let direct = if has(TransparentRoute) { "--noproxy '*'" } else { "--noproxy 127.0.0.1" };
    for route in ["--noproxy ''", direct] {
        let denial = run_denied(&sandbox, &format!("{CURL} {route} -f {address}")).await.denial;
        assert!(denial.contains("not pinned") && !mock.log.contains("GET"), "{denial}");
        assert_eq!(sh(&sandbox, &format!("{CURL} {route} {pinned}")).await, "hello");
        assert!(mock.log.take().contains(SECRET_VALUE));
    }
}

#[tokio::test]
async fn a_secrets_value_cannot_be_read_from_the_sandbox_or_its_records() {
    let bearer_copy = format!("Bearer {SECRET_VALUE}");
    let env = [("MY_TOKEN", SECRET_VALUE), ("MY_COPY", &bearer_copy), ("MY_OTHER", "harmless")];
    if !in_own_process(
        "secrets::a_secrets_value_cannot_be_read_from_the_sandbox_or_its_records",
        &[],
        &env,
    ) {
        return;
    }

    let mock = MockServer::http();
    let api = mock.address("api.test");
    let builder = builder_allowing(&[&api]).env_passthrough(["MY_*"]);
    let builder = builder.secret("TOKEN", Secret::from_env("MY_TOKEN"), ["api.test"]);
    let builder = builder.secret("SECOND", Secret::value(SECRET_VALUE), ["api.test"]);
    let sandbox = start(builder.clone()).await;
    let script = format!(
        "{CURL} {api}/echo; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
         find {} ${{SSL_CERT_FILE%/*}} -type f -exec cat {{}} +",
        private_folders().join(" ")
    );
    let inside = sandbox.run(script).await.unwrap().stdout_text().into_owned();
    assert!(
        mock.log.contains(SECRET_VALUE)
            && inside.contains("harmless")
            && inside.contains("CERTIFICATE")
    );
    assert!(!inside.contains("PRIVATE KEY"));

    let multiline_secret = Secret::value(format!("{SECRET_VALUE}\nmore"));
    let error =
        builder.clone().secret("BAD", multiline_secret, ["api.test"]).start().await.unwrap_err();
    sandbox.close().await.unwrap();
    let records = json!(sandbox.audit_log().await.unwrap());
    let policy = sandbox.policy();
    let visible_text =
        format!("{inside} {builder:?} {sandbox:?} {policy:?} {records} {error} {error:?}");
    let as_bytes = format!("{:?}", SECRET_VALUE.as_bytes());
    assert!(
        !visible_text.contains(SECRET_VALUE)
            && !visible_text.contains(as_bytes.trim_matches(['[', ']'])),
        "{visible_text}"
    );
}
