//! Joins the relay to a recorder or a replay, and sees the whole run through.
//!
//! There is a module for each way to listen: [`serve`], [`run`], [`ollama`], [`replay`], [`fixture`] and [`resend`].
//! Those that write a ledger all start a `Recording`, which owns the listener, the recorder and the `background` tasks
//! such as pushing and pruning. `command` prepares the environment of a child process so that its traffic comes to us.
//!
//! A run owns its process: it handles the signals, and reports to the user through [`console`].

mod background;
pub mod ca;
mod command;
pub mod console;
mod error;
pub mod fetch;
pub mod fixture;
pub mod front;
mod listener;
pub mod ollama;
mod options;
pub mod platform;
mod recording;
pub mod replay;
pub mod resend;
pub mod run;
pub mod serve;

pub use background::{anchoring::last_anchor, push::open_store};
pub use command::environment::{BASE_URLS, is_inside_run};
pub use error::Error;
pub use listener::upstreams;
pub use options::proxy_leads_to;
pub use recording::{StartViewer, describe_recovery};
