//! Flags, then `TAPSTONE_*` variables, then the project's `tapstone.toml`, then the user's, then defaults, merged once into checked [`Settings`].
//!
//! Every setting has one name: `max_body` in the file is `--max-body` and `TAPSTONE_MAX_BODY`.

mod address;
mod granting;
mod layers;
mod platform;
mod price;
mod settings;
mod text;
mod trust;
mod values;

pub use address::{Address, Listen, Upstream};
pub use granting::{Trusted, trust};
pub use layers::Sources;
pub use price::Price;
pub use settings::{Headers, Policy, Retention, Settings};
pub use text::read_text;
pub use values::refuse_ambiguous_age;

/// Says where the bad value is, and what would be right.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Error {
    place: String,
    problem: String,
}

impl Error {
    fn new(place: impl ToString, problem: impl ToString) -> Self {
        Self { place: place.to_string(), problem: problem.to_string() }
    }
}
