//! OTLP over HTTP, with protobuf bodies.

use std::{io, pin::Pin, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    HeaderMap, Request, Uri,
    body::Bytes,
    header::{HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use crate::{Error, refuse};

const PATIENCE: Duration = Duration::from_secs(5);

/// Opens a socket to a host and port.
pub type Connect = for<'a> fn(&'a str, u16) -> Pin<Box<dyn Future<Output = io::Result<TcpStream>> + 'a>>;

pub struct Collector {
    connect: Connect,
    url: Uri,
    headers: HeaderMap,
    /// For an https URL.
    tls: Option<Arc<rustls::ClientConfig>>,
}

impl Collector {
    /// `headers` is as in `OTEL_EXPORTER_OTLP_HEADERS`. `/v1/traces` is added unless the URL ends so.
    pub fn new(url: &str, headers: &str, tls: impl FnOnce() -> Option<rustls::ClientConfig>) -> Result<Self, Error> {
        let url = format!(
            "{}{}/v1/traces",
            if url.contains("://") { "" } else { "http://" },
            url.trim_end_matches('/').trim_end_matches("/v1/traces")
        );
        let is_usable = |parsed: &Uri| {
            matches!(parsed.scheme_str(), Some("http" | "https"))
                && parsed.host().is_some()
                && !url.contains(['@', '?'])
        };
        let Some(url) = url.parse().ok().filter(is_usable) else {
            return refuse(
                "--otlp is a collector's HTTP address, such as http://127.0.0.1:4318; a login goes in OTEL_EXPORTER_OTLP_HEADERS",
            );
        };
        let field = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            Some((
                name.trim().parse::<HeaderName>().ok()?,
                HeaderValue::from_bytes(&Vec::from_iter(percent_decode_str(value.trim()))).ok()?,
            ))
        };
        let Some(headers) = headers.split(',').filter(|pair| !pair.trim().is_empty()).map(field).collect() else {
            return refuse("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE pairs with commas between them");
        };
        match (url.scheme_str() == Some("https")).then(tls) {
            Some(None) => {
                refuse("there are no root certificates to verify the collector with; name some with --upstream-ca")
            }
            tls => Ok(Self {
                connect: |host, port| Box::pin(TcpStream::connect((host, port))),
                url,
                headers,
                tls: tls.flatten().map(Arc::new),
            }),
        }
    }

    /// Without this, a name's addresses are tried one by one, and the first can use up all the time.
    #[must_use]
    pub fn connecting_with(self, connect: Connect) -> Self {
        Self { connect, ..self }
    }

    /// An error comes with whether the same request may work later.
    pub(super) fn send(&self, body: &[u8]) -> Result<(), (Error, bool)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (problem, may_retry) = match runtime
            .and_then(|runtime| runtime.block_on(async { tokio::time::timeout(PATIENCE, self.deliver(body)).await? }))
        {
            Ok(200..300) => return Ok(()),
            Ok(status @ (429 | 502..=504)) => (format!("it answered {status}; the spans wait in the ledger"), true),
            Ok(status) => (format!("it refused spans with status {status}, and they are not sent again"), false),
            Err(error) => (format!("{error}; is this its OTLP/HTTP port? The spans wait in the ledger"), true),
        };
        Err((Error::Remote { url: self.url.to_string(), problem }, may_retry))
    }

    async fn deliver(&self, body: &[u8]) -> io::Result<u16> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let stream = (self.connect)(host, port).await?;
        let Some(tls) = &self.tls else { return self.post(stream, body).await };
        let name = host.to_owned().try_into().map_err(io::Error::other)?;
        self.post(tokio_rustls::TlsConnector::from(tls.clone()).connect(name, stream).await?, body).await
    }

    async fn post(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, body: &[u8]) -> io::Result<u16> {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let request = Request::post(self.url.path())
            .header("host", self.url.authority().map_or("", |it| it.as_str()))
            .header("content-type", "application/x-protobuf");
        let mut request = request.body(Full::new(Bytes::copy_from_slice(body))).map_err(io::Error::other)?;
        request.headers_mut().extend(self.headers.clone());
        Ok(sender.send_request(request).await.map_err(io::Error::other)?.status().as_u16())
    }
}
