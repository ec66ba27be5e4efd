//! A client and its origin, joined for as long as both last. Each sees the other's end as it was.

use std::future::poll_fn;

use crate::{
    Category, Direction, Failure, Side,
    peer::{End, Peer, ready_if},
};

pub(crate) struct Pair {
    pub client: Peer,
    pub far: Peer,
}

/// Where one direction stands, once all that has arrived of it is passed on.
pub(crate) enum Standing {
    Unchanged,
    /// Its sender has just stopped, and the other direction goes on. The receiver is yet to be told.
    Stopped(End),
    BothStopped,
    Broken(Failure),
}

impl Pair {
    /// The sender and the receiver.
    pub fn ends(&mut self, direction: Direction) -> (&mut Peer, &mut Peer) {
        match direction {
            Direction::Request => (&mut self.client, &mut self.far),
            Direction::Response => (&mut self.far, &mut self.client),
        }
    }

    pub fn standing(&mut self, direction: Direction) -> Standing {
        let side = if direction == Direction::Request { Side::Client } else { Side::Upstream };
        let (from, to) = self.ends(direction);
        match from.ended {
            Some(end) if end == End::Reset || from.write_error.is_some() && to.ended.is_none() => {
                let detail = format!("the {} reset the connection", side.word());
                Standing::Broken(Failure::new(side, Category::Reset, detail))
            }
            Some(_) if to.ended.is_some_and(|end| end != End::Reset) && to.inbox.is_empty() => Standing::BothStopped,
            Some(end) if !to.is_finishing() => Standing::Stopped(end),
            _ => Standing::Unchanged,
        }
    }

    /// Writes and reads until something has happened. Nothing is read for a peer that has bytes waiting.
    pub async fn wait(&mut self) {
        let Self { client, far } = self;
        poll_fn(|cx| {
            let wrote = client.poll_drain(cx) | far.poll_drain(cx);
            ready_if(wrote | (far.is_flushed() && client.poll_fill(cx)) | (client.is_flushed() && far.poll_fill(cx)))
        })
        .await;
    }

    /// Gives each peer what the other sent last, and its way of ending.
    pub async fn close(mut self) {
        let ends = [self.far.ended, self.client.ended];
        for (peer, end) in [&mut self.client, &mut self.far].into_iter().zip(ends) {
            let Some(end) = end else { continue };
            // What a peer sent before its reset is still delivered.
            peer.reset_on_close(end == End::Reset);
            peer.finish(end);
            peer.flush().await;
        }
    }
}
