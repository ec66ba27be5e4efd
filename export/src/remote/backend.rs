//! The operations that every kind of store provides.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
};

/// A flat store of named objects. Names are relative to the store's URL.
pub(super) trait Backend: Send {
    /// Returns the size of every object under `folder`, by its name relative to `folder`.
    fn list(&self, folder: &str) -> io::Result<BTreeMap<String, u64>>;
    /// Writes an object atomically. The object appears only if all of `bytes` could be read.
    fn put(&self, name: &str, bytes: &mut dyn Read) -> io::Result<()>;
    /// Reads an object. Giving its length, if that is known, may save a request.
    fn get(&self, name: &str, len: Option<u64>, out: &mut dyn Write) -> io::Result<()>;
    fn delete(&self, name: &str) -> io::Result<()>;
}
