//! Chains that are tampered with, and whether the verifier passes each with an anchor from before.

use std::{fs, path::Path};

use anyhow::Result;
use fastrand::Rng;
use tapstone_core::{
    Anchor, Context, Id, Micros, Moment, UnlinkedLine,
    event::{Declaration, LedgerCreated, Typed},
};
use tapstone_verify::{Options, Verdict, verify_ledger};

#[derive(Clone, Default)]
struct Chain {
    lines: Vec<Vec<u8>>,
    anchors: Vec<Anchor>,
}

impl Chain {
    fn add_after(&mut self, previous: Option<Anchor>, rng: &mut Rng) {
        let at = Moment { wall: Micros(rng.i64(0..1 << 50)), mono: 0 };
        let created = LedgerCreated { format: Some(3), ..Default::default() };
        let entry = if self.lines.is_empty() { created.entry(at) } else { Declaration::default().entry(at) };
        let mut line = Vec::new();
        self.anchors.push(UnlinkedLine::new(vec![entry], Context::default()).link(previous, &mut line));
        self.lines.push(line);
    }

    fn grow_to(&mut self, length: usize, rng: &mut Rng) {
        while self.lines.len() < length {
            self.add_after(self.anchors.last().copied(), rng);
        }
    }

    fn cut_to(&mut self, length: usize) {
        self.lines.truncate(length);
        self.anchors.truncate(length);
    }

    fn tamper(&mut self, rng: &mut Rng) {
        let length = self.lines.len();
        let n = rng.usize(..length);
        let line_length = self.lines[n].len();
        let last = self.anchors[length - 1];
        match rng.u8(..11) {
            0 => self.lines[n][rng.usize(..line_length)] ^= 1 << rng.u8(..8),
            // The end of a line is where its hashes and its number are.
            1 => self.lines[n][line_length - rng.usize(1..190)] ^= 1,
            2 => drop(self.lines.remove(n)),
            3 => self.lines.insert(n, self.lines[n].clone()),
            4 => self.lines.swap(n, rng.usize(..length)),
            5 => self.cut_to(n),
            6 => {
                self.cut_to(n);
                self.grow_to(length, rng);
            }
            // Each of these lines is sound in itself, and only its place is wrong.
            7 => self.add_after(Some(Anchor { seq: last.seq + 1, ..last }), rng),
            8 => self.add_after(Some(Anchor { record_hash: Id::of(b"another"), ..last }), rng),
            _ => {}
        }
    }
}

pub fn case(rng: &mut Rng, folder: &Path) -> Result<(String, String)> {
    let mut chain = Chain::default();
    chain.grow_to(rng.usize(1..13), rng);
    let anchor = chain.anchors[rng.usize(..chain.anchors.len())];
    chain.tamper(rng);

    fs::create_dir(folder.join("events"))?;
    fs::write(folder.join("FORMAT"), "3\n")?;
    fs::write(folder.join("events/0000000000000001.jsonl"), chain.lines.concat())?;
    let found = verify_ledger(folder, &Options { expect: vec![anchor], ..Options::default() })?.dimensions;
    let passes = found.chain == Verdict::Verified && found.anchor == Verdict::Verified;
    let lines: String = chain.lines.iter().map(|line| format!(" {}", const_hex::encode(line))).collect();
    let question = format!("chain {} {}{lines}", anchor.seq, anchor.record_hash.hex());
    Ok((question, if passes { "passes" } else { "fails" }.into()))
}
