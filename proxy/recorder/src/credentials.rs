//! Masks the credentials in a body before it is stored.

use std::{
    borrow::Cow,
    io::Read,
    panic::{AssertUnwindSafe, catch_unwind},
};

use tapstone_adapters::{
    credentials::{Endpoint, Format, Masker, Scope},
    http::coding::{self, Coding, MAX_DECODED},
    text::{Unread, decode},
};
use tapstone_store::Content;

/// A spooled or encoded body is first searched in windows of this size, and loaded only if that finds something.
const WINDOW: usize = 2 << 20;
/// How far windows overlap. A field's name and the start of its value lie within this distance.
pub(crate) const OVERLAP: usize = 32 << 10;

pub(crate) enum Masking {
    Unchanged,
    /// The body without its credentials, and without its content coding.
    Masked(Vec<u8>),
    /// The body may hold a credential that could not be masked, so it must not be stored.
    Failed,
}

pub(crate) fn mask(masker: &Masker, body: &Content, codings: &[Coding], endpoint: Endpoint) -> Masking {
    let of = |masked: Cow<'_, [u8]>| {
        if let Cow::Owned(masked) = masked { Masking::Masked(masked) } else { Masking::Unchanged }
    };
    let mask = || match body {
        Content::Memory(bytes) if codings.is_empty() => of(masker.body(bytes, endpoint)),
        _ if !may_have_credentials(masker, body, codings, endpoint) => Masking::Unchanged,
        _ => match decode(body.reader(), codings, MAX_DECODED - 1) {
            plain if matches!(plain.extent.unread(), Some(Unread::TooLarge(_))) => Masking::Failed,
            plain => of(masker.body(&plain.bytes, endpoint)),
        },
    };
    // A decoder that panics must not stop the recorder.
    catch_unwind(AssertUnwindSafe(mask)).unwrap_or(Masking::Failed)
}

/// Searches a body for credentials without loading it. What cannot be decoded shows none, and is kept as it came.
fn may_have_credentials(masker: &Masker, body: &Content, codings: &[Coding], endpoint: Endpoint) -> bool {
    let Ok(mut plain) = coding::decode(body.reader(), codings) else { return false };
    let mut window = Vec::new();
    let mut format = None;
    loop {
        // The start is read by itself, since most large bodies are binary files, which their first bytes show.
        let wanted = if format.is_none() { OVERLAP } else { WINDOW };
        let goes_on = plain.by_ref().take(wanted as u64).read_to_end(&mut window).is_ok_and(|count| count == wanted);
        let is_start = format.is_none();
        let format = *format.get_or_insert_with(|| Format::of(&window));
        // Telling a prompt from the fields around it takes the whole body.
        let scope = if endpoint == Endpoint::Model && !is_start { Scope::ModelPart } else { Scope::Body(endpoint) };
        match format {
            Format::Binary => return false,
            Format::Utf16(_) => return true,
            _ if !masker.find_in_body(&window, format, scope).is_empty() => return true,
            _ if !goes_on => return false,
            _ => drop(window.drain(..window.len() - OVERLAP)),
        }
    }
}
