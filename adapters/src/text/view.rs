//! Decoded bytes that remember where they came from, so that a match can be masked in the original.

use std::ops::Range;

/// One reading of some bytes: as they are, or with escapes, a charset or a wrapping removed.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub bytes: &'a [u8],
    /// Whether a person would read the text in this form, so that it is worth indexing.
    pub is_readable: bool,
    /// Whether all JSON escapes and colour codes have been removed.
    pub is_final: bool,
    origin: Option<(&'a Rewrite, &'a View<'a>)>,
}

/// Bytes that were derived from others, with the source of each stretch.
#[derive(Default)]
pub(crate) struct Rewrite {
    pub bytes: Vec<u8>,
    segments: Vec<Segment>,
}

/// Offsets take 32 bits because a text can have a segment for every two bytes. No input here reaches 4 GiB.
struct Segment {
    start: u32,
    source_start: u32,
    source_len: u32,
    /// Whether each byte stands for the source byte at the same offset.
    is_aligned: bool,
}

impl<'a> View<'a> {
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        Self { bytes, is_readable: true, is_final: true, origin: None }
    }

    pub(super) fn child(&'a self, rewrite: &'a Rewrite) -> Self {
        Self { bytes: &rewrite.bytes, origin: Some((rewrite, self)), ..*self }
    }

    pub(super) fn flagged(&self, is_readable: bool, is_final: bool) -> Self {
        Self { is_readable, is_final, ..*self }
    }

    /// Returns the original ranges behind `range`. A range in a packed or base64 file gives the whole file.
    pub fn sources(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let Some((rewrite, parent)) = self.origin else { return vec![range] };
        let mut sources: Vec<_> = rewrite.sources(range).into_iter().flat_map(|range| parent.sources(range)).collect();
        sources.dedup();
        sources
    }
}

impl Rewrite {
    /// Makes a rewrite in which `bytes` as a whole stand for `source` as a whole.
    pub fn whole(bytes: Vec<u8>, source: Range<usize>) -> Self {
        Self { bytes, segments: vec![Segment::new(0, source, false)] }
    }

    pub fn copy(&mut self, text: &[u8], range: Range<usize>) {
        self.put(&text[range.clone()], range);
    }

    /// Appends `bytes`, which stand for `source`. A separator has an empty source.
    pub fn put(&mut self, bytes: &[u8], source: Range<usize>) {
        if bytes.is_empty() {
            return;
        }
        let is_aligned = bytes.len() == source.len();
        match self.segments.last_mut() {
            Some(last) if is_aligned && last.is_aligned && last.source().end == source.start => {
                last.source_len += source.len() as u32;
            }
            _ => self.segments.push(Segment::new(self.bytes.len(), source, is_aligned)),
        }
        self.bytes.extend_from_slice(bytes);
    }

    pub fn sources(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let first = self.segments.partition_point(|segment| segment.start as usize <= range.start).saturating_sub(1);
        let mut sources: Vec<Range<usize>> = Vec::new();
        for segment in self.segments[first..].iter().take_while(|segment| (segment.start as usize) < range.end) {
            let mut source = segment.source();
            if segment.is_aligned {
                source.end = source.end.min(source.start + range.end - segment.start as usize);
                source.start += range.start.saturating_sub(segment.start as usize);
            }
            match sources.last_mut() {
                _ if source.is_empty() => {}
                Some(last) if last.end == source.start => last.end = source.end,
                _ => sources.push(source),
            }
        }
        sources
    }

    /// Returns the one range of the source that covers all of `range`.
    pub fn span(&self, range: Range<usize>) -> Option<Range<usize>> {
        let sources = self.sources(range);
        Some(sources.first()?.start..sources.last()?.end)
    }
}

impl Segment {
    fn new(start: usize, source: Range<usize>, is_aligned: bool) -> Self {
        Self { start: start as u32, source_start: source.start as u32, source_len: source.len() as u32, is_aligned }
    }

    fn source(&self) -> Range<usize> {
        self.source_start as usize..(self.source_start + self.source_len) as usize
    }
}
