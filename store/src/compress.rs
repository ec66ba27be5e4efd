//! The sealed form of a file: zstd frames of stated size, each of which ends where a line or a member does.

use std::io::{self, Read, Write};

use crate::{
    Ledger,
    error::{Error, IoContext},
    file_reader::FileReader,
};

/// The target size of a frame before compression. Reading one line or artifact decodes a whole frame.
const FRAME: u64 = 4 << 20;
/// Format 1 has no chunks, so its frames must be large enough for a chat's resent history to repeat many times in each.
const FORMAT_1_PACK_FRAME: u64 = 16 << 20;

/// How one kind of file is compressed.
#[derive(Clone, Copy)]
pub(crate) struct Compression {
    frame_end: fn(&mut FileReader, u64, u64) -> Result<u64, Error>,
    frame_len: u64,
    level: i32,
    repeats_far_apart: bool,
}

impl Compression {
    /// On lines full of hashes, level 1 is both smaller and twice as fast as level 3.
    pub const SEGMENTS: Self = Self { frame_end: after_line, frame_len: FRAME, level: 1, repeats_far_apart: false };
    /// Compression for a run of pack members that is not followed by the archive's trailer.
    pub const MEMBERS: Self = Self { frame_end: after_member, frame_len: FRAME, level: 3, repeats_far_apart: true };

    pub fn packs_of(ledger: &Ledger) -> Self {
        let frame_len = if ledger.format() == 1 { FORMAT_1_PACK_FRAME } else { FRAME };
        Self { frame_end: after_member_or_end, frame_len, ..Self::MEMBERS }
    }

    /// Compresses `plain` from `start` on. Returns false if told to stop midway.
    pub fn write(
        &self,
        plain: &mut FileReader,
        mut start: u64,
        out: &mut dyn Write,
        keep_going: &dyn Fn() -> bool,
    ) -> Result<bool, Error> {
        while start < plain.len {
            let end = (self.frame_end)(plain, start, start + self.frame_len)?;
            let is_whole = self.write_frame(&mut plain.part(start, end - start), end - start, out, keep_going);
            if !is_whole.doing("seal", &plain.path)? {
                return Ok(false);
            }
            start = end;
        }
        Ok(true)
    }

    pub fn write_frame(
        &self,
        from: &mut dyn Read,
        len: u64,
        out: &mut dyn Write,
        keep_going: &dyn Fn() -> bool,
    ) -> io::Result<bool> {
        let mut encoder = zstd::Encoder::new(out, self.level)?;
        encoder.set_pledged_src_size(Some(len))?;
        encoder.include_checksum(true)?;
        encoder.window_log(23)?;
        encoder.long_distance_matching(self.repeats_far_apart)?;
        let mut buffer = vec![0; 64 << 10];
        while keep_going() {
            match from.read(&mut buffer)? {
                0 => return encoder.finish().map(|_| true),
                count => encoder.write_all(&buffer[..count])?,
            }
        }
        Ok(false)
    }
}

fn after_line(reader: &mut FileReader, _start: u64, goal: u64) -> Result<u64, Error> {
    reader.position = reader.len.min(goal);
    reader.next_line(&mut Vec::new())?;
    Ok(reader.position)
}

fn after_member(reader: &mut FileReader, start: u64, goal: u64) -> Result<u64, Error> {
    after_member_or_end(reader, start, goal.min(reader.len))
}

fn after_member_or_end(reader: &mut FileReader, start: u64, goal: u64) -> Result<u64, Error> {
    let mut end = start;
    while end < goal {
        match reader.member_at(end)? {
            Some(member) => end = member.end(),
            None => return reader.require_end_at(end).map(|()| reader.len),
        }
    }
    Ok(end)
}
