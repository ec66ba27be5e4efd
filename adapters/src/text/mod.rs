//! What a body says, and where a text occurs in it. Every command that reads or searches content asks here.
//!
//! [`decode`] removes a body's content coding and [`in_charset`] its charset. [`TextExtractor`] goes on from there to every
//! text that a person could get out of it, and tells how much it could not open. [`Matcher`] looks in those texts.

mod attachments;
mod body;
pub(crate) mod escapes;
mod fields;
mod files;
mod fold;
mod graphql;
mod matcher;
pub mod multipart;
mod tokens;
mod view;
mod walk;

pub use attachments::has_attachment;
pub use body::{Decoded, Extent, Unread, decode, in_charset};
pub use fields::{BodyField, MAX_FORM_BYTES, form_fields, is_multipart, readable_message};
pub(crate) use files::transcode;
pub use fold::{fold, fold_with_places};
pub use graphql::graphql_fields;
pub use matcher::Matcher;
pub use tokens::token_lists;
pub use view::View;
pub use walk::{Coverage, TextExtractor, each_view, readable, readable_text};
