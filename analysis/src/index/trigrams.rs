//! Lists the text blocks that contain each sequence of three bytes. The lists are spread over the parts of a text file,
//! so that a search reads only a few of them.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::files::{IndexFile, Part};
use crate::Error;

/// A byte's highest bit is left out, which only adds a few blocks that do not have the text.
const BITS_A_BYTE: u32 = 7;
const TRIGRAM_BITS: u32 = 3 * BITS_A_BYTE;
const PART_BYTES: usize = 16 << 10;
const MAX_PARTS: usize = 1024;
/// The parts of a text file before those with lists.
const OTHER_PARTS: usize = 2;

/// The lists of one text file, while it is being built.
pub(crate) struct Postings {
    /// For each trigram: one more than its place in `lists`, and a bit for each block of the current group that has it.
    table: Vec<[u32; 2]>,
    /// The trigrams that have any such bit.
    in_group: Vec<u32>,
    group: u32,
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
        Self { table: vec![[0; 2]; 1 << TRIGRAM_BITS], in_group: Vec::new(), group: 0, lists: Vec::new(), bytes: 0 }
    }
}

impl Postings {
    /// Numbers must rise. `text` is followed by two zeros, so that its last bytes start a trigram too.
    pub fn add(&mut self, block: u32, text: &[u8]) {
        if block / u32::BITS != self.group {
            self.end_group();
            self.group = block / u32::BITS;
        }
        let bit = 1 << (block % u32::BITS);
        let mut bytes = text.iter().copied().chain([0, 0]);
        let mut trigram = bytes.by_ref().take(2).fold(0, push);
        let mut count = self.in_group.len();
        self.in_group.resize(count + text.len(), 0);
        // Whether a trigram is new cannot be predicted, so the loop has no branch on that.
        bytes.for_each(|byte| {
            trigram = push(trigram, byte);
            let [_, blocks] = &mut self.table[trigram as usize];
            self.in_group[count] = trigram;
            count += usize::from(*blocks == 0);
            *blocks |= bit;
        });
        self.in_group.truncate(count);
    }

    /// Moves the current group's blocks to the lists.
    fn end_group(&mut self) {
        for trigram in self.in_group.drain(..) {
            let [place, blocks] = &mut self.table[trigram as usize];
            if *place == 0 {
                self.lists.push(List { trigram, end: 0, steps: Vec::new() });
                *place = self.lists.len() as u32;
            }
            let list = &mut self.lists[*place as usize - 1];
            let len_before = list.steps.len();
            while *blocks != 0 {
                let end = self.group * u32::BITS + blocks.trailing_zeros() + 1;
                let mut step = end - list.end;
                while step > 255 {
                    list.steps.push(0);
                    step -= 255;
                }
                list.steps.push(step as u8);
                list.end = end;
                *blocks &= *blocks - 1;
            }
            self.bytes += list.steps.len() - len_before;
        }
    }

    /// Returns about how much memory the lists take.
    pub fn bytes(&self) -> usize {
        self.bytes + self.lists.len() * size_of::<List>()
    }

    /// Returns the parts of a text file that starts with `first`.
    pub fn into_parts(mut self, first: [Part; OTHER_PARTS]) -> Result<Vec<Part>, Error> {
        self.end_group();
        let mut plain = vec![Vec::new(); self.bytes.div_ceil(PART_BYTES).clamp(1, MAX_PARTS)];
        for List { trigram, steps, .. } in self.lists {
            let at = part_of(trigram, plain.len());
            plain[at].extend([trigram, steps.len() as u32].map(u32::to_le_bytes).as_flattened());
            plain[at].extend(steps);
        }
        first.into_par_iter().map(Ok).chain(plain.par_iter().map(|part| Part::of(part))).collect()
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
