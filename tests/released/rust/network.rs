//! The allowlist, secrets and forwarded ports. Every server is the test's own, on loopback.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use cagekit::{Builder, Denial, DenialWatch, OutputStream, Secret, json};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::support::{
    host_shell, is_child, read_all, read_line, run_in_child, shell, start, temporary_folder,
};

/// Answers with the method, the `X-Key` header and the body. The header comes back reversed, or the
/// gateway would mask a secret in it. With a certificate and a key as arguments, it speaks TLS.
const SERVER: &str = r#"
import http.server, socketserver, ssl, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        words = [self.command, self.headers.get("X-Key", "")[::-1], body]
        reply = " ".join(filter(None, words)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET

server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[1:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_address[1], flush=True)
server.serve_forever()
"#;

const MAKE_CERTIFICATES: &str = "
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    $new -subj /CN=authority -keyout authority.key -out authority.pem
    $new -subj /CN=api.example.test -keyout server.key -out server.pem \
        -CA authority.pem -CAkey authority.key \
        -addext subjectAltName=DNS:api.example.test -addext basicConstraints=CA:FALSE";

/// Starts the server on the host, and returns it with its port. Dropping it ends it.
async fn serve(arguments: &[String]) -> (Child, u16) {
    let mut command = Command::new("python3");
    command.args(["-c", SERVER]).args(arguments).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = command.kill_on_drop(true).spawn().unwrap();
    let mut stdout: OutputStream = Box::new(server.stdout.take().unwrap());
    let port = read_line(&mut stdout).await.parse().unwrap();
    (server, port)
}

fn with_pinned_hosts() -> Builder {
    cagekit::builder()
        .pinned_host("api.example.test", "127.0.0.1")
        .pinned_host("admin.example.test", Ipv4Addr::LOCALHOST)
}

fn reversed(text: &str) -> String {
    text.chars().rev().collect()
}

#[tokio::test]
async fn a_denial_names_the_rule_that_allows_the_host() {
    let (_server, port) = serve(&[]).await;
    let fetch = format!("curl -sf http://admin.example.test:{port}");
    let builder = with_pinned_hosts().network([format!("api.example.test:{port}")]);
    let sandbox = builder.start().await.unwrap();
    let watch: DenialWatch = sandbox.watch_denials();
    let output = sandbox.run(&fetch).await.unwrap();
    assert!(!output.success());
    let denial: &Denial = &output.denials[0];
    assert_eq!((denial.host.as_str(), denial.port), ("admin.example.test", Some(port)));
    assert!(!denial.reason.is_empty());
    assert!(watch.take().contains(denial));
    assert!(watch.take().is_empty());

    let allowed = builder.network([denial.rule.clone().unwrap()]).start().await.unwrap();
    assert_eq!(shell(&allowed, &fetch).await, "GET");
}

#[tokio::test]
async fn a_deny_rule_wins() {
    let (_server, port) = serve(&[]).await;
    let builder = with_pinned_hosts().network([format!("*.example.test:{port}")]);
    let sandbox = builder.deny_network(["admin.example.test"]).start().await.unwrap();
    assert_eq!(shell(&sandbox, &format!("curl -sf http://api.example.test:{port}")).await, "GET");
    let fetch = format!("curl -sf http://admin.example.test:{port}");
    let cell = sandbox.run_code(fetch).language("bash").await.unwrap();
    assert_eq!((cell.stdout.as_str(), cell.denials[0].host.as_str()), ("", "admin.example.test"));
}

#[tokio::test]
async fn a_secret_reaches_only_its_host() {
    let (_server, port) = serve(&[]).await;
    let builder = with_pinned_hosts().network([format!("*.example.test:{port}")]);
    let builder = builder.secret("KEY", Secret::value("dummy-key"), ["api.example.test"]);
    let sandbox = builder.start().await.unwrap();
    let placeholder = shell(&sandbox, "printf %s $KEY").await;
    assert!(!placeholder.is_empty() && !placeholder.contains("dummy-key"));
    for (host, received) in [("api", "dummy-key"), ("admin", &placeholder)] {
        let fetch = format!(r#"curl -sf -H "X-Key: $KEY" http://{host}.example.test:{port}"#);
        assert_eq!(shell(&sandbox, &fetch).await, format!("GET {}", reversed(received)));
    }
}

#[tokio::test]
async fn a_secret_from_the_environment_is_sent_over_tls() {
    if !is_child() {
        let (_guard, folder) = temporary_folder();
        host_shell(&folder, MAKE_CERTIFICATES);
        let path = |name| folder.join(name).to_str().unwrap().to_owned();
        let (_server, port) = serve(&[path("server.pem"), path("server.key")]).await;
        let (roots, port) = (path("authority.pem"), port.to_string());
        let variables = [("SSL_CERT_FILE", &*roots), ("PORT", &port), ("HOST_KEY", "dummy-key")];
        return run_in_child("network::a_secret_from_the_environment_is_sent_over_tls", &variables);
    }
    let host = format!("api.example.test:{}", env::var("PORT").unwrap());
    let builder = with_pinned_hosts().network([&host]);
    let sandbox =
        builder.secret("KEY", Secret::from_env("HOST_KEY"), [&host]).start().await.unwrap();
    let reply = shell(&sandbox, &format!(r#"curl -sSf -H "X-Key: $KEY" https://{host}"#)).await;
    assert_eq!(reply, format!("GET {}", reversed("dummy-key")));
}

#[tokio::test]
async fn the_http_tool_keeps_to_the_rules() {
    let (_server, port) = serve(&[]).await;
    let builder = with_pinned_hosts().network([format!("api.example.test:{port}")]);
    let sandbox = builder.start().await.unwrap();
    let request = async |host: &str| {
        let url = format!("http://{host}.example.test:{port}/");
        let arguments =
            json!({"url": url, "method": "POST", "headers": {"X-Key": "cba"}, "body": "sent"});
        sandbox.call_tool("http_request", arguments).await.unwrap()
    };
    let allowed = request("api").await;
    assert!(!allowed.is_error && allowed.text.contains("POST abc sent"), "{allowed:?}");
    let denied = request("admin").await;
    assert!(denied.is_error && denied.text.contains("admin.example.test"), "{denied:?}");
}

#[tokio::test]
async fn a_forwarded_port_reaches_a_server_inside() {
    let program = "
import socket
server = socket.create_server(('127.0.0.1', 8000))
print(flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b'hello')
";
    let sandbox = start().await;
    let mut server = sandbox.spawn(["python3", "-c", program]).await.unwrap();
    read_line(server.stdout.as_mut().unwrap()).await;
    let address: SocketAddr = sandbox.forward(8000).await.unwrap();
    assert!(address.ip().is_loopback());
    assert_eq!(read_all(Box::new(TcpStream::connect(address).await.unwrap())).await, "hello");
}

#[test]
fn a_denial_can_be_made_and_shown() {
    let denial = Denial::new("api.example.test".to_owned(), Some(443), "it is not listed");
    assert_eq!(denial.rule, None);
    let denial = denial.allowed_by("*.example.test".to_owned());
    for text in [denial.to_string(), denial.advice()] {
        assert!(text.contains("api.example.test") && text.contains("*.example.test"), "{text}");
    }
    assert_eq!(json!(denial)["port"], 443);
}
