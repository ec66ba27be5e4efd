//! Reads a ledger and answers questions about it, for every interface.
//!
//! A [`Reader`] is an open ledger with its index. It lists [`Entry`] rows that match a [`Filter`], and fetches the
//! [`Detail`] and the content of each. Functions such as [`search`] and [`stats`] take a reader. Whatever decides or
//! destroys something takes a [`VerifiedReader`], which sees only records that the verifier has checked.
//!
//! Each folder uses only those above it:
//!
//! - `rows` has the types.
//! - `prices` gives a call its cost.
//! - `index` is the SQLite cache in `cache/`. It is never evidence, and is rebuilt if anybody else has changed it.
//! - `read` fetches records and content, and hashes them again.
//! - `derive` adds what the bodies say: callers, links between calls, and warnings.
//! - `query` answers people's questions.
//! - `judge` has the gate and the choice of what to erase.

mod derive;
mod error;
mod index;
mod judge;
mod prices;
mod query;
mod read;
mod rows;

pub use derive::*;
pub use error::Error;
pub use judge::*;
pub use prices::{BadPrices, OwnPrice, Prices};
pub use query::*;
pub use read::*;
pub use rows::*;
