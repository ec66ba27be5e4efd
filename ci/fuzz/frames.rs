//! The HTTP/2 watcher says the same however its input is split, and ends each message that it begins exactly once.

#![no_main]

#[allow(dead_code)]
#[path = "../../proxy/relay/src/http2/watch/mod.rs"]
mod watch;

use std::collections::HashMap;

use tapstone_relay::{Carried, Category, Direction, Ending, Failure, Part, ProtocolSwitch, Side};
use watch::{Event, Step, Watcher, frames::PREFACE};

/// The input is the client's bytes and the server's in turns, with this between them.
const TURN: &[u8] = b"<>";

#[derive(Default)]
struct Told {
    /// One line for each event, or for each byte of a body, so that the size of reads does not show.
    lines: Vec<String>,
    endings_owed: HashMap<u32, u8>,
}

impl Told {
    fn add(&mut self, Step { stream, events }: Step<'_>) {
        for event in events {
            match &event {
                Event::Began { .. } => assert!(self.endings_owed.insert(stream, 2).is_none()),
                Event::Ended { ending: Ending { switch: None, .. }, .. } | Event::Closed { .. } => {
                    *self.endings_owed.get_mut(&stream).unwrap() -= 1;
                }
                Event::Removed => assert_eq!(self.endings_owed.remove(&stream), Some(0)),
                _ => assert!(self.endings_owed[&stream] > 0),
            }
            match event {
                Event::Body { direction, bytes } | Event::Streamed { direction, bytes } => {
                    self.lines.extend(bytes.iter().map(|byte| format!("{stream} {direction:?} {byte}")));
                }
                Event::LengthReached(_) => {}
                event => self.lines.push(format!("{stream} {event:?}")),
            }
        }
    }
}

fn watch(mut input: &[u8], read_size: usize) -> Vec<String> {
    let mut watcher = Watcher::new(2000);
    let mut told = Told::default();
    let mut inboxes = [PREFACE.to_vec(), Vec::new()];
    'turns: for direction in [Direction::Request, Direction::Response].into_iter().cycle() {
        let length = input.windows(2).position(|pair| pair == TURN).unwrap_or(input.len());
        for read in input[..length].chunks(read_size) {
            let inbox = &mut inboxes[direction as usize];
            inbox.extend(read);
            loop {
                let taken = match watcher.read(direction, inbox, false) {
                    Ok(Some((taken, step))) => {
                        told.add(step);
                        taken
                    }
                    Ok(None) => break,
                    Err(error) => {
                        told.lines.push(error.to_string());
                        break 'turns;
                    }
                };
                assert!(taken > 0);
                inbox.drain(..taken);
            }
            assert!(inbox.len() < 2000 + 9);
        }
        let Some(rest) = input.get(length + TURN.len()..) else { break };
        input = rest;
    }
    for step in watcher.interrupt_all(&Failure::new(Side::Client, Category::Aborted, "over")) {
        told.add(step);
    }
    assert!(told.endings_owed.is_empty());
    told.lines
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = watch(input, usize::MAX);
    assert_eq!(watch(input, 1), whole);
    assert_eq!(watch(input, 7), whole);
});
