//! Writing a recordings file so that it reads well, and so that no checkout or editor changes what it means.

use bytes::Bytes;
use tapstone_core::Id;

use super::{
    comments::{self, is_unprintable},
    recording::Recording,
    reply::Reply,
};
use crate::media::{Media, whole_text};

const CHECK: &str = "written = ";

/// Returns the file's text, and its binary bodies by their names.
pub(super) fn write(recording: &Recording, stem: &str) -> (String, Vec<(String, Bytes)>) {
    let mut lines = request(recording);
    let mut binaries = Vec::new();
    for (number, reply) in (1..).zip(&recording.replies) {
        lines.extend(["".into(), "[[answer]]".into(), format!("status = {}", reply.status)]);
        if reply.is_cut {
            lines.push("cut = true".into());
        }
        lines.extend(reply.client_left.map(|millis| format!("client-left-ms = {millis}")));
        if reply.has_other_caller {
            lines.push("other-caller = true".into());
        }
        lines.extend(list("headers", reply.headers.iter().map(|(name, value)| quote(&format!("{name}: {value}")))));
        if !reply.is_chunked {
            lines.push(format!("after-ms = {}", reply.last_millis()));
        }
        match whole_text(&reply.body) {
            Some(text) if reply.is_chunked => lines.extend(chunks(reply, text)),
            Some(text) => lines.push(format!("body = {}", quote(text))),
            None => {
                let name = format!("{stem}.{number}.bin");
                lines.push(format!("file = {}", quote(&name)));
                let lengths = reply.chunks.iter().map(|(millis, length)| format!("[{millis}, {length}]"));
                lines.extend(list("chunks", lengths.filter(|_| reply.is_chunked)));
                binaries.push((name, reply.body.clone()));
            }
        }
    }
    let comments = comments::comments(recording);
    let content = lines.join("\n");
    let hashes: Vec<Id> = binaries.iter().map(|(_, bytes)| Id::of(bytes)).collect();
    let check = checks(&format!("{comments}\n{content}"), &hashes).join("-");
    (format!("{comments}\n{CHECK}'{check}'\n\n{content}\n"), binaries)
}

/// Returns a short hash of the comments at the top, and another of all the rest. The hashes reveal an edit, but are no
/// evidence.
pub(super) fn checks(text: &str, binaries: &[Id]) -> [String; 2] {
    let mut lines = text.lines().peekable();
    let comments =
        Vec::from_iter(std::iter::from_fn(|| lines.next_if(|line| line.starts_with('#') || line.is_empty())));
    lines.next_if(|line| line.starts_with(CHECK));
    let hashes: String = binaries.iter().map(Id::to_string).collect();
    let content = format!("{}{hashes}", Vec::from_iter(lines).join("\n").trim());
    [short_hash(comments.join("\n").trim().as_bytes(), 8), short_hash(content.as_bytes(), 8)]
}

/// Returns the first `count` hex digits of the hash of `bytes`.
pub(super) fn short_hash(bytes: &[u8], count: usize) -> String {
    Id::of(bytes).0.iter().take(count / 2).map(|byte| format!("{byte:02x}")).collect()
}

fn request(Recording { server, request, .. }: &Recording) -> Vec<String> {
    let mut lines = vec!["[request]".into(), format!("method = {}", quote(&request.method))];
    if let Some(server) = server {
        lines.push(format!("server = {}", quote(&server.to_string())));
    }
    lines.push(format!("path = {}", quote(&request.path)));
    if request.query.as_object().is_some_and(|query| !query.is_empty()) {
        lines.push(format!("query = {}", quote(&request.query.to_string())));
    }
    let body = match (request.body.media, request.body.value.as_str()) {
        (Media::Text | Media::Bytes, Some(text)) => text.into(),
        _ => format!("{:#}\n", request.body.value),
    };
    if !body.is_empty() {
        lines.extend([format!("type = '{}'", request.body.media.word()), format!("body = {}", quote(&body))]);
    }
    lines
}

/// Writes each chunk on a line of its own. A line ending that all chunks share is written once.
fn chunks(reply: &Reply, text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for &(millis, length) in &reply.chunks {
        end = text.len().min(end + length);
        let boundary = (start..=end).rfind(|&at| text.is_char_boundary(at)).unwrap_or(start);
        pieces.push((millis, &text[start..boundary], end - boundary));
        start = boundary;
    }
    let is_shared = |ending: &&str| pieces.iter().all(|(_, piece, _)| piece.ends_with(ending));
    let ending = ["\r\n\r\n", "\n\n", "\r\n", "\n"].into_iter().find(is_shared).unwrap_or_default();
    let item = |&(millis, piece, ahead): &(u64, &str, usize)| {
        let piece = quote(&piece[..piece.len() - ending.len()]);
        if ahead == 0 { format!("[{millis}, {piece}]") } else { format!("[{millis}, {piece}, {ahead}]") }
    };
    let mut lines = Vec::new();
    if !ending.is_empty() {
        lines.push(format!("each-ends-with = {}", escaped(ending)));
    }
    lines.extend(list("chunks", pieces.iter().map(item)));
    lines
}

fn list(key: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let items: String = items.map(|item| format!("  {item},\n")).collect();
    (!items.is_empty()).then(|| format!("{key} = [\n{items}]"))
}

/// Quotes `text` for TOML. Escapes are used only where a literal string cannot hold the text, or where a tool that
/// trims lines or looks for merge conflicts would trip on it.
fn quote(text: &str) -> String {
    let is_fragile = |line: &str| {
        line.contains(is_unprintable) || ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|mark| line.starts_with(mark))
    };
    let has_trailing_space = text.split('\n').rev().skip(1).any(|line| line.ends_with(char::is_whitespace));
    if has_trailing_space || text.split('\n').any(is_fragile) || text.contains("'''") || text.ends_with('\'') {
        escaped(text)
    } else if text.contains('\n') {
        format!("'''\n{text}'''")
    } else if text.contains('\'') {
        format!("'''{text}'''")
    } else {
        format!("'{text}'")
    }
}

fn escaped(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if is_unprintable(character) => quoted += &format!("\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use super::{super::file::Edit, *};
    use crate::{matching::ParsedRequest, media::Content};

    #[test]
    fn any_body_in_any_chunks_comes_back_exactly_also_from_a_crlf_checkout_with_trimmed_lines() {
        let awkward =
            ["'", "'''", "\"", "\\", "\n", "\r\n", " ", "\t", "é", "😀", "\u{202e}", "#", "<<<<<<< ", "a", "\u{7f}"];
        let folder = tempfile::tempdir().expect("a folder");
        let path = folder.path().join("x.http.toml");
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..500 {
            let mut text =
                || String::from_iter((0..random.usize(1..12)).map(|_| awkward[random.usize(..awkward.len())]));
            let asked = text();
            let mut body = text().into_bytes();
            if round % 10 == 0 {
                body.push(0xff);
            }
            let mut chunks = Vec::new();
            let mut left = body.len();
            while left > 0 {
                let length = if round % 3 == 0 { left } else { random.usize(1..=left.min(5)) };
                chunks.push((chunks.len() as u64, length));
                left -= length;
            }
            let reply = Reply { status: 200, body: body.into(), chunks, is_chunked: round % 3 > 0, ..Reply::default() };
            let body = Content { media: Media::Text, len: asked.len(), value: asked.into() };
            let request = ParsedRequest { method: "PUT".into(), path: "/".into(), query: serde_json::json!({}), body };
            let written = Recording { server: None, request, replies: vec![Arc::new(reply)] };
            written.save(&path).expect("it is saved");

            let text = fs::read_to_string(&path).expect("it is text");
            fs::write(&path, String::from_iter(text.lines().flat_map(|line| [line.trim_end(), "\r\n"])))
                .expect("saved");
            let (read, edit) = Recording::load(&path).unwrap_or_else(|problem| panic!("{problem}\n{text}"));
            assert!(read.request == written.request && read.replies == written.replies, "{text}");
            assert!(edit == Edit::Nothing, "{text}");
        }
    }
}
