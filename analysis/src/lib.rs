//! Reads a ledger and answers questions about it, for every interface.
//!
//! A [`Reader`] is an open ledger with its index. It lists the [`Entry`] rows that match a [`Filter`], and fetches the
//! [`Detail`] and the content of each. Functions such as [`search()`] and [`stats()`] take a reader. Code that decides
//! or destroys something takes a [`VerifiedReader`], which sees only records that the verifier has checked.
//!
//! The crate has seven layers, and each uses only the layers before it: `rows` (the types), `prices` (what a call
//! costs), `index` (the disposable SQLite cache), `read` (fetching records and content), `derive` (what is computed
//! from bodies), `query` (search, totals and transcripts) and `judge` (the CI gate, and the choice of what to erase).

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
pub use prices::{BadPrices, LIST_PRICES_DATE, OwnPrice, Prices};
pub use query::*;
pub use read::*;
pub use rows::*;
