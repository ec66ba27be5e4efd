//! The walk from a body to every text in it.

use std::io::{self, Read, Write};

use encoding_rs::UTF_8;
use serde::de::IgnoredAny;

use super::{
    attachments::{self, from_base64},
    body::{Decoded, Extent, Unread, charset, decode},
    escapes,
    fields::form_charset,
    files::{self, FileKind},
    multipart, tokens,
    view::{Rewrite, View},
};
use crate::http::coding::{self, Coding};

/// A larger body is read in windows of this size, and only as plain text.
const WINDOW: usize = 64 << 20;
const OVERLAP: usize = 1 << 20;
/// The most that the files inside one window may unpack to, together.
const MAX_UNPACKED: u64 = 128 << 20;
const MAX_NESTING: u8 = 4;
/// A tool's arguments are JSON in a JSON string, and may quote more JSON.
const JSON_LAYERS: u8 = 3;
/// The binary formats that hold their strings as plain UTF-8.
const TRANSPARENT_TYPES: [&str; 3] = ["protobuf", "application/grpc", "amazon.eventstream"];

/// What a walk could not look into.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub extent: Extent,
    /// How many pictures, sounds and videos were passed over.
    pub media: u64,
}

/// Takes a body a piece at a time, and shows each view of it to a visitor.
pub struct TextExtractor<F> {
    walk: Walk<F>,
    content_type: String,
    window: Vec<u8>,
    /// The kind of the first window, once that is done.
    kind: Option<FileKind>,
}

struct Walk<F> {
    visit: F,
    unread: Option<Unread>,
    has_text: bool,
    media: u64,
    nesting: u8,
    room: u64,
}

fn has_controls(bytes: &[u8]) -> bool {
    bytes.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// Shows each view of `bytes` to `visit`. `content_type` may be empty.
pub fn each_view(bytes: &[u8], content_type: &str, visit: impl FnMut(&View<'_>)) -> Coverage {
    let mut walk = Walk::new(visit);
    walk.file(&View::of(bytes), content_type);
    walk.coverage()
}

/// Returns the texts that a person could read in `bytes`, for a search index.
pub fn readable(bytes: &[u8], content_type: &str) -> (Vec<String>, Coverage) {
    let mut texts = Vec::new();
    let coverage = each_view(bytes, content_type, |view| {
        if view.is_readable {
            texts.push(String::from_utf8_lossy(view.bytes).into_owned());
        }
    });
    (texts, coverage)
}

/// Works as [`readable`], for what is known to be text.
pub fn readable_text(text: &str) -> Vec<String> {
    let mut texts = Vec::new();
    let mut walk = Walk::new(|view: &View<'_>| {
        if view.is_readable {
            texts.push(String::from_utf8_lossy(view.bytes).into_owned());
        }
    });
    walk.text(&View::of(text.as_bytes()));
    texts
}

impl<F: FnMut(&View<'_>)> TextExtractor<F> {
    pub fn new(content_type: &str, visit: F) -> Self {
        Self { walk: Walk::new(visit), content_type: content_type.into(), window: Vec::new(), kind: None }
    }

    /// Reads all of `body`, without its content codings.
    pub fn read(mut self, body: impl Read, codings: &[Coding]) -> Coverage {
        let copied = coding::decode(Box::new(body), codings).and_then(|mut plain| io::copy(&mut plain, &mut self));
        self.walk.unread = copied.err().map(Unread::from).or(self.walk.unread.take());
        self.finish()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(OVERLAP) {
            self.window.extend_from_slice(piece);
            if self.window.len() > WINDOW {
                self.walk_window();
                let is_plain = attachments::find(&self.window).all(|file| file.range.end < self.window.len())
                    && !self.content_type.contains("multipart/")
                    && charset(&self.window, &self.content_type).is_ok_and(|it| it.is_ascii_compatible());
                if self.kind != Some(FileKind::Media) && !(self.kind == Some(FileKind::Other) && is_plain) {
                    self.walk.unread = Some(Unread::TooLarge(WINDOW as u64));
                }
                // The next window starts with a whole character.
                let overlap = &self.window[self.window.len() - OVERLAP..];
                let start = overlap.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
                self.window = overlap[start..].to_vec();
            }
        }
    }

    pub fn finish(mut self) -> Coverage {
        self.walk_window();
        self.walk.coverage()
    }

    fn walk_window(&mut self) {
        self.walk.room = MAX_UNPACKED;
        match self.kind {
            Some(FileKind::Media) => self.walk.raw(&View::of(&self.window)),
            _ => self.walk.file(&View::of(&self.window), &self.content_type),
        }
        self.kind.get_or_insert(FileKind::of(&self.window, &self.content_type));
    }
}

impl<F: FnMut(&View<'_>)> Write for TextExtractor<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: FnMut(&View<'_>)> Walk<F> {
    fn new(visit: F) -> Self {
        Self { visit, unread: None, has_text: false, media: 0, nesting: 0, room: MAX_UNPACKED }
    }

    fn coverage(self) -> Coverage {
        let extent = self.unread.map_or(Extent::Whole, |why| Extent::stopped(why, self.has_text));
        Coverage { extent, media: self.media }
    }

    fn note(&mut self, why: Unread) {
        // A cut says only that the sender stopped, so any other reason matters more.
        if matches!(self.unread, None | Some(Unread::Cut)) {
            self.unread = Some(why);
        }
    }

    /// Shows the bytes of a file that is not text. Names and captions often stand in those as they are.
    fn raw(&mut self, view: &View<'_>) {
        (self.visit)(&view.flagged(false, true));
    }

    fn file(&mut self, view: &View<'_>, content_type: &str) {
        match FileKind::of(view.bytes, content_type) {
            _ if view.bytes.is_empty() => return,
            FileKind::Other => return self.text_or_parts(view, content_type),
            FileKind::Media => self.media += 1,
            FileKind::Document(kind) => self.note(Unread::Document(kind)),
            FileKind::Compressed(coding) => self.unpacked(view, decode(view.bytes, &[coding], self.room)),
            FileKind::Zip => {
                let opened = files::each_zip_member(view.bytes, self.room, |member| self.unpacked(view, member));
                opened.unwrap_or_else(|why| self.note(why));
            }
        }
        self.raw(view);
    }

    fn unpacked(&mut self, packed: &View<'_>, file: Decoded) {
        match file.extent.unread() {
            Some(Unread::TooLarge(_)) => self.note(Unread::TooLarge(MAX_UNPACKED)),
            Some(why) => self.note(why.clone()),
            None => {}
        }
        self.room = self.room.saturating_sub(file.bytes.len() as u64);
        self.inner_file(packed, &Rewrite::whole(file.bytes, 0..packed.bytes.len()), "");
    }

    fn inner_file(&mut self, outer: &View<'_>, inner: &Rewrite, content_type: &str) {
        if self.nesting == MAX_NESTING {
            return self.note(Unread::TooDeep(MAX_NESTING));
        }
        self.nesting += 1;
        self.file(&outer.child(inner).flagged(true, true), content_type);
        self.nesting -= 1;
    }

    fn text_or_parts(&mut self, view: &View<'_>, content_type: &str) {
        let may_have_parts = !content_type.is_empty() || memchr::memmem::find(view.bytes, b"\r\nContent-").is_some();
        if let Some(parts) = multipart::parts(content_type, view.bytes).filter(|_| may_have_parts) {
            let mut between = Rewrite::default();
            let mut end = 0;
            for part in parts {
                between.copy(view.bytes, end..part.content.start);
                end = part.content.end;
                let mut content = Rewrite::default();
                if part.header("content-transfer-encoding").eq_ignore_ascii_case("base64") {
                    content = Rewrite::whole(from_base64(&view.bytes[part.content.clone()]), part.content.clone());
                } else {
                    content.copy(view.bytes, part.content.clone());
                }
                self.inner_file(view, &content, &part.header("content-type"));
            }
            between.copy(view.bytes, end..view.bytes.len());
            return self.text(&view.child(&between));
        }
        let encoding = charset(view.bytes, content_type).unwrap_or_else(|why| {
            self.note(why);
            UTF_8
        });
        if encoding != UTF_8 {
            let (text, has_errors) = files::transcode(view.bytes, encoding);
            if has_errors || text.bytes.contains(&0) {
                self.note(Unread::InvalidText(encoding.name()));
            }
            self.raw(view);
            return self.text(&view.child(&text));
        }
        let is_compressed_grpc = content_type.contains("grpc") && view.bytes[0] == 1;
        let is_transparent = TRANSPARENT_TYPES.iter().any(|it| content_type.contains(it)) && !is_compressed_grpc;
        let is_binary = !is_transparent && memchr::memchr(0, view.bytes).is_some();
        if is_binary {
            self.note(Unread::Binary);
        } else if !is_transparent && str::from_utf8(view.bytes).is_err_and(|error| error.error_len().is_some()) {
            self.note(Unread::InvalidText(UTF_8.name()));
        }
        self.text(&view.flagged(!is_binary, true));
    }

    fn text(&mut self, view: &View<'_>) {
        self.has_text |= view.is_readable;
        let start = view.bytes.trim_ascii_start();
        let is_json = [&b"{"[..], b"[", b"data:", b"event:"].iter().any(|mark| start.starts_with(mark));
        self.layers(view, JSON_LAYERS, is_json);
        if let Some(joined) = tokens::joined(view.bytes) {
            // The items of a list are seldom one text, though Gemini streams in that form.
            let is_stream = view.is_readable && is_json && !start.starts_with(b"[");
            self.layers(&view.child(&joined).flagged(is_stream, true), JSON_LAYERS, true);
        }
        if let Some(plain) = start.starts_with(b"<").then(|| escapes::markup(view.bytes)).flatten() {
            (self.visit)(&view.child(&plain));
        }
    }

    /// Shows `view` with each number of JSON layers removed. A password or a path can have backslashes of its own.
    fn layers(&mut self, view: &View<'_>, layers_left: u8, is_json: bool) {
        let Some(unescaped) = (layers_left > 0).then(|| escapes::json(view.bytes)).flatten() else {
            return self.last_layer(view);
        };
        let is_document =
            is_json && serde_json::Deserializer::from_slice(view.bytes).into_iter::<IgnoredAny>().all(|it| it.is_ok());
        (self.visit)(&view.flagged(view.is_readable && !is_document, false));
        let has = |escape: &[u8]| memchr::memmem::find(view.bytes, escape).is_some();
        let is_meant = view.is_readable && (is_json || has(b"\\\"") || has(b"\\u"));
        self.layers(&view.child(&unescaped).flagged(is_meant, true), layers_left - 1, false);
    }

    fn last_layer(&mut self, view: &View<'_>) {
        let uncoloured = escapes::colours(view.bytes);
        let view = uncoloured.as_ref().map_or(*view, |plain| view.child(plain));
        (self.visit)(&view);
        if let Some(words) = escapes::url_words(view.bytes) {
            let words = view.child(&words);
            (self.visit)(&words);
            let encoding = form_charset(words.bytes, "");
            if encoding != UTF_8 {
                (self.visit)(&words.child(&files::transcode(words.bytes, encoding).0));
            }
            // A form's value may be JSON.
            if let Some(unescaped) = escapes::json(words.bytes) {
                (self.visit)(&words.child(&unescaped));
            }
        }
        for file in attachments::find(view.bytes) {
            if file.kind == FileKind::Media {
                self.media += 1;
            } else {
                let content = Rewrite::whole(from_base64(&view.bytes[file.range.clone()]), file.range);
                // An undeclared file may be data that only starts like text. A certificate or a test vector that is
                // quoted in a prompt does not make the prompt unread.
                let is_data =
                    file.kind == FileKind::Other && file.content_type.is_empty() && has_controls(&content.bytes);
                let unread = self.unread.clone();
                self.inner_file(&view, &content, &file.content_type);
                if is_data {
                    self.unread = unread;
                }
            }
        }
    }
}
