//! Lists the text blocks that contain each sequence of three bytes. The lists are spread over the parts of a text file,
//! so that a search reads only a few of them.

use std::collections::BTreeSet;

use super::files::{IndexFile, Part};
use crate::Error;

/// A byte's highest bit is left out, which only adds a few blocks that do not have the text.
const BITS_A_BYTE: u32 = 7;
const TRIGRAM_BITS: u32 = 3 * BITS_A_BYTE;
const PART_BYTES: usize = 4 << 10;
const MAX_PARTS: usize = 1024;
/// The parts of a text file before those with lists.
const OTHER_PARTS: usize = 2;

/// The lists of one text file, while it is being built.
pub(crate) struct Postings {
    /// Each trigram has one more than its place in `lists`.
    places: Vec<u32>,
    lists: Vec<List>,
    bytes: usize,
}

struct List {
    trigram: u32,
    /// One more than the last block in the list.
    end: u32,
    /// The distance from each block to the next. A zero stands for 255 that are added to the next distance.
    steps: Vec<u8>,
}

fn push(trigram: u32, byte: u8) -> u32 {
    (trigram << BITS_A_BYTE | u32::from(byte & 0x7f)) & ((1 << TRIGRAM_BITS) - 1)
}

fn part_of(trigram: u32, part_count: usize) -> usize {
    (trigram.wrapping_mul(0x9e37_79b1) >> 16) as usize % part_count
}

impl Default for Postings {
    fn default() -> Self {
        Self { places: vec![0; 1 << TRIGRAM_BITS], lists: Vec::new(), bytes: 0 }
    }
}

impl Postings {
    /// Numbers must rise. `text` is followed by two zeros, so that its last bytes start a trigram too.
    pub fn add(&mut self, block: u32, text: &[u8]) {
        let mut bytes = text.iter().copied().chain([0, 0]);
        let mut trigram = bytes.by_ref().take(2).fold(0, push);
        bytes.for_each(|byte| {
            trigram = push(trigram, byte);
            let place = &mut self.places[trigram as usize];
            if *place == 0 {
                self.lists.push(List { trigram, end: 0, steps: Vec::new() });
                *place = self.lists.len() as u32;
            }
            let list = &mut self.lists[*place as usize - 1];
            let mut step = block + 1 - list.end;
            if step > 0 {
                while step > 255 {
                    list.steps.push(0);
                    step -= 255;
                    self.bytes += 1;
                }
                list.steps.push(step as u8);
                list.end = block + 1;
                self.bytes += 1;
            }
        });
    }

    /// Returns about how much memory the lists take.
    pub fn bytes(&self) -> usize {
        self.bytes + self.lists.len() * size_of::<List>()
    }

    /// Returns the parts of a text file that starts with `first`.
    pub fn into_parts(self, first: [Part; OTHER_PARTS]) -> Result<Vec<Part>, Error> {
        let mut plain = vec![Vec::new(); self.bytes.div_ceil(PART_BYTES).clamp(1, MAX_PARTS)];
        for List { trigram, steps, .. } in self.lists {
            let at = part_of(trigram, plain.len());
            plain[at].extend([trigram, steps.len() as u32].map(u32::to_le_bytes).as_flattened());
            plain[at].extend(steps);
        }
        first.into_iter().map(Ok).chain(plain.iter().map(|part| Part::of(part))).collect()
    }
}

fn lists_in(mut part: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let mut number = || Some(u32::from_le_bytes(*part.split_off(..4)?.first_chunk()?));
        let trigram = number()?;
        let len = number()?;
        Some((trigram, part.split_off(..len as usize)?))
    })
}

fn blocks_in(steps: &[u8]) -> impl Iterator<Item = u32> {
    let mut end = 0;
    steps.iter().filter_map(move |&step| {
        end += if step == 0 { 255 } else { u32::from(step) };
        (step > 0).then_some(end - 1)
    })
}

/// Returns every block of `file` that has `text`, and perhaps some that do not.
pub(crate) fn blocks_with(file: &IndexFile, text: &[u8]) -> Result<Vec<u32>, Error> {
    let part_count = file.part_count() - OTHER_PARTS;
    if text.len() < 3 {
        let bound = |filler: u8| text.iter().copied().chain([filler; 3]).take(3).fold(0, push);
        let mut found = BTreeSet::new();
        for part in 0..part_count {
            let plain = file.part(OTHER_PARTS + part)?.plain()?;
            let lists = lists_in(&plain).filter(|(trigram, _)| (bound(0)..=bound(0x7f)).contains(trigram));
            found.extend(lists.flat_map(|(_, steps)| blocks_in(steps)));
        }
        return Ok(found.into_iter().collect());
    }
    let mut common: Option<Vec<u32>> = None;
    for wanted in BTreeSet::from_iter(text.windows(3).map(|three| three.iter().copied().fold(0, push))) {
        let plain = file.part(OTHER_PARTS + part_of(wanted, part_count))?.plain()?;
        let steps = lists_in(&plain).find(|(trigram, _)| *trigram == wanted).map_or(&[][..], |(_, steps)| steps);
        let is_common = |block: &u32| common.as_ref().is_none_or(|all| all.binary_search(block).is_ok());
        let left: Vec<u32> = blocks_in(steps).filter(is_common).collect();
        if common.insert(left).is_empty() {
            break;
        }
    }
    Ok(common.unwrap_or_default())
}
