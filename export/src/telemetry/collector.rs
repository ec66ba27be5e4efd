//! A client for an OpenTelemetry collector: OTLP over HTTP, with protobuf bodies.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    HeaderMap, Request, Response, Uri,
    body::Bytes,
    header::{HeaderName, HeaderValue, RETRY_AFTER},
};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::variables::{Variables, parse_pairs};
use crate::{Error, error::refuse};

const MAX_RESPONSE_BYTES: usize = 64 << 10;
const MAX_REASON_CHARS: usize = 300;

/// A connection to a collector, decrypted if it has HTTPS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Connects to a host and port, with TLS if the flag is set.
pub type Dial =
    Box<dyn Fn(String, u16, bool) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>>>> + Send + Sync>;

pub struct Collector {
    dial: Option<Dial>,
    url: Uri,
    headers: HeaderMap,
    /// The TLS configuration, if the URL is https.
    tls: Option<Arc<rustls::ClientConfig>>,
    timeout: Duration,
    /// The attributes of every span's resource, except the service's name.
    pub(super) resource: Vec<(String, String)>,
}

/// What came of one request.
pub(super) enum SendOutcome {
    Accepted,
    /// The collector rejected `count` spans, or all of them if `count` is `None`. They must not be sent again.
    Refused {
        count: Option<u64>,
        problem: String,
    },
    /// The same request may work later, and the collector may say when.
    Postponed {
        after: Option<Duration>,
        problem: String,
    },
}

impl Collector {
    /// `headers` is as in `OTEL_EXPORTER_OTLP_HEADERS`. `/v1/traces` is added unless the URL ends so.
    pub fn new(url: &str, headers: &str, tls: impl FnOnce() -> Option<rustls::ClientConfig>) -> Result<Self, Error> {
        let variables = Variables { headers: headers.into(), ..Variables::read(|_| None)? };
        Self::at(&Self::traces_url(url), &variables, tls)
    }

    /// Returns the URL for traces under a collector's address.
    pub fn traces_url(address: &str) -> String {
        format!("{}/v1/traces", address.trim_end_matches('/').trim_end_matches("/v1/traces"))
    }

    /// Creates a client that sends to exactly `url`, with no path added.
    pub fn at(
        url: &str,
        variables: &Variables,
        tls: impl FnOnce() -> Option<rustls::ClientConfig>,
    ) -> Result<Self, Error> {
        let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let is_usable = |parsed: &Uri| {
            let has_scheme = matches!(parsed.scheme_str(), Some("http" | "https"));
            has_scheme && parsed.host().is_some() && !url.contains(['@', '?'])
        };
        let Some(url) = url.parse().ok().filter(is_usable) else {
            return refuse(
                "--otlp is a collector's HTTP address, such as http://127.0.0.1:4318; a login goes in OTEL_EXPORTER_OTLP_HEADERS",
            );
        };
        let field =
            |(name, value): (String, String)| name.parse::<HeaderName>().ok().zip(HeaderValue::try_from(value).ok());
        let Some(headers) =
            parse_pairs(&variables.headers).and_then(|headers| headers.into_iter().map(field).collect())
        else {
            return refuse("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE pairs with commas between them");
        };
        let is_https = url.scheme_str() == Some("https");
        let tls = if is_https { tls().map(Arc::new) } else { None };
        if is_https && tls.is_none() {
            return refuse("there are no root certificates to verify the collector with; name some with --upstream-ca");
        }
        Ok(Self { dial: None, url, headers, tls, timeout: variables.timeout, resource: variables.resource.clone() })
    }

    /// Makes connections with `dial`. By default the client uses no proxy, and tries a host's addresses one by one.
    #[must_use]
    pub fn with_dialer(self, dial: Dial) -> Self {
        Self { dial: Some(dial), ..self }
    }

    pub fn url(&self) -> String {
        self.url.to_string()
    }

    pub(super) fn send(&self, body: &[u8]) -> SendOutcome {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let with_timeout = async { tokio::time::timeout(self.timeout, self.post(body)).await? };
        let response = match runtime.and_then(|runtime| runtime.block_on(with_timeout)) {
            Ok(response) => response,
            Err(error) => {
                return SendOutcome::Postponed {
                    after: None,
                    problem: format!("{error}; is this its OTLP/HTTP port?"),
                };
            }
        };
        match response.status().as_u16() {
            200..300 => outcome_of_success(response.body()),
            status @ (429 | 502..=504) => SendOutcome::Postponed {
                after: retry_after(response.headers()),
                problem: format!("it answered {status}."),
            },
            status => SendOutcome::Refused { count: None, problem: format!("it answered {status}") },
        }
    }

    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        if let Some(dial) = &self.dial {
            return dial(host.to_ascii_lowercase(), port, self.tls.is_some()).await;
        }
        let stream = TcpStream::connect((host, port)).await?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let name = host.to_owned().try_into().map_err(io::Error::other)?;
        Ok(Box::new(tokio_rustls::TlsConnector::from(tls.clone()).connect(name, stream).await?))
    }

    async fn post(&self, body: &[u8]) -> io::Result<Response<Bytes>> {
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let request = Request::post(self.url.path())
            .header("host", self.url.authority().map_or("", |it| it.as_str()))
            .header("user-agent", concat!("tapstone/", env!("CARGO_PKG_VERSION")))
            .header("content-type", "application/x-protobuf");
        let mut request = request.body(Full::new(Bytes::copy_from_slice(body))).map_err(io::Error::other)?;
        request.headers_mut().extend(self.headers.clone());
        let (head, response) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        // The status has said what became of the spans, even if the body then fails.
        let response = Limited::new(response, MAX_RESPONSE_BYTES).collect().await.map(|all| all.to_bytes());
        Ok(Response::from_parts(head, response.unwrap_or_default()))
    }
}

/// Reads the body of a 2xx response, which may still say that some spans were rejected.
fn outcome_of_success(response: &[u8]) -> SendOutcome {
    let partial = ExportTraceServiceResponse::decode(response).ok().and_then(|response| response.partial_success);
    match partial.filter(|partial| partial.rejected_spans > 0) {
        Some(partial) => {
            let reason: String = partial.error_message.chars().take(MAX_REASON_CHARS).collect();
            SendOutcome::Refused {
                count: Some(partial.rejected_spans.unsigned_abs()),
                problem: format!("it said {reason:?}"),
            }
        }
        None => SendOutcome::Accepted,
    }
}

/// Parses the `Retry-After` header, which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}
