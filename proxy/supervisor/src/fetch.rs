//! Small requests of our own to a server, in plain HTTP and on a connection of their own.

use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper_util::rt::TokioIo;
use tapstone_config::Address;

use crate::error::Result;

/// Returns the status, and the body unless it is longer than `limit` or is cut short.
pub async fn get(address: &Address, path: &str, limit: usize) -> Result<(u16, Option<Vec<u8>>)> {
    let stream = tapstone_relay::connect(&address.host, address.port).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(format!("{}{path}", address.prefix))
        .header("host", "localhost")
        .header("user-agent", concat!("tapstone/", env!("CARGO_PKG_VERSION")))
        .body(String::new())?;
    let response = sender.send_request(request).await?;
    let status = response.status().as_u16();
    let body = Limited::new(response.into_body(), limit).collect().await;
    Ok((status, body.ok().map(|body| body.to_bytes().into())))
}

/// Returns whether anything accepts a connection. No request is sent, since tapstone would record it.
pub fn is_listening(address: std::net::SocketAddr) -> bool {
    std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_secs(3)).is_ok()
}
