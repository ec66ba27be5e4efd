//! The sealed form of a file: zstd frames of stated size, each of which ends where a line or a member does.

use std::io::{self, Read, Write};

use crate::{
    error::{Error, IoContext},
    file_reader::FileReader,
};

/// The target size of a frame before compression. Reading one line or artifact decodes a whole frame.
pub(crate) const FRAME: u64 = 4 << 20;
/// How one kind of file is compressed.
#[derive(Clone, Copy)]
pub(crate) struct Compression {
    frame_end: fn(&mut FileReader, u64, u64) -> Result<u64, Error>,

    level: i32,
}

impl Compression {
    /// On lines full of hashes, level 1 is both smaller and twice as fast as level 3.
    pub const SEGMENTS: Self = Self { frame_end: after_line, level: 1 };
    /// Compression for a run of pack members that is not followed by the archive's trailer.
    pub const MEMBERS: Self = Self { frame_end: after_member, level: 3 };

    pub const PACKS: Self = Self { frame_end: after_member_or_end, ..Self::MEMBERS };

    /// Compresses `plain` from `start` on. Returns false if told to stop midway.
    pub fn write(
        &self,
        plain: &mut FileReader,
        mut start: u64,
        out: &mut dyn Write,
        keep_going: &dyn Fn() -> bool,
    ) -> Result<bool, Error> {
        while start < plain.len {
            let end = (self.frame_end)(plain, start, start + FRAME)?;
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
