//! Facts: the few values that a line holds itself. Lines are never erased, so facts are never content.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::{
    Id, Micros, Tag, canonical,
    provenance::{ClockAssurance, Scope},
};

/// The facts that an exported event gets from its line and its detail block. No event of format 3 has them itself.
pub(crate) const LINE_FACTS: [&str; 10] =
    ["ends", "exchange", "mono", "record_hash", "roles", "run", "salt", "session", "time", "watermark"];

/// The longest name that a line will hold. A longer one is written as null and stays in its artifact.
const MAX_NAME_BYTES: usize = 255;

/// One value to write. Every variant has a canonical form, so encoding cannot fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    Null,
    Flag(bool),
    Integer(i64),
    Word(&'static str),
    Name(String),
    /// Text of any length.
    Text(String),
    Tag(Tag),
    Id(Id),
    List(Vec<Fact>),
}

impl Fact {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Flag(flag) => out.extend_from_slice(if *flag { b"true" } else { b"false" }),
            Self::Integer(n) if n.unsigned_abs() <= canonical::MAX_INTEGER => {
                out.extend_from_slice(itoa::Buffer::new().format(*n).as_bytes());
            }
            Self::Word(word) => canonical::write_text(out, word),
            Self::Text(text) => canonical::write_text(out, text),
            Self::Name(name) if name.len() <= MAX_NAME_BYTES => canonical::write_text(out, name),
            Self::Tag(tag) => canonical::write_text(out, const_hex::Buffer::<8>::new().format(&tag.0.to_be_bytes())),
            Self::Id(id) => id.write(out),
            Self::List(items) => write_list(out, items, Self::write),
            Self::Null | Self::Integer(_) | Self::Name(_) => out.extend_from_slice(b"null"),
        }
    }
}

pub(crate) fn write_list<T>(out: &mut Vec<u8>, items: impl IntoIterator<Item = T>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(b'[');
    for (n, item) in items.into_iter().enumerate() {
        if n > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

macro_rules! fact_from {
    ($($from:ty => $make:expr;)*) => {
        $(impl From<$from> for Fact {
            fn from(value: $from) -> Self {
                $make(value)
            }
        })*
    };
}

fact_from! {
    bool => Fact::Flag;
    &'static str => Fact::Word;
    String => Fact::Name;
    Tag => Fact::Tag;
    Id => Fact::Id;
    Scope => |scope: Scope| Fact::Word(scope.word());
    ClockAssurance => |assurance: ClockAssurance| Fact::Word(assurance.word());
    u16 => |n| Fact::Integer(i64::from(n));
    u64 => |n| i64::try_from(n).map_or(Fact::Null, Fact::Integer);
    Micros => |Micros(n)| Fact::Integer(n);
}

impl<T: Into<Fact>> From<Option<T>> for Fact {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Fact>> From<Vec<T>> for Fact {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// The facts of an event that was read, including unknown ones. [`crate::event`] defines the known ones.
///
/// They stay as text, since most readers ask for only a few of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    text: String,
    /// For each member: the offsets of its name's opening quote, of its value, and of its end.
    members: Vec<[u32; 3]>,
}

impl Facts {
    /// Reads an object in canonical JSON.
    pub(crate) fn read(text: &str) -> Result<Self, canonical::Error> {
        Ok(Self { members: canonical::member_offsets(text)?, text: text.into() })
    }

    /// Returns the facts as canonical JSON, without a final LF.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the name of each fact, as the JSON spells it.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|&[name, value, _]| &self.text[name as usize + 1..value as usize - 2])
    }

    /// Returns the value of every fact that is a string.
    pub fn strings(&self) -> impl Iterator<Item = String> {
        self.members.iter().filter_map(|&[_, value, end]| String::from_json(&self.text[value as usize..end as usize]))
    }

    pub(crate) fn value<T: FromFact>(&self, name: &str) -> T {
        let found = self.names().position(|other| other == name).map(|at| self.members[at]);
        T::read(found.map(|[_, value, end]| &self.text[value as usize..end as usize]))
    }
}

/// One value, read from its JSON.
pub(crate) trait FromJson: Sized {
    fn from_json(json: &str) -> Option<Self>;
}

/// A field that holds a fact. A fact that is absent, null or of another type reads as empty.
pub(crate) trait FromFact {
    fn read(json: Option<&str>) -> Self;
}

/// Returns the text of a JSON string.
pub(crate) fn unquoted(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(json).ok().map(Cow::Owned) } else { Some(inner.into()) }
}

macro_rules! from_json {
    ($($type:ty: $read:expr;)*) => {$(
        impl FromJson for $type {
            fn from_json(json: &str) -> Option<Self> {
                let read: fn(&str) -> Option<Self> = $read;
                read(json)
            }
        }
    )*};
}

from_json! {
    u64: |json| json.parse().ok();
    u16: |json| json.parse().ok();
    Micros: |json| json.parse().ok().map(Micros);
    String: |json| unquoted(json).map(Cow::into_owned);
    Id: |json| unquoted(json)?.parse().ok();
    Tag: |json| unquoted(json)?.parse().ok();
    Scope: |json| serde_json::from_str(json).ok();
    ClockAssurance: |json| serde_json::from_str(json).ok();
}

impl FromFact for bool {
    fn read(json: Option<&str>) -> Self {
        json == Some("true")
    }
}

impl<T: FromJson> FromFact for Option<T> {
    fn read(json: Option<&str>) -> Self {
        T::from_json(json?)
    }
}

impl<T: FromJson> FromFact for Vec<T> {
    fn read(json: Option<&str>) -> Self {
        let items: Vec<&RawValue> = json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        items.into_iter().filter_map(|item| T::from_json(item.get())).collect()
    }
}
