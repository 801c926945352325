//! The connection to a server.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cagekit_core::text::{quoted, shown};
use cagekit_core::{Error, Result};
use cagekit_proto::convert::details_of;
use cagekit_proto::v1::sandboxes_client::SandboxesClient;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};
use tonic::{Request, Response, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::errors::{from_status, innermost_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A quiet connection is pinged this often, and counts as lost if the answer takes `PING_TIMEOUT`.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// How much of one call's answer may arrive unread.
const CALL_WINDOW_BYTES: u32 = 2 << 20;
/// This is the most that HTTP/2 allows, so that calls whose answers are not read hold up no others.
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;
const MAX_FRAME_BYTES: u32 = 1 << 20;
/// The largest answers are a cell's results and a long listing.
const MAX_REPLY_BYTES: usize = 256 << 20;

/// A call that the server has refused for its rate has not run, so it is sent again for this long.
const MAX_RATE_WAIT: Duration = Duration::from_secs(10);
const FIRST_RATE_DELAY: Duration = Duration::from_millis(10);
const MAX_RATE_DELAY: Duration = Duration::from_secs(1);

/// The generated client, with the token.
pub type Client = SandboxesClient<InterceptedService<Channel, Token>>;

/// Adds the token to each call. Its `Debug` form hides the value.
#[derive(Debug, Clone)]
pub struct Token(AsciiMetadataValue);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// A connection to `cagekit serve`. Clones share it. If it drops, the next call makes a new one.
///
/// The [crate's overview](crate) has an example.
#[derive(Clone)]
pub struct Server {
    pub(crate) url: Arc<str>,
    client: Client,
}

impl Server {
    /// Connects. For `https`, the server is verified with `ca_file`, or else with the system's
    /// certificates.
    pub async fn connect(url: &str, token: &str, ca_file: Option<&Path>) -> Result<Self> {
        let mut header: AsciiMetadataValue = format!("Bearer {}", token.trim())
            .parse()
            .map_err(|_| Error::config("the token cannot go in a header", "copy it again"))?;
        header.set_sensitive(true);

        let url = url.trim_end_matches('/');
        let unavailable = |reason: String| {
            let cure = if reason.contains("CaUsedAsEndEntity") {
                "its certificate is an authority's, so make one with `basicConstraints=CA:FALSE`"
            } else if reason.contains("certificate") {
                "use the name in its certificate, and give its authority as `ca_file`"
            } else {
                "check that `cagekit serve` runs there, and whether it uses http or https"
            };
            Error::backend_unavailable("remote", format!("cannot connect to {url}: {reason}"), cure)
        };
        let connecting = endpoint(url, ca_file)?.connect().await;
        let channel = connecting.map_err(|error| unavailable(innermost_cause(&error)))?;
        greet(channel.clone()).await.map_err(unavailable)?;
        let client = SandboxesClient::with_interceptor(channel, Token(header))
            .max_decoding_message_size(MAX_REPLY_BYTES);
        Ok(Self { url: url.into(), client })
    }

    /// Makes a call, for [`call!`](crate::call). A call that may have run is never sent again.
    pub async fn call<Message: Clone, Reply, Sending>(
        &self,
        request: Message,
        send: impl Fn(Client, Message) -> Sending,
    ) -> Result<Reply>
    where
        Sending: Future<Output = Result<Response<Reply>, Status>>,
    {
        let give_up_at = Instant::now() + MAX_RATE_WAIT;
        let mut delay = FIRST_RATE_DELAY;
        loop {
            match self.call_once(|client| send(client, request.clone())).await {
                Err(error) if error.code() == "RateLimited" && Instant::now() < give_up_at => {}
                result => return result,
            }
            sleep(delay).await;
            delay = MAX_RATE_DELAY.min(delay * 2);
        }
    }

    /// Makes a call whose requests cannot be sent again.
    pub(crate) async fn call_once<Reply, Sending>(
        &self,
        send: impl FnOnce(Client) -> Sending,
    ) -> Result<Reply>
    where
        Sending: Future<Output = Result<Response<Reply>, Status>>,
    {
        match send(self.client.clone()).await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(from_status(&status)),
        }
    }
}

/// Makes a harmless call, so that a wrong address or scheme is not mistaken later for a connection
/// that was lost in the middle of a call.
async fn greet(channel: Channel) -> Result<(), String> {
    let mut client = HealthClient::new(channel);
    match timeout(CONNECT_TIMEOUT, client.check(HealthCheckRequest::default())).await {
        Ok(Ok(_)) => Ok(()),
        // The server has refused, and will say why when the real call is made.
        Ok(Err(status)) if details_of(&status).is_some() => Ok(()),
        Ok(Err(status)) => Err(innermost_cause(&status)),
        Err(_) => Err("it does not answer".to_owned()),
    }
}

fn endpoint(url: &str, ca_file: Option<&Path>) -> Result<Endpoint> {
    let is_origin = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.path() == "/"
            && uri.query().is_none()
    };
    // A URL with a login is not shown, because the login may be the token.
    let cure = "write one such as http://localhost:8700, with no path, and give the token apart";
    if url.contains('@') {
        return Err(Error::config("the server's URL has a login", cure));
    }
    let Some(uri) = url.parse::<Uri>().ok().filter(is_origin) else {
        return Err(Error::config(format!("{} is no server's URL", quoted(url)), cure));
    };

    let is_https = uri.scheme_str() == Some("https");
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let endpoint = Endpoint::from(uri)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES);
    if !is_https {
        if ca_file.is_some() {
            return Err(Error::config("there is a `ca_file`, but the URL is http", "use https"));
        }
        return Ok(endpoint);
    }

    let tls = ClientTlsConfig::new().domain_name(host).timeout(CONNECT_TIMEOUT);
    let tls = match ca_file {
        Some(path) => tls.ca_certificate(read_certificates(path)?),
        None => tls.with_native_roots(),
    };
    endpoint.tls_config(tls).map_err(|error| {
        let cause = format!("TLS cannot be set up ({})", innermost_cause(&error));
        Error::config(cause, "give a PEM file with the server's authority as `ca_file`")
    })
}

fn read_certificates(path: &Path) -> Result<Certificate> {
    let pem = std::fs::read(path).map_err(|error| {
        Error::config(format!("cannot read the `ca_file` {}: {error}", shown(path)), "check it")
    })?;
    if !String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE-----") {
        let cause = format!("the `ca_file` {} has no certificate", shown(path));
        return Err(Error::config(cause, "give a PEM file with the server's authority"));
    }
    Ok(Certificate::from_pem(pem))
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.url).finish()
    }
}
