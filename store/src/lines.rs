//! Iterates over a ledger's lines.

use std::ops::Bound;

use crate::{Position, Snapshot, error::Error, ledger::SegmentName};

/// Yields each whole line of a [`Snapshot`] with its position, in order and unchecked. Iteration ends after an error.
pub struct Lines<'a> {
    snapshot: &'a mut Snapshot,
    next: Option<Position>,
}

impl Snapshot {
    pub fn lines_from(&mut self, from: Position) -> Lines<'_> {
        let is_there = self.segments.contains_key(&SegmentName(from.segment));
        let next = if is_there { Some(from) } else { self.start_of_segment_after(from.segment) };
        Lines { snapshot: self, next }
    }

    /// Returns the line at the position where record `seq` belongs, without checking the `seq` in the line.
    pub fn line_of(&mut self, seq: u64) -> Result<Option<(Position, Vec<u8>)>, Error> {
        let segment = self.segment_of(seq);
        for (place, found) in (segment..).zip(self.lines_from(Position { segment, offset: 0 })) {
            let found = found?;
            if place == seq {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Returns how many lines the ledger has, going by the name and the length of its last segment.
    pub fn count_lines(&mut self) -> Result<u64, Error> {
        let segment = self.last_segment();
        let mut lines = self.lines_from(Position { segment, offset: 0 });
        lines.try_fold(segment.saturating_sub(1), |count, line| line.map(|_| count + 1))
    }

    fn start_of_segment_after(&self, segment: u64) -> Option<Position> {
        let later = (Bound::Excluded(SegmentName(segment)), Bound::Unbounded);
        let (name, _) = self.segments.range(later).next()?;
        Some(Position { segment: name.0, offset: 0 })
    }
}

impl Lines<'_> {
    /// Returns the next lines, stopping at `max_lines` or `max_bytes`. Each line counts as its length plus `overhead`.
    pub fn batch(self, max_lines: u64, max_bytes: usize, overhead: usize) -> Result<Vec<(Position, Vec<u8>)>, Error> {
        let mut lines = Vec::new();
        let mut bytes = 0;
        for found in self.take(usize::try_from(max_lines).unwrap_or(usize::MAX)) {
            let (position, line) = found?;
            bytes += line.len() + overhead;
            lines.push((position, line));
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(lines)
    }

    fn read(&mut self) -> Result<Option<(Position, Vec<u8>)>, Error> {
        while let Some(position) = self.next.take() {
            let is_last = position.segment == self.snapshot.last_segment();
            if is_last && self.snapshot.end == Some(0) {
                break;
            }
            let reader = self.snapshot.segment(SegmentName(position.segment))?;
            reader.position = position.offset;
            let mut line = Vec::new();
            if !reader.next_line(&mut line)? {
                self.next = self.snapshot.start_of_segment_after(position.segment);
                continue;
            }
            let is_being_written = is_last && reader.position == reader.len && !line.ends_with(b"\n");
            if is_being_written {
                break;
            }
            self.next = Some(Position { offset: reader.position, ..position });
            return Ok(Some((position, line)));
        }
        Ok(None)
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<(Position, Vec<u8>), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
