//! Finds the zstd frames of a sealed file, so that one frame can be read without decoding the others.
//!
//! The store and the verifier can safely share this code, since a mistake here can only make a hash check fail.

use std::io::{self, ErrorKind};

/// The largest frame accepted, in bytes. tapstone writes much smaller ones.
const MAX_FRAME_BYTES: u64 = 128 << 20;
/// The most frames accepted in one file, since all are listed in memory. tapstone writes far fewer.
const MAX_FRAMES: usize = 1 << 20;
const MAGIC: u64 = 0xfd2f_b528;

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub plain_start: u64,
    pub plain_len: u64,
    pub start: u64,
    pub len: u64,
}

/// Lists the frames of a file of `len` bytes by reading only frame and block headers (RFC 8878, section 3.1.1).
pub fn find(len: u64, read_exact_at: impl Fn(&mut [u8], u64) -> io::Result<()>) -> io::Result<Vec<Frame>> {
    let number = |at: u64, width: u64| {
        let mut bytes = [0; 8];
        read_exact_at(&mut bytes[..width as usize], at).map(|()| u64::from_le_bytes(bytes))
    };
    let mut frames = Vec::new();
    let mut start = 0;
    let mut plain_start = 0;
    while start < len {
        let (plain_len, end) = measure(start, &number)?.filter(|(_, end)| *end <= len).ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidData, "it is not a series of zstd frames of stated size")
        })?;
        if plain_len.max(end - start) > MAX_FRAME_BYTES || frames.len() == MAX_FRAMES {
            let limit = MAX_FRAME_BYTES >> 20;
            return Err(io::Error::other(format!("it is over the limit of {MAX_FRAMES} frames of {limit} MiB")));
        }
        frames.push(Frame { plain_start, plain_len, start, len: end - start });
        (start, plain_start) = (end, plain_start + plain_len);
    }
    Ok(frames)
}

/// Returns the last frame that starts at or before `offset`, which counts uncompressed bytes.
pub fn holding(frames: &[Frame], offset: u64) -> Option<Frame> {
    frames[..frames.partition_point(|frame| frame.plain_start <= offset)].last().copied()
}

/// Returns the stated uncompressed size of the frame at `start`, and the offset at which the frame ends.
fn measure(start: u64, number: &dyn Fn(u64, u64) -> io::Result<u64>) -> io::Result<Option<(u64, u64)>> {
    let opening = number(start, 5)?;
    let descriptor = (opening >> 32) as usize;
    let is_single_segment = descriptor & 0x20 != 0;
    let size_width = [u64::from(is_single_segment), 2, 4, 8][descriptor >> 6];
    if opening & 0xffff_ffff != MAGIC || size_width == 0 {
        return Ok(None);
    }
    let mut at = start + 5 + u64::from(!is_single_segment) + [0, 1, 2, 4][descriptor & 3];
    let plain_len = number(at, size_width)? + if size_width == 2 { 256 } else { 0 };
    at += size_width;
    loop {
        let block = number(at, 3)?;
        let is_run = block >> 1 & 3 == 1;
        at += 3 + if is_run { 1 } else { block >> 3 };
        if block & 1 == 1 {
            break;
        }
    }
    let has_checksum = descriptor & 4 != 0;
    Ok(Some((plain_len, at + if has_checksum { 4 } else { 0 })))
}
