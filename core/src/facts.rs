//! Facts: the few values that a line holds itself. Lines are never erased, so facts are never content.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Id, Micros, Tag, canonical};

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

/// All facts of a line that was read, including unknown ones. [`crate::event`] defines the known ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Facts(pub Map<String, Value>);

impl Facts {
    /// Returns the strings in the list under `key`.
    pub(crate) fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }
}
