//! Finds the zstd frames of a sealed file, so that one frame can be read without decoding the others.
//!
//! The store and the verifier can safely share this code, since a mistake here can only make a hash check fail.

use std::io::{self, ErrorKind};

/// The largest frame accepted, in bytes. tapstone writes much smaller ones.
const MAX_FRAME_BYTES: u64 = 128 << 20;
/// The most frames accepted in one file, since all are listed in memory. tapstone writes far fewer.
const MAX_FRAMES: usize = 1 << 20;
/// The most places in one file that are tried as the start of a frame after damage.
const MAX_SEARCHES: usize = 256;
/// The length given to bytes that do not state one.
const DAMAGED_PLAIN_BYTES: u64 = 512;
const MAGIC: u64 = 0xfd2f_b528;

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub plain_start: u64,
    pub plain_len: u64,
    pub start: u64,
    pub len: u64,
}

/// What stands in for the bytes of a damaged frame. No line or member starts with it, and the frame's last byte is LF.
pub const FILLER: u8 = 0xff;

impl Frame {
    pub fn filler(self) -> Vec<u8> {
        let mut bytes = vec![FILLER; self.plain_len as usize];
        bytes.last_mut().into_iter().for_each(|last| *last = b'\n');
        bytes
    }
}

/// Lists the frames of a file of `len` bytes by reading only frame and block headers (RFC 8878, section 3.1.1). Bytes
/// that are no frame are listed as one that cannot be decoded, so that damage hides no later frame.
pub fn find(len: u64, read_exact_at: impl Fn(&mut [u8], u64) -> io::Result<()>) -> io::Result<Vec<Frame>> {
    let number = |at: u64, width: u64| {
        let mut bytes = [0; 8];
        read_exact_at(&mut bytes[..width as usize], at).map(|()| u64::from_le_bytes(bytes))
    };
    let frame_at = |start: u64| match measure(start, &number) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        found => Ok::<_, io::Error>(
            found?.filter(|(plain, end)| *end <= len && (end - start).max(*plain) <= MAX_FRAME_BYTES),
        ),
    };
    let mut frames = Vec::new();
    let mut searches = 0;
    let mut start = 0;
    let mut plain_start = 0;
    while start < len {
        let found = frame_at(start)?;
        let (mut plain_len, mut end) = found.unwrap_or((DAMAGED_PLAIN_BYTES, len));
        if found.is_none() || (end < len && frame_at(end)?.is_none()) {
            // A damaged header may also make a frame seem to reach past the start of the next.
            let mut next = start;
            while searches < MAX_SEARCHES && next < end && (next == start || frame_at(next)?.is_none()) {
                next = next_magic(next + 1, end, &read_exact_at)?;
                searches += 1;
            }
            if next > start && next < end {
                (plain_len, end) = (DAMAGED_PLAIN_BYTES, next);
            }
        }
        if frames.len() == MAX_FRAMES {
            return Err(io::Error::other(format!("it is over the limit of {MAX_FRAMES} frames")));
        }
        frames.push(Frame { plain_start, plain_len, start, len: (end - start).min(MAX_FRAME_BYTES) });
        (start, plain_start) = (end, plain_start + plain_len);
    }
    Ok(frames)
}

/// Returns where the next frame may start, or `end` if none starts before it.
fn next_magic(from: u64, end: u64, read_exact_at: &dyn Fn(&mut [u8], u64) -> io::Result<()>) -> io::Result<u64> {
    const WINDOW: u64 = 64 << 10;
    for start in (from..end).step_by(WINDOW as usize) {
        let mut bytes = vec![0; (end - start).min(WINDOW + 3) as usize];
        read_exact_at(&mut bytes, start)?;
        if let Some(at) = bytes.windows(4).position(|four| *four == MAGIC.to_le_bytes()[..4]) {
            return Ok(start + at as u64);
        }
    }
    Ok(end)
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
    let plain_len = number(at, size_width)?.saturating_add(if size_width == 2 { 256 } else { 0 });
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
