//! Encodes events as a line of format 3.

use crate::{
    Anchor, Artifact, Fact, Micros, NewEvent, Tag,
    canonical::write_text,
    chain,
    facts::{LINE_FACTS, write_list},
    new_event::default_actor,
};

/// What the writer adds to the events of a line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context<'a> {
    pub run: Option<Tag>,
    pub session: Option<&'a str>,
    /// How many lines the exchange has before this one.
    pub part: u64,
    /// The run's watermark, which only the last line of a commit carries.
    pub watermark: Option<Micros>,
    /// The detail block that lists the events' artifacts.
    pub block: Option<Artifact>,
}

/// A line that has no position in the chain yet, and so lacks its end.
pub struct UnlinkedLine(Vec<u8>);

impl UnlinkedLine {
    /// Encodes one event, or several consecutive events of one exchange.
    ///
    /// # Panics
    /// If `events` is empty.
    pub fn new(mut events: Vec<NewEvent>, context: Context<'_>) -> Self {
        let NewEvent { at, exchange, ends, .. } = *events.last().expect("a line has an event");
        let mut line = Vec::with_capacity(256 + 256 * events.len());
        let out = &mut line;
        out.extend_from_slice(br#"{"time":"#);
        Fact::from(at.wall).write(out);
        member(out, "mono", Some(at.mono));
        member(out, "run", context.run);
        member(out, "session", context.session.map(String::from));
        member(out, "exchange", exchange);
        member(out, "part", Some(context.part).filter(|&part| part > 0));
        member(out, "ends", Some(true).filter(|_| ends));
        member(out, "watermark", context.watermark);
        member(out, "detail", context.block.map(|block| block.id));
        member(out, "detail_bytes", context.block.map(|block| block.len));
        key(out, "events");
        write_list(out, &mut events, |event, out| write_event(event, at.wall, out));
        Self(line)
    }

    /// Appends the whole line to `out`, as the successor of `previous`.
    pub fn link(&self, previous: Option<Anchor>, out: &mut Vec<u8>) -> Anchor {
        let start = out.len();
        out.extend_from_slice(&self.0);
        chain::write_end(out, start, previous)
    }
}

fn write_event(event: &mut NewEvent, line_time: Micros, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"op":"#);
    write_text(out, event.operation);
    member(out, "class", Some(event.class.word()));
    member(out, "status", Some(event.status.word()));
    member(out, "actor", Some(event.actor).filter(|&actor| actor != default_actor(event.operation)));
    let earlier = line_time.0.saturating_sub(event.at.wall.0);
    member(out, "earlier", Some(Micros(earlier)).filter(|_| earlier != 0));
    member(out, "inputs", Some(event.inputs as u64).filter(|&inputs| inputs > 0));
    if !event.artifacts.is_empty() {
        key(out, "roles");
        write_list(out, &event.artifacts, |(role, _), out| write_text(out, role));
    }
    if event.names_artifacts_in_line() {
        key(out, "artifacts");
        write_list(out, &event.artifacts, |(_, artifact), out| {
            out.extend_from_slice(br#"{"id":"#);
            artifact.id.write(out);
            member(out, "bytes", Some(artifact.len));
            member(out, "retention", Some(artifact.retention.word()));
            out.push(b'}');
        });
    }
    event.facts.retain(|(name, _)| !LINE_FACTS.contains(name));
    event.facts.sort_by_key(|(name, _)| *name);
    event.facts.dedup_by_key(|(name, _)| *name);
    out.extend_from_slice(br#","facts":{"#);
    for (n, (name, value)) in event.facts.iter().enumerate() {
        if n > 0 {
            out.push(b',');
        }
        write_text(out, name);
        out.push(b':');
        value.write(out);
    }
    out.extend_from_slice(b"}}");
}

fn key(out: &mut Vec<u8>, name: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

/// Appends a further member to an object, unless it has no value.
fn member(out: &mut Vec<u8>, name: &str, value: Option<impl Into<Fact>>) {
    if let Some(value) = value {
        key(out, name);
        value.into().write(out);
    }
}
