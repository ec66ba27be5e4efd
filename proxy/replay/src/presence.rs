//! Noticing that a client has left while it waits for its answer, which hyper does not report.

use std::{io, sync::Arc, time::Duration};

use tokio::{io::Interest, net::TcpStream, time::sleep};

const TICK: Duration = Duration::from_millis(20);

/// A second handle to a client's socket, or none if nothing is being recorded.
#[derive(Clone, Default)]
pub(crate) struct Presence(Option<Arc<TcpStream>>);

impl Presence {
    /// Returns the socket again, with its presence.
    pub fn watch(client: TcpStream) -> io::Result<(TcpStream, Self)> {
        let client = client.into_std()?;
        let copy = TcpStream::from_std(client.try_clone()?)?;
        Ok((TcpStream::from_std(client)?, Self(Some(Arc::new(copy)))))
    }

    /// Completes once the client has closed its connection.
    pub async fn ended(self) {
        let Some(socket) = self.0 else { return std::future::pending().await };
        // Nothing reads from the copy, so it stays ready and has to be polled.
        while socket.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
            sleep(TICK).await;
        }
    }
}
