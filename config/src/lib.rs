//! Merges flags, variables and settings files into checked [`Settings`].
//!
//! The caller gathers [`Sources`], and [`Settings::load`] reads them in order of precedence: flags, `TAPSTONE_*`
//! variables, the project's `tapstone.toml`, the user's `tapstone.toml`, and defaults. A project's file cannot weaken
//! the user's privacy rules. If that file was found in the working folder and bears on where data goes, the user must
//! first approve it with [`trust()`].
//!
//! Every setting has one name: `max_body` in a file is `--max-body` and `TAPSTONE_MAX_BODY`.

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
pub use values::{host_pattern, refuse_ambiguous_age};

/// A bad setting. The message says where the value is, and what would be right.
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
