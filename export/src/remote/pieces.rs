//! What a store has of the files that were still plain when they were pushed.
//!
//! Each piece is a sealed file of the copy, and an empty note beside it says in its name what it was cut from. A push
//! then knows where to go on from a listing alone, with no state of its own and no right to read from the store.

use std::collections::BTreeMap;

use tapstone_core::Id;
use tapstone_store::Extent;

use super::stem;

pub(super) const NOTES: &str = "pushed/";
/// A file's pieces are joined once it has this many.
const ENOUGH: usize = 16;
const FINGERPRINT_DIGITS: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    /// This is its name in the store.
    pub name: String,
    pub len: u64,
    /// The stem of the ledger's file.
    pub source: String,
    pub extent: Extent,
    pub fingerprint: String,
}

pub(super) fn shortened(fingerprint: Id) -> String {
    fingerprint.hex()[..FINGERPRINT_DIGITS].into()
}

impl Piece {
    pub fn note(&self) -> String {
        let Self { name, len, source, extent: Extent { start, last, end, is_closed, .. }, fingerprint } = self;
        let source = source.rsplit('/').next().unwrap_or(source);
        // Its ending keeps tools from taking it for a compressed file.
        let name = name.replace('/', "_");
        format!("{NOTES}{source}_{start}_{last}_{end}_{is_closed}_{fingerprint}_{len}_{name}.note")
    }

    fn from_note(note: &str) -> Option<Self> {
        let parts: Vec<&str> = note.strip_prefix(NOTES)?.strip_suffix(".note")?.split('_').collect();
        let [source, start, last, end, is_closed, fingerprint, len, folder, file] = parts[..] else { return None };
        Some(Self {
            name: format!("{folder}/{file}"),
            len: len.parse().ok()?,
            source: format!("{folder}/{source}"),
            extent: Extent::new(start.parse().ok()?, last.parse().ok()?, end.parse().ok()?, is_closed.parse().ok()?),
            fingerprint: fingerprint.into(),
        })
    }

    /// All that the notes among `files` tell of. A note is put before its file and deleted after it.
    pub fn noted_in(files: &BTreeMap<String, u64>) -> impl Iterator<Item = Self> {
        let notes = files.range(NOTES.to_owned()..).take_while(|(name, _)| name.starts_with(NOTES));
        notes.filter_map(|(note, _)| Self::from_note(note))
    }

    fn size(&self) -> u64 {
        self.extent.end.saturating_sub(self.extent.start)
    }
}

/// The pieces that are there, by their source. Each list is in order of start, the longer first.
pub(super) fn by_source(files: &BTreeMap<String, u64>) -> BTreeMap<String, Vec<Piece>> {
    let mut sources = BTreeMap::<String, Vec<Piece>>::new();
    for piece in Piece::noted_in(files).filter(|piece| files.contains_key(&piece.name)) {
        sources.entry(piece.source.clone()).or_default().push(piece);
    }
    for pieces in sources.values_mut() {
        pieces.sort_by_key(|piece| (piece.extent.start, u64::MAX - piece.extent.end));
    }
    sources
}

/// Those that follow each other from the start of their source, and the others.
pub(super) fn series(pieces: Vec<Piece>) -> (Vec<Piece>, Vec<Piece>) {
    let mut end = 0;
    pieces.into_iter().partition(|piece| {
        let follows = piece.extent.start == end;
        if follows {
            end = piece.extent.end;
        }
        follows
    })
}

/// How many of a series stay when `new` more bytes are pushed. The rest are sent again, in one piece with those.
///
/// A piece is sent again only with at least half as much as it holds, so each byte is sent a few times at most.
pub(super) fn staying(series: &[Piece], mut new: u64) -> usize {
    let mut staying = series.len();
    while series.len() >= ENOUGH && staying > 0 && series[staying - 1].size() <= 2 * new {
        staying -= 1;
        new += series[staying].size();
    }
    staying
}

/// The pieces of segments that a longer file has replaced, and that a push has yet to delete.
pub(super) fn overtaken(files: &BTreeMap<String, u64>) -> Vec<String> {
    let mut names = Vec::new();
    for (source, pieces) in by_source(files).into_iter().filter(|(source, _)| source.starts_with("events/")) {
        let forms = files.range(source.clone()..).map(|(name, _)| name).take_while(|name| stem(name) == source);
        let is_there_whole = forms.into_iter().any(|name| pieces.iter().all(|piece| piece.name != *name));
        let mut reached = if is_there_whole { u64::MAX } else { 0 };
        for piece in pieces {
            if piece.extent.end <= reached {
                names.push(piece.name);
            }
            reached = reached.max(piece.extent.end);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_of_pushes_leaves_few_pieces_and_sends_each_byte_a_few_times() {
        let mut pieces = Vec::<Piece>::new();
        let mut end = 0;
        let mut sent = 0;
        let mut most = 0;
        for push in 0..20_000 {
            let new = 1000 + push * 7919 % 4000;
            pieces.truncate(staying(&pieces, new));
            let start = pieces.last().map_or(0, |piece| piece.extent.end);
            end += new;
            sent += end - start;
            let extent = Extent::new(start, start, end, false);
            pieces.push(Piece {
                name: "events/x".into(),
                len: 1,
                source: "events/1".into(),
                extent,
                fingerprint: "f".into(),
            });
            most = most.max(pieces.len());
        }
        assert!(most <= 2 * ENOUGH, "{most} pieces");
        assert!(sent <= 12 * end, "{sent} bytes sent for {end}");
        assert_eq!(Piece::from_note(&pieces[0].note()).as_ref(), Some(&pieces[0]));
    }
}
