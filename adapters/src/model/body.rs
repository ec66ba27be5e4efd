//! The input of a parser: the stored bodies, and how much of them to parse.

use std::io::Read;

use crate::http::coding::Coding;

/// The bytes of a stored body, still in their content coding.
pub enum Bytes<'a> {
    Memory(&'a [u8]),
    Stream(Box<dyn Read + 'a>),
}

pub struct Body<'a> {
    pub bytes: Bytes<'a>,
    pub codings: &'a [Coding],
}

/// The stored parts of an exchange that a parser needs.
pub struct Kept<'a> {
    pub path: &'a str,
    pub status: Option<u16>,
    pub request: Option<Body<'a>>,
    pub response: Option<Body<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Parse only what the `model.call` event needs, in little memory whatever the size of the bodies.
    Facts,
    Everything,
}
