//! Drives the HTTP/1 parsers over a whole input, for the framing tests and the fuzz target.

use tapstone_relay::{
    Direction, Part,
    http1::{Body, Error, HeadScanner, RequestHead, ResponseHead},
};

const LIMIT: usize = 600;

/// Returns the body of each complete message, the offset that parsing reached, and the error that stopped it.
pub fn frame(
    input: &[u8],
    direction: Direction,
    mut piece: impl FnMut() -> usize,
) -> (Vec<Vec<u8>>, usize, Option<Error>) {
    let mut bodies = Vec::new();
    let mut content = Vec::new();
    let mut at = 0;
    let mut arrived = 0;
    let mut scanner = HeadScanner::default();
    let mut body = None::<Body>;
    let mut read = || loop {
        let mut buffer = &input[at..arrived];
        let moved = if let Some(machine) = &mut body {
            let mut parts = Vec::new();
            let progress = machine.advance(buffer, &mut parts);
            assert_eq!(parts.iter().map(|(_, length)| length).sum::<usize>(), progress.taken);
            for (part, length) in parts {
                let bytes = buffer.split_off(..length).unwrap();
                if part == Part::Body {
                    content.extend(bytes);
                }
            }
            at += progress.taken;
            let is_complete = progress.complete?;
            if is_complete {
                bodies.push(std::mem::take(&mut content));
                body = None;
            }
            is_complete
        } else if let Some(length) = scanner.scan(buffer, direction, LIMIT)? {
            let framing = match direction {
                Direction::Request => RequestHead::parse(&buffer[..length])?.framing?,
                Direction::Response => ResponseHead::parse(&buffer[..length], false)?.framing?,
            };
            (at, body) = (at + length, Some(Body::new(framing, LIMIT)));
            true
        } else {
            false
        };
        if !moved && arrived == input.len() {
            return Ok(());
        } else if !moved {
            arrived = input.len().min(arrived + piece());
        }
    };
    let error = read().err();
    if body.is_some_and(|body| body.ends_by_closing()) {
        bodies.push(content);
    }
    (bodies, at, error)
}
