//! Holds the two bodies of a finished exchange, and reads them as a model call.

use std::{
    io::{self, Read},
    panic::{AssertUnwindSafe, catch_unwind},
};

use tapstone_adapters::{
    http::coding::Coding,
    model::{Api, Body, Bytes, Call, Depth, Kept},
};
use tapstone_store::Content;

use crate::collect::Collected;

/// The largest combined size of two bodies that the builder reads on its own thread.
const MAX_INLINE_READ: usize = 64 << 10;

/// A spooled body up to this size is loaded first, since parsing from memory is several times faster than from a file.
const MAX_LOADED: u64 = 1 << 20;

/// The request body and the response body, each with its content codings.
#[derive(Clone, Default)]
pub(crate) struct Bodies(pub [Option<(Collected, Vec<Coding>)>; 2]);

pub(crate) enum ReadOutcome {
    Call(Box<Call>),
    NoCall,
    /// The exchange may be a model call, but was not read.
    Unread,
}

/// A body that fails once the reader's time is up.
struct TimeLimited<'a> {
    bytes: Box<dyn Read + Send>,
    is_late: &'a dyn Fn() -> bool,
}

impl Bodies {
    pub fn memory(&self) -> usize {
        self.0.iter().flatten().map(|(body, _)| body.memory()).sum()
    }

    pub(crate) fn are_quick_to_read(&self) -> bool {
        let is_plain_in_memory = |(body, codings): &(Collected, Vec<Coding>)| {
            codings.is_empty() && !matches!(body.content, Ok(Content::Spooled { .. }))
        };
        self.memory() <= MAX_INLINE_READ && self.0.iter().flatten().all(is_plain_in_memory)
    }

    pub(crate) fn read(
        &self,
        api: &'static Api,
        path: &str,
        status: Option<u16>,
        is_late: Option<&dyn Fn() -> bool>,
    ) -> ReadOutcome {
        let read = || {
            #[cfg(test)]
            assert!(!path.contains("/reader-bug/"), "a bug in a reader");
            let contents = self.0.each_ref().map(|body| {
                let (collected, codings) = body.as_ref()?;
                Some((in_memory_if_small(collected.content.as_ref().ok()?), codings))
            });
            let [request, response] = contents.each_ref().map(|body| {
                let (content, codings) = body.as_ref()?;
                let bytes = match (content, is_late) {
                    (Content::Memory(bytes), _) if codings.is_empty() => Bytes::Memory(bytes),
                    (_, Some(is_late)) => Bytes::Stream(Box::new(TimeLimited { bytes: content.reader(), is_late })),
                    (_, None) => Bytes::Stream(content.reader()),
                };
                Some(Body { bytes, codings })
            });
            let status = status.filter(|_| self.0[1].is_some());
            api.read(Kept { path, status, request, response }, Depth::Facts)
        };
        let call = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Some(api.crashed()));
        call.map_or(ReadOutcome::NoCall, |call| ReadOutcome::Call(Box::new(call)))
    }
}

impl Read for TimeLimited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if (self.is_late)() { Err(io::ErrorKind::TimedOut.into()) } else { self.bytes.read(buffer) }
    }
}

fn in_memory_if_small(content: &Content) -> Content {
    let mut bytes = Vec::new();
    let is_small = matches!(content, Content::Spooled { len: ..=MAX_LOADED, .. });
    if is_small && content.reader().read_to_end(&mut bytes).is_ok() { bytes.into() } else { content.clone() }
}
