//! Pieces: the parts of a ledger file that were pushed while the file was still unsealed.
//!
//! Each piece is a sealed file in the copy. An empty note file says, in its name, which bytes of which file the piece
//! was cut from. A push can therefore resume from a listing alone, with no state of its own and no read permission.

use std::collections::BTreeMap;

use tapstone_core::Id;
use tapstone_store::Extent;

pub(super) const NOTES: &str = "pushed/";
/// A file's pieces are joined once it has this many.
const JOIN_THRESHOLD: usize = 16;
const FINGERPRINT_DIGITS: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PushedPiece {
    /// The piece's name in the store.
    pub name: String,
    pub len: u64,
    /// The stem of the ledger file that the piece was cut from.
    pub source: String,
    pub extent: Extent,
    pub fingerprint: String,
}

pub(super) fn short_fingerprint(fingerprint: Id) -> String {
    fingerprint.hex()[..FINGERPRINT_DIGITS].into()
}

impl PushedPiece {
    /// Returns the name of the piece's note file.
    pub fn note(&self) -> String {
        let Self { name, len, source, extent: Extent { start, last, end, is_closed, .. }, fingerprint } = self;
        let source = source.rsplit('/').next().unwrap_or(source);
        // The `.note` extension keeps tools from taking the note for a compressed file.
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

    /// Returns the pieces that the notes among `files` describe. A piece's file may be missing, because a note is
    /// uploaded before its file and deleted after it.
    pub fn noted_in(files: &BTreeMap<String, u64>) -> impl Iterator<Item = Self> {
        let notes = files.range(NOTES.to_owned()..).take_while(|(name, _)| name.starts_with(NOTES));
        notes.filter_map(|(note, _)| Self::from_note(note))
    }

    fn size(&self) -> u64 {
        self.extent.end.saturating_sub(self.extent.start)
    }
}

/// Groups the pieces that exist among `files` by their source. Each list is sorted by start, longer pieces first.
pub(super) fn by_source(files: &BTreeMap<String, u64>) -> BTreeMap<String, Vec<PushedPiece>> {
    let mut sources = BTreeMap::<String, Vec<PushedPiece>>::new();
    for piece in PushedPiece::noted_in(files).filter(|piece| files.contains_key(&piece.name)) {
        sources.entry(piece.source.clone()).or_default().push(piece);
    }
    for pieces in sources.values_mut() {
        pieces.sort_by_key(|piece| (piece.extent.start, u64::MAX - piece.extent.end));
    }
    sources
}

/// Splits `pieces` into those that cover their source from its start without a hole, and the others.
pub(super) fn split_contiguous(pieces: Vec<PushedPiece>) -> (Vec<PushedPiece>, Vec<PushedPiece>) {
    let mut end = 0;
    pieces.into_iter().partition(|piece| {
        let follows = piece.extent.start == end;
        if follows {
            end = piece.extent.end;
        }
        follows
    })
}

/// Returns how many pieces to keep when `new` more bytes are pushed. The rest are sent again, joined to the new bytes.
///
/// A piece is sent again only if it grows by at least half, so each byte is sent a few times at most.
pub(super) fn count_to_keep(contiguous: &[PushedPiece], mut new: u64) -> usize {
    let mut kept = contiguous.len();
    while contiguous.len() >= JOIN_THRESHOLD && kept > 0 && contiguous[kept - 1].size() <= 2 * new {
        kept -= 1;
        new += contiguous[kept].size();
    }
    kept
}

/// Returns the pieces of segments that a longer file has replaced, and that a push has yet to delete.
pub(super) fn superseded(files: &BTreeMap<String, u64>) -> Vec<String> {
    let mut names = Vec::new();
    for (source, pieces) in by_source(files).into_iter().filter(|(source, _)| source.starts_with("events/")) {
        let forms = files.range(source.clone()..).map(|(name, _)| name).take_while(|name| stem(name) == source);
        let has_whole_file = forms.into_iter().any(|name| pieces.iter().all(|piece| piece.name != *name));
        let mut reached = if has_whole_file { u64::MAX } else { 0 };
        for piece in pieces {
            if piece.extent.end <= reached {
                names.push(piece.name);
            }
            reached = reached.max(piece.extent.end);
        }
    }
    names
}

/// Returns a segment's or pack's name without its hash and extensions.
pub(super) fn stem(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_of_pushes_leaves_few_pieces_and_sends_each_byte_a_few_times() {
        let mut pieces = Vec::<PushedPiece>::new();
        let mut end = 0;
        let mut sent = 0;
        let mut most = 0;
        for push in 0..20_000 {
            let new = 1000 + push * 7919 % 4000;
            pieces.truncate(count_to_keep(&pieces, new));
            let start = pieces.last().map_or(0, |piece| piece.extent.end);
            end += new;
            sent += end - start;
            let extent = Extent::new(start, start, end, false);
            pieces.push(PushedPiece {
                name: "events/x".into(),
                len: 1,
                source: "events/1".into(),
                extent,
                fingerprint: "f".into(),
            });
            most = most.max(pieces.len());
        }
        assert!(most <= 2 * JOIN_THRESHOLD, "{most} pieces");
        assert!(sent <= 12 * end, "{sent} bytes sent for {end}");
        assert_eq!(PushedPiece::from_note(&pieces[0].note()).as_ref(), Some(&pieces[0]));
    }
}
