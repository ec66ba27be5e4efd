//! An artifact's bytes before they are stored.

use std::{
    fs::File,
    io::{self, Read},
    sync::Arc,
};

use bytes::{Buf, Bytes};

use crate::platform::FileExt;

/// An artifact's bytes, in memory or in a temporary file. Cloning does not copy the bytes.
#[derive(Clone, Debug)]
pub enum Content {
    Memory(Bytes),
    /// The content is the whole of a file that was made by [`crate::Ledger::spool`].
    Spooled {
        file: Arc<File>,
        len: u64,
    },
    /// The content is a part of such a file, which holds other content too.
    Region {
        file: Arc<File>,
        offset: u64,
        len: u64,
    },
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Spooled { len, .. } | Self::Region { len, .. } => *len,
        }
    }

    /// Returns the same content, in memory unless it has more than `limit` bytes.
    pub fn loaded_up_to(self, limit: u64) -> io::Result<Self> {
        if matches!(self, Self::Memory(_)) || self.size() > limit {
            return Ok(self);
        }
        let mut bytes = Vec::new();
        self.reader().read_to_end(&mut bytes).map(|_| bytes.into())
    }

    pub fn reader(&self) -> Box<dyn Read + Send> {
        match self {
            Self::Memory(bytes) => Box::new(bytes.clone().reader()),
            Self::Spooled { file, len } => Box::new(ReadAt { file: file.clone(), offset: 0 }.take(*len)),
            Self::Region { file, offset, len } => Box::new(ReadAt { file: file.clone(), offset: *offset }.take(*len)),
        }
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Memory(bytes.into())
    }
}

/// Reads a file at explicit offsets, so that several threads can read it at once.
struct ReadAt {
    file: Arc<File>,
    offset: u64,
}

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
