//! Decodes content codings such as gzip. Bodies are stored coded, and decoded only to be read.

use std::io::{self, BufRead, BufReader, Read};

use super::Head;

/// The maximum number of bytes that a body is decompressed to.
pub const MAX_DECODED: u64 = 256 << 20;
const MAX_LAYERS: usize = 3;
const MAX_ZSTD_WINDOW_LOG: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
    Other,
}

impl Coding {
    pub fn word(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Brotli => "br",
            Self::Zstd => "zstd",
            Self::Other => "other",
        }
    }

    pub fn from_word(word: &[u8]) -> Self {
        let named = |coding: &Self| word.eq_ignore_ascii_case(coding.word().as_bytes());
        let known = [Self::Gzip, Self::Deflate, Self::Brotli, Self::Zstd].into_iter().find(named);
        known.unwrap_or(if word.eq_ignore_ascii_case(b"x-gzip") { Self::Gzip } else { Self::Other })
    }

    /// Returns the codings on a message's body other than chunking, in the order in which they were applied.
    pub fn of(head: Head<'_>) -> Vec<Self> {
        let mut layers = [Vec::new(), Vec::new()];
        for (name, value) in head.fields() {
            let Some(layer) = [&b"content-encoding"[..], b"transfer-encoding"]
                .iter()
                .position(|field| name.eq_ignore_ascii_case(field))
            else {
                continue;
            };
            let words = value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            let is_coding =
                |word: &&[u8]| ![&b""[..], b"identity", b"chunked"].iter().any(|none| word.eq_ignore_ascii_case(none));
            layers[layer].extend(words.filter(is_coding).map(Self::from_word));
        }
        let codings = layers.concat();
        if codings.len() > MAX_LAYERS { vec![Self::Other] } else { codings }
    }
}

/// Returns a stream of `body` without its codings. Reading fails past [`MAX_DECODED`] bytes.
pub fn decode<'a>(body: Box<dyn Read + 'a>, codings: &[Coding]) -> io::Result<Box<dyn Read + 'a>> {
    codings.iter().rev().try_fold(body, |coded, coding| {
        let mut coded = BufReader::new(coded);
        let plain: Box<dyn Read> = match (coding, coded.fill_buf()?) {
            (_, []) => Box::new(coded),
            (Coding::Gzip, _) => Box::new(flate2::bufread::MultiGzDecoder::new(coded)),
            // The standard means zlib by this name, but some servers send bare deflate.
            (Coding::Deflate, [first, ..]) if first & 0x0f == 8 => Box::new(flate2::bufread::ZlibDecoder::new(coded)),
            (Coding::Deflate, _) => Box::new(flate2::bufread::DeflateDecoder::new(coded)),
            (Coding::Brotli, _) => Box::new(brotli_decompressor::Decompressor::new(coded, 8 << 10)),
            (Coding::Zstd, _) => {
                let mut decoder = zstd::Decoder::with_buffer(coded)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
            (Coding::Other, _) => return Err(io::Error::other("its content coding is not one that tapstone reads")),
        };
        Ok(Box::new(BoundedRead { plain, count: 0 }) as Box<dyn Read>)
    })
}

struct BoundedRead<'a> {
    plain: Box<dyn Read + 'a>,
    count: u64,
}

impl Read for BoundedRead<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.plain.read(buffer)?;
        self.count += count as u64;
        if self.count > MAX_DECODED {
            return Err(io::Error::other(format!(
                "it decompresses to more than the limit of {} MiB",
                MAX_DECODED >> 20
            )));
        }
        Ok(count)
    }
}
