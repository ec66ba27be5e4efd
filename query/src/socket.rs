//! An upgraded connection, read as WebSocket messages.

use tapstone_adapters::http::{
    self, Head,
    websocket::{Decoder, Message},
};

use crate::{Detail, Error, Reader, Side};

#[derive(Clone, Debug)]
pub struct SocketMessage {
    pub side: Side,
    /// From the start of the exchange to the message's last byte.
    pub after_micros: u64,
    /// Or why the rest of this direction cannot be read.
    pub message: Result<Message, String>,
}

impl Reader {
    /// Visits both directions' messages in the order in which they were completed. Returns false if it is no WebSocket.
    pub fn socket_messages<E: From<Error>>(
        &mut self,
        detail: &Detail,
        mut visit: impl FnMut(SocketMessage) -> Result<(), E>,
    ) -> Result<bool, E> {
        let is_erased = detail.entry.as_exchange().is_some_and(|exchange| exchange.erased.is_some());
        let Some(response) = detail.message(Side::Response).filter(|_| !is_erased) else { return Ok(false) };
        let head = self.content(response.head)?;
        // Under `--headers names` the value is gone.
        let names_it =
            Head(&head).values("upgrade").any(|value| value.is_empty() || value.eq_ignore_ascii_case(b"websocket"));
        if Head(&head).status() != Some(101) || !names_it {
            return Ok(false);
        }
        let (mut decoders, mut after_micros) = ([Some(Decoder::default()), Some(Decoder::default())], 0);
        for piece in detail.records.iter().filter(|record| record.is(http::PIECE)) {
            let mut read = |role| piece.artifact(role).map_or(Ok(Vec::new()), |artifact| self.content(artifact));
            let (sent, received, order) = (read("sent")?, read("received")?, read("order")?);
            let mut unread = [&sent[..], &received[..]];
            for (micros, direction, count) in
                serde_json::Deserializer::from_slice(&order).into_iter::<(u64, usize, usize)>().map_while(Result::ok)
            {
                let Some(Some(decoder)) = decoders.get_mut(direction) else { continue };
                decoder.feed(unread[direction].split_off(..count).unwrap_or_default());
                after_micros = micros;
                while let Some(message) =
                    decoders[direction].as_mut().and_then(|decoder| decoder.next_message().transpose())
                {
                    decoders[direction].take_if(|_| message.is_err());
                    visit(SocketMessage {
                        side: Side::BOTH[direction],
                        after_micros,
                        message: message.map_err(|error| error.to_string()),
                    })?;
                }
            }
        }
        for (side, _) in
            Side::BOTH.into_iter().zip(decoders).filter(|(_, decoder)| decoder.as_ref().is_some_and(Decoder::is_midway))
        {
            visit(SocketMessage { side, after_micros, message: Err("the bytes stop within a message".into()) })?;
        }
        Ok(true)
    }
}
