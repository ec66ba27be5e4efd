//! What a store must be able to do.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
};

/// Names are relative to the store's URL.
pub(super) trait Backend: Send {
    /// Every object under `folder`, by its name after that, with its size.
    fn list(&self, folder: &str) -> io::Result<BTreeMap<String, u64>>;
    /// The object appears whole, and only if all of `bytes` could be read.
    fn put(&self, name: &str, bytes: &mut dyn Read) -> io::Result<()>;
    fn get(&self, name: &str, len: u64, out: &mut dyn Write) -> io::Result<()>;
    fn delete(&self, name: &str) -> io::Result<()>;
}
