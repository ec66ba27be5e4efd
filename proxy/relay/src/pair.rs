//! A client connection joined to its origin's. Each side sees the other close in the way that it really did.

use std::future::poll_fn;

use crate::{
    Category, Direction, Failure,
    peer::{End, Peer, ready_if},
};

pub(crate) struct Pair {
    pub client: Peer,
    pub upstream: Peer,
}

/// The status of one direction, once all bytes that have arrived in it are passed on.
pub(crate) enum DirectionStatus {
    Unchanged,
    /// The sender has just stopped, and the other direction goes on. The receiver has not been told yet.
    Stopped(End),
    BothStopped,
    Broken(Failure),
}

impl Pair {
    /// Returns the sender and the receiver for `direction`.
    pub fn ends(&mut self, direction: Direction) -> (&mut Peer, &mut Peer) {
        match direction {
            Direction::Request => (&mut self.client, &mut self.upstream),
            Direction::Response => (&mut self.upstream, &mut self.client),
        }
    }

    pub fn status(&mut self, direction: Direction) -> DirectionStatus {
        let side = direction.sender();
        let (from, to) = self.ends(direction);
        match from.ended {
            Some(end) if end == End::Reset || from.write_error.is_some() && to.ended.is_none() => {
                let detail = format!("the {} reset the connection", side.word());
                DirectionStatus::Broken(Failure::new(side, Category::Reset, detail))
            }
            Some(_) if to.ended.is_some_and(|end| end != End::Reset) && to.inbox.is_empty() => {
                DirectionStatus::BothStopped
            }
            Some(end) if !to.is_finishing() => DirectionStatus::Stopped(end),
            _ => DirectionStatus::Unchanged,
        }
    }

    /// Writes and reads until something has happened. Nothing is read for a peer that has bytes waiting.
    pub async fn wait(&mut self) {
        let Self { client, upstream } = self;
        poll_fn(|cx| {
            let wrote = client.poll_drain(cx) | upstream.poll_drain(cx);
            ready_if(
                wrote
                    | (upstream.is_flushed() && client.poll_fill(cx))
                    | (client.is_flushed() && upstream.poll_fill(cx)),
            )
        })
        .await;
    }

    /// Flushes each peer, then closes it in the way that the other peer closed.
    pub async fn close(mut self) {
        let ends = [self.upstream.ended, self.client.ended];
        for (peer, end) in [&mut self.client, &mut self.upstream].into_iter().zip(ends) {
            let Some(end) = end else { continue };
            // What a peer sent before its reset is still delivered.
            peer.reset_on_close(end == End::Reset);
            peer.finish(end);
            peer.flush().await;
        }
    }
}
