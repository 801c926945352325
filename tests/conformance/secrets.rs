//! Secrets reach their hosts, and never the sandbox.

use base64::prelude::{BASE64_STANDARD, Engine};
use cagekit::{Secret, json};

use crate::mock_servers::*;
use crate::network_clients::{DIRECTLY, SOCKETS};
use crate::network_refusals::refused;
use crate::support::*;

const VALUE: &str = "sk-Real-0123456789";
const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

#[tokio::test]
async fn a_secret_goes_only_to_its_hosts() {
    if !alone("secrets::a_secret_goes_only_to_its_hosts", &[], &[]) {
        return;
    }
    let mock = Mock::https(&Authority::trusted());
    let stranger = Mock::https(&Authority::new());
    let api = mock.at("api.test");
    let other = mock.at("other.test");
    let misnamed = mock.at("third.test");
    let untrusted = stranger.at("api.test");
    let repository = repository();
    let builder = allowing(&[&api, &other, &misnamed, &untrusted]);
    let send_to = ["api.test", "third.test"];
    let sandbox = start(builder.secret("TOKEN", Secret::value(VALUE), send_to)).await;
    let placeholder = sh(&sandbox, "echo $TOKEN").await;
    let bearer = format!("Bearer {VALUE}");
    let basic = BASE64_STANDARD.encode(format!("me:{VALUE}"));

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
        format!("{DIRECTLY} {CURL} https://{api}"),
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
        let seen = mock.log.take();
        assert!(seen.contains(&bearer) && !seen.contains(&placeholder), "{script}: {seen}");
    }

    let stars = "*".repeat(VALUE.len());
    let echo = sh(&sandbox, &format!("{CURL} -i --compressed https://{api}/echo")).await;
    assert!(echo.matches(&stars).count() == 2 && !echo.contains(VALUE), "{echo}");
    assert!(!mock.log.take().contains("gzip"));
    let echo = sh(&sandbox, &format!("curl -sSi -u me:$TOKEN https://{api}/echo")).await;
    assert!(mock.log.take().contains(&basic) && !echo.contains(&basic), "{echo}");
    let headers = json!({ "Authorization": format!("Bearer {placeholder}") });
    let arguments = json!({ "url": format!("https://{api}/echo"), "headers": headers });
    let text = sandbox.call_tool("http_request", arguments).await.unwrap().text;
    assert!(
        text.contains(&stars) && !text.to_lowercase().contains(&VALUE.to_lowercase()),
        "{text}"
    );

    // Bodies pass as they are and as they come. The last message ends as the secret begins.
    let script = format!(
        "(echo $TOKEN; head -c 2000000 /dev/urandom) >sent
         {CURL} -H Expect: --data-binary @sent https://{api}/body | cmp - sent &&
         {CURL} -N https://{api}/stream | (read word; curl -so /dev/null https://{api}/release; cat)"
    );
    assert_eq!(sh(&sandbox, &script).await, "end");
    let code = format!(
        "{SOCKETS}
first, second = (ssl.create_default_context().wrap_socket(one, server_hostname='api.test')
    for one in both('{api}'))
first.sendall(b'POST /early HTTP/1.1\\r\\nHost: api.test\\r\\nContent-Length: 9\\r\\n\\r\\nx')
assert b' 200 ' in head(first)
second.settimeout(60)
chat(second, os.environ['TOKEN'], b'ask')"
    );
    assert_eq!(python(&sandbox, &code).await, format!("{stars} ask"));

    mock.log.take();
    let issuer =
        async |to: &str| sh(&sandbox, &format!("{CURL} -v https://{to} 2>&1 | grep issuer:")).await;
    assert!(issuer(&other).await.contains("mock authority") && mock.log.has(&placeholder));
    refused(&sandbox, &format!("{CURL} -f -H 'Host: other.test' https://{api}")).await;
    for to in [untrusted, misnamed] {
        let reply = sh(&sandbox, &format!("{CURL} -k https://{to}")).await;
        assert!(reply.contains("invalid peer certificate"), "{reply}");
    }
    assert!(!mock.log.has(VALUE) && !stranger.log.has(VALUE));
    assert!(issuer(&api).await.contains("cagekit"));
}

#[tokio::test]
async fn plain_http_carries_a_secret_only_to_a_pinned_host() {
    let mock = Mock::http();
    let pinned = mock.at("api.test");
    let address = mock.at("127.0.0.1");
    let builder = allowing(&[&pinned]).network([&address]);
    let sandbox = start(builder.secret("TOKEN", Secret::value(VALUE), [&pinned, &address])).await;
    let direct = if has(TransparentRoute) { "--noproxy '*'" } else { "--noproxy 127.0.0.1" };
    for route in ["--noproxy ''", direct] {
        let (_, denial) = refused(&sandbox, &format!("{CURL} {route} -f {address}")).await;
        assert!(denial.contains("not pinned") && !mock.log.has("GET"), "{denial}");
        assert_eq!(sh(&sandbox, &format!("{CURL} {route} {pinned}")).await, "hello");
        assert!(mock.log.take().contains(VALUE));
    }
}

#[tokio::test]
async fn the_value_is_nowhere_to_be_read() {
    let copy = format!("Bearer {VALUE}");
    let env = [("MY_TOKEN", VALUE), ("MY_COPY", &copy), ("MY_OTHER", "harmless")];
    if !alone("secrets::the_value_is_nowhere_to_be_read", &[], &env) {
        return;
    }
    let mock = Mock::http();
    let api = mock.at("api.test");
    let builder = allowing(&[&api]).env_passthrough(["MY_*"]);
    let builder = builder.secret("TOKEN", Secret::from_env("MY_TOKEN"), ["api.test"]);
    let builder = builder.secret("SECOND", Secret::value(VALUE), ["api.test"]);
    let sandbox = start(builder.clone()).await;
    let script = format!(
        "{CURL} {api}/echo; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
         find {} ${{SSL_CERT_FILE%/*}} -type f -exec cat {{}} +",
        private_folders().join(" ")
    );
    let inside = sandbox.run(script).await.unwrap().stdout_text().into_owned();
    assert!(mock.log.has(VALUE) && inside.contains("harmless") && inside.contains("CERTIFICATE"));
    assert!(!inside.contains("PRIVATE KEY"));
    let broken = Secret::value(format!("{VALUE}\nmore"));
    let error = builder.clone().secret("BAD", broken, ["api.test"]).start().await.unwrap_err();
    sandbox.close().await.unwrap();
    let records = json!(sandbox.audit_log().await.unwrap());
    let policy = sandbox.policy();
    let all = format!("{inside} {builder:?} {sandbox:?} {policy:?} {records} {error} {error:?}");
    let as_bytes = format!("{:?}", VALUE.as_bytes());
    assert!(!all.contains(VALUE) && !all.contains(as_bytes.trim_matches(['[', ']'])), "{all}");
}
