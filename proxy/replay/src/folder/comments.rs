//! The comments at the top of a recordings file, which show a reviewer the prompt and the assembled answer.

use tapstone_adapters::model::{Call, Message};

use super::{recording::Recording, reply::Reply};
use crate::{matching::ParsedRequest, media::whole_text};

/// Only the last messages are shown, since a conversation's earlier turns have files of their own.
const MESSAGES_SHOWN: usize = 4;
const LINES_OF_A_MESSAGE: usize = 20;
const LINES_OF_AN_ANSWER: usize = 200;
const WIDTH: usize = 112;

/// Returns the user's last message, if the request is a call to a model.
pub(super) fn prompt(request: &ParsedRequest) -> Option<String> {
    let messages = Reply::call_without_answer(request)?.messages;
    let message = messages.iter().rfind(|message| message.role == "user" && !message.text.is_empty());
    message.or(messages.last()).map(|message| message.text.clone())
}

pub(super) fn comments(Recording { server, request, replies }: &Recording) -> String {
    let calls: Vec<Option<Call>> = replies.iter().map(|reply| reply.call(request)).collect();
    let call = calls.iter().flatten().next();
    let server = server.as_ref().map(|server| server.to_string()).unwrap_or_default();
    let model = call.and_then(|call| call.model.as_ref()).map(|model| format!(" to {model}")).unwrap_or_default();
    let mut lines = vec![format!("{} {server}{}{model}", request.method, request.path)];

    let messages = call.map_or(&[][..], |call| &call.messages);
    let skipped = messages.len().saturating_sub(MESSAGES_SHOWN);
    if skipped > 0 {
        lines.extend([String::new(), format!("(earlier messages: {skipped})")]);
    }
    for message in &messages[skipped..] {
        section(&mut lines, &message.role, &describe(message), LINES_OF_A_MESSAGE);
    }
    for (number, (reply, call)) in (1..).zip(replies.iter().zip(&calls)) {
        let mut heading = if replies.len() == 1 { "answer".into() } else { format!("answer {number}") };
        if reply.status != 200 {
            heading += &format!(", status {}", reply.status);
        }
        match reply.client_left {
            Some(_) => heading += ", which its client did not wait for",
            None if reply.is_cut => heading += ", cut off",
            None => {}
        }
        match call.as_ref().and_then(answer) {
            Some(text) => section(&mut lines, &heading, &text, LINES_OF_AN_ANSWER),
            None => {
                let text = whole_text(&reply.body).map_or_else(|| format!("({} bytes)", reply.body.len()), Into::into);
                section(&mut lines, &heading, &text, LINES_OF_A_MESSAGE);
            }
        }
    }
    let printable =
        |character: char| if is_unprintable(character) && character != '\t' { '\u{fffd}' } else { character };
    lines
        .iter()
        .map(|line| format!("# {}", String::from_iter(line.chars().map(printable))).trim_end().to_owned() + "\n")
        .collect()
}

/// Returns all that the model said, put together from its chunks.
pub(super) fn answer(call: &Call) -> Option<String> {
    let vectors =
        call.embeddings.map(|found| format!("(embeddings: {} of {} dimensions)", found.count, found.dimensions));
    let others = call.alternatives.iter().map(|(index, text)| format!("(choice {index}) {text}"));
    let error = call.error.as_ref().map(|error| format!("(error) {error}"));
    let parts: Vec<String> = call.answer.iter().map(describe).chain(others).chain(vectors).chain(error).collect();
    (!parts.is_empty()).then(|| parts.join("\n"))
}

fn describe(message: &Message) -> String {
    let mut parts = Vec::new();
    if !message.reasoning.is_empty() {
        parts.push(format!("(thinking) {}", message.reasoning));
    }
    if !message.text.is_empty() {
        parts.push(message.text.clone());
    }
    parts.extend(message.images.iter().map(|_| "(image)".into()));
    parts.extend(message.other_parts.iter().map(|kind| format!("({kind})")));
    parts.extend(message.tool_calls.iter().map(|call| format!("(calls) {} {}", call.name, call.arguments)));
    parts.join("\n")
}

fn section(lines: &mut Vec<String>, heading: &str, text: &str, most: usize) {
    lines.extend([String::new(), format!("{heading}:")]);
    let mut wrapped = text.lines().flat_map(wrap);
    lines.extend(wrapped.by_ref().take(most).map(|line| format!("  {line}")));
    if wrapped.next().is_some() {
        lines.push("  (the rest is below)".into());
    }
}

/// Breaks a line at the last space that fits, or else within a word.
fn wrap(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let line = rest.take()?;
        let Some((limit, _)) = line.char_indices().nth(WIDTH) else { return Some(line) };
        let (shown, more) = line.split_at(line[..limit].rfind(' ').map_or(limit, |space| space + 1));
        rest = Some(more);
        Some(shown)
    })
}

/// Returns whether the character is a control character, or reorders or breaks a line.
pub(super) fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}
