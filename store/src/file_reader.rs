//! Reads a segment or pack by its uncompressed ("plain") offsets, whether or not it has been sealed.

use std::{
    fs::File,
    io::{self, BufRead, Read},
    path::{Path, PathBuf},
};

use tapstone_core::{
    MAX_LINE_BYTES,
    frames::{self, Frame},
};

use crate::{
    Ledger,
    error::{Error, IoContext},
    ledger::FileName,
    nofollow,
    platform::FileExt,
};

const PLAIN_WINDOW: usize = 64 << 10;
/// A decoded frame above this size is not kept beside another. tapstone writes none so large.
const LARGE_FRAME: usize = 32 << 20;

pub(crate) struct FileReader {
    file: File,
    pub path: PathBuf,
    /// The frames of a sealed file. A plain file has none.
    frames: Vec<Frame>,
    pub len: u64,
    pub position: u64,
    /// Reading has met a frame that cannot be decoded, or bytes between two members of a pack.
    pub has_damage: bool,
    window: Window,
    /// The previous window is kept, because overlapping exchanges are read back and forth across the end of a frame.
    window_before: Window,
}

#[derive(Default)]
struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl FileReader {
    /// Opens the plain file, or else its sealed form, since a file may be sealed between being listed and being opened.
    pub fn open<N: FileName>(ledger: &Ledger, name: N) -> Result<Self, Error> {
        match Self::open_path(ledger.plain(name)) {
            Err(missing) if missing.is_not_found() => {
                let sealed = ledger.list::<N>()?.remove(&name).and_then(|mut forms| forms.sealed.pop());
                Self::open_path(sealed.ok_or(missing)?)
            }
            opened => opened,
        }
    }

    pub fn open_path(path: PathBuf) -> Result<Self, Error> {
        let file = nofollow::open(&path).doing("open", &path)?;
        let mut len = file.metadata().doing("examine", &path)?.len();
        let mut frames = Vec::new();
        if is_sealed(&path) {
            frames = frames::find(len, |bytes, at| file.read_exact_at(bytes, at))
                .map_err(|cause| Error::damaged(&path, cause))?;
            len = frames.iter().map(|frame| frame.plain_len).sum();
        }
        Ok(Self {
            file,
            path,
            frames,
            len,
            position: 0,
            has_damage: false,
            window: Window::default(),
            window_before: Window::default(),
        })
    }

    pub fn is_sealed(&self) -> bool {
        is_sealed(&self.path)
    }

    /// Returns the frame of a sealed file that has the byte at `offset`.
    pub fn frame_at(&self, offset: u64) -> Option<Frame> {
        frames::holding(&self.frames, offset)
    }

    pub fn compressed(&self, frame: Frame) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; frame.len as usize];
        self.file.read_exact_at(&mut bytes, frame.start).doing("read", &self.path).map(|()| bytes)
    }

    /// Returns the memory that the decoded bytes take.
    pub fn held_bytes(&self) -> usize {
        self.window.bytes.capacity() + self.window_before.bytes.capacity()
    }

    /// Returns up to `count` bytes from `offset`.
    pub fn bytes_at(&mut self, offset: u64, count: u64) -> Result<Vec<u8>, Error> {
        self.position = offset;
        let mut bytes = Vec::with_capacity(count.min(self.len.saturating_sub(offset)) as usize);
        self.take(count).read_to_end(&mut bytes).doing("read", &self.path)?;
        Ok(bytes)
    }

    pub fn part(&mut self, offset: u64, count: u64) -> impl Read {
        self.position = offset;
        self.take(count)
    }

    /// Reads the next line with its LF, or less if the file or the line limit ends first. Returns false at the end.
    pub fn next_line(&mut self, line: &mut Vec<u8>) -> Result<bool, Error> {
        line.clear();
        self.take(MAX_LINE_BYTES as u64).read_until(b'\n', line).doing("read", &self.path)?;
        Ok(!line.is_empty())
    }

    fn load(&mut self) -> io::Result<()> {
        std::mem::swap(&mut self.window, &mut self.window_before);
        if self.window.holds(self.position) {
            return Ok(());
        }
        if self.window_before.bytes.capacity() > LARGE_FRAME {
            self.window_before = Window::default();
        }
        let Window { start, bytes } = &mut self.window;
        bytes.clear();
        let Some(frame) = frames::holding(&self.frames, self.position) else {
            bytes.resize(PLAIN_WINDOW.min((self.len - self.position) as usize), 0);
            *start = self.position;
            let count = self.file.read_at(bytes, self.position).inspect_err(|_| bytes.clear())?;
            bytes.truncate(count);
            return Ok(());
        };
        let mut compressed = vec![0; frame.len as usize];
        self.file.read_exact_at(&mut compressed, frame.start)?;
        bytes.reserve_exact(frame.plain_len as usize);
        *start = frame.plain_start;
        let decoded = zstd::bulk::Decompressor::new()?.decompress_to_buffer(&compressed, bytes);
        if decoded.ok() != Some(frame.plain_len as usize) {
            *bytes = frame.filler();
            self.has_damage = true;
        }
        Ok(())
    }
}

impl Window {
    fn holds(&self, position: u64) -> bool {
        (self.start..self.start + self.bytes.len() as u64).contains(&position)
    }
}

fn is_sealed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "zst")
}

impl BufRead for FileReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position >= self.len {
            return Ok(&[]);
        }
        if !self.window.holds(self.position) {
            self.load()?;
        }
        let Window { start, bytes } = &self.window;
        let end = bytes.len().min((self.len - start) as usize);
        Ok(bytes.get((self.position - start) as usize..end).unwrap_or_default())
    }

    fn consume(&mut self, count: usize) {
        self.position += count as u64;
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
