//! One end of a relayed connection, with the bytes read from it and the bytes waiting for it.

use std::{
    future::poll_fn,
    io::{self, ErrorKind},
    net::Shutdown,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::{
    Fingerprint,
    connect::keepalive_after,
    transport::{Rewound, Transport},
};

const MIN_READ: usize = 4 << 10;
pub(crate) const MAX_READ: usize = 64 << 10;

/// How a peer stopped sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Fin,
    /// A FIN under TLS, with no `close_notify` before it.
    BareFin,
    Reset,
}

pub(crate) struct Peer {
    transport: Box<dyn Transport>,
    /// The fingerprint of the server's verified certificate.
    pub certificate: Option<Fingerprint>,
    pub inbox: BytesMut,
    /// Bytes waiting to be written. The relay reads no more for this peer meanwhile, so a slow reader slows the sender.
    pub outbox: BytesMut,
    pub ended: Option<End>,
    /// Set when a write has failed. Later output is dropped, and input is still read.
    pub write_error: Option<ErrorKind>,
    ending: Option<End>,
    pub fin_sent: bool,
    unflushed: bool,
    read_size: usize,
}

impl Peer {
    pub fn new(transport: impl Transport + 'static) -> Self {
        // Nagle's algorithm could delay a token by 40 ms. An error means a dead socket, as the next read shows.
        let _ = transport.tcp().set_nodelay(true);
        Self {
            transport: Box::new(transport),
            certificate: None,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
            ended: None,
            write_error: None,
            ending: None,
            fin_sent: false,
            unflushed: false,
            read_size: MIN_READ,
        }
    }

    /// Gives up the stream for another protocol to take over. The outbox must be empty.
    pub fn into_stream(self) -> Rewound {
        Rewound { unread: self.inbox, rest: self.transport }
    }

    /// Sends a FIN once the outbox is empty.
    pub fn finish(&mut self, how: End) {
        self.ending.get_or_insert(how);
    }

    pub fn is_finishing(&self) -> bool {
        self.ending.is_some()
    }

    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && !self.unflushed
    }

    /// Sets whether closing the socket resets it, which also holds if this process is killed.
    pub fn reset_on_close(&self, reset: bool) {
        let _ = SockRef::from(self.transport.tcp()).set_linger(reset.then_some(Duration::ZERO));
    }

    /// Returns whether the peer is gone. After a FIN, only keepalive probes can tell whether it still listens.
    pub fn has_vanished(&self) -> bool {
        let socket = SockRef::from(self.transport.tcp());
        let _ = socket.set_tcp_keepalive(&keepalive_after(Duration::from_secs(15)));
        !matches!(socket.take_error(), Ok(None))
    }

    /// Reads once. Returns whether anything happened.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> bool {
        if self.ended.is_some() {
            return false;
        }
        if self.inbox.is_empty() && self.inbox.try_reclaim(4 * self.read_size) {
            self.inbox = BytesMut::new();
        }
        self.inbox.reserve(self.read_size);
        let Poll::Ready(read) = pin!(self.transport.read_buf(&mut self.inbox)).poll(cx) else { return false };
        match read {
            // A failed write uses up the socket's error, and the reset then reads like a FIN.
            Ok(0) if self.write_error == Some(ErrorKind::ConnectionReset) => self.ended = Some(End::Reset),
            Ok(0) => self.ended = Some(End::Fin),
            Ok(count) => self.read_size = (2 * count).clamp(MIN_READ, MAX_READ),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.ended = Some(End::BareFin),
            Err(_) => self.ended = Some(End::Reset),
        }
        true
    }

    /// Writes what it can, then any FIN that is due. Returns whether anything happened.
    pub fn poll_drain(&mut self, cx: &mut Context<'_>) -> bool {
        let before = (self.outbox.len(), self.unflushed, self.fin_sent);
        if self.write_error.is_none()
            && let Poll::Ready(Err(error)) = self.poll_write_out(cx)
        {
            self.write_error = Some(error.kind());
        }
        if self.write_error.is_some() {
            self.outbox.clear();
            (self.unflushed, self.fin_sent) = (false, self.ending.is_some());
        }
        before != (self.outbox.len(), self.unflushed, self.fin_sent)
    }

    fn poll_write_out(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.is_empty() {
            match ready!(Pin::new(&mut self.transport).poll_write(cx, &self.outbox))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written => self.outbox.advance(written),
            }
            self.unflushed = true;
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.transport).poll_flush(cx))?;
            self.unflushed = false;
        }
        if let Some(how) = self.ending
            && !self.fin_sent
        {
            match how {
                End::Fin => ready!(Pin::new(&mut self.transport).poll_shutdown(cx))?,
                End::BareFin => SockRef::from(self.transport.tcp()).shutdown(Shutdown::Write)?,
                End::Reset => self.reset_on_close(true),
            }
            self.fin_sent = true;
        }
        Poll::Ready(Ok(()))
    }

    /// Moves the first `count` bytes read from `self` to `other`'s outbox.
    pub fn pass(&mut self, count: usize, other: &mut Self) {
        other.outbox.extend_from_slice(&self.inbox[..count]);
        self.inbox.advance(count);
    }

    /// Drops what has been read, and the memory that held it. Later reads start small again.
    pub fn discard(&mut self) {
        self.inbox = BytesMut::new();
        self.read_size = MIN_READ;
    }

    /// Gives back the memory that a large message left behind.
    pub fn shrink(&mut self) {
        if self.outbox.is_empty() && self.outbox.try_reclaim(4 * MIN_READ) {
            self.outbox = BytesMut::new();
        }
    }

    pub async fn flush(&mut self) {
        poll_fn(|cx| {
            self.poll_drain(cx);
            if self.is_flushed() && self.fin_sent == self.is_finishing() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub async fn fill(&mut self) {
        poll_fn(|cx| ready_if(self.ended.is_some() || self.poll_fill(cx))).await;
    }
}

pub(crate) fn ready_if(happened: bool) -> Poll<()> {
    if happened { Poll::Ready(()) } else { Poll::Pending }
}
