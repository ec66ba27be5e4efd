//! Credentials in XML: the text of an element, and the values of attributes.

use std::ops::Range;

use super::{CredentialSearch, is_named};
use crate::names::Sensitivity;

/// An attribute or element with one of these names says what the `value` beside it is.
const LABELS: [&str; 2] = ["name", "key"];

impl CredentialSearch<'_> {
    pub(super) fn xml(&mut self, text: &[u8]) {
        // XML-RPC and property lists give a name in one element, and its value in a later one.
        let mut announced: Option<&[u8]> = None;
        let mut next = 0;
        for open in memchr::memchr_iter(b'<', text) {
            if open < next || !text.get(open + 1).is_some_and(u8::is_ascii_alphabetic) {
                continue;
            }
            let close = memchr::memchr(b'>', &text[open..]).map_or(text.len(), |length| open + length);
            let tag = &text[open + 1..close];
            let name = tag.split(|byte| byte.is_ascii_whitespace() || *byte == b'/').next().unwrap_or_default();
            let name = name.rsplit(|&byte| byte == b':').next().unwrap_or_default();
            let mut label = None;
            if tag.contains(&b'=') {
                self.shifted(open + 1, |search| label = search.attributes(tag));
            }
            let content = content_at(text, close + 1);
            next = content.end;
            let value = &text[content.clone()];
            if tag.ends_with(b"/") || value.is_empty() {
                continue;
            }
            let name = announced.take().or(label).unwrap_or(name);
            if self.is_label(name, value) {
                announced = Some(value);
            } else if !self.field(name, value, content.clone()) {
                self.shifted(content.start, |search| search.urls_in_text(value));
            }
        }
    }

    fn is_label(&self, name: &[u8], value: &[u8]) -> bool {
        LABELS.iter().any(|label| is_named(name, label)) && self.masker.level(value) > Sensitivity::Key
    }

    /// Returns the credential's name that a label among the attributes gives, unless a `value` there has taken it.
    fn attributes<'t>(&mut self, tag: &'t [u8]) -> Option<&'t [u8]> {
        let mut label = None;
        let mut next = 0;
        for sign in memchr::memchr_iter(b'=', tag) {
            let Some(&quote @ (b'"' | b'\'')) = tag.get(sign + 1).filter(|_| sign >= next) else { continue };
            let name = tag[next..sign].rsplit(|byte| byte.is_ascii_whitespace() || *byte == b':').next()?;
            next = memchr::memchr(quote, &tag[sign + 2..]).map_or(tag.len(), |length| sign + 2 + length);
            let value = &tag[sign + 2..next];
            if self.is_label(name, value) {
                label = Some(value);
            } else if !value.starts_with(b"http") {
                self.field(label.take_if(|_| is_named(name, "value")).unwrap_or(name), value, sign + 2..next);
            } else {
                self.shifted(sign + 2, |search| search.urls_in_text(value));
            }
        }
        label
    }
}

/// Returns the range of the text at `start`, without the spaces or the CDATA section around it.
fn content_at(text: &[u8], start: usize) -> Range<usize> {
    let rest = text.get(start..).unwrap_or_default().trim_ascii_start();
    let (rest, end): (_, &[u8]) = rest.strip_prefix(b"<![CDATA[").map_or((rest, b"<"), |inside| (inside, b"]]>"));
    let content = rest[..memchr::memmem::find(rest, end).unwrap_or(rest.len())].trim_ascii_end();
    let start = text.len() - rest.len();
    start..start + content.len()
}
