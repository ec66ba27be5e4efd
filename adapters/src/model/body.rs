//! What a reader is given: the bodies that were kept, and how deeply to read them.

use std::io::Read;

use crate::http::coding::Coding;

/// A kept body, still coded.
pub enum Bytes<'a> {
    Memory(&'a [u8]),
    Stream(Box<dyn Read + 'a>),
}

pub struct Body<'a> {
    pub bytes: Bytes<'a>,
    pub codings: &'a [Coding],
}

/// What was kept of an exchange.
pub struct Kept<'a> {
    pub path: &'a str,
    pub status: Option<u16>,
    pub request: Option<Body<'a>>,
    pub response: Option<Body<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The reader takes only what goes into a line, in little memory whatever the size of the bodies.
    Facts,
    Everything,
}
