//! Parsers for model APIs. [`Api::find`] picks a vendor's endpoint by its path, and [`Api::read`] parses the exchange
//! into a [`Call`], which has the same form for every vendor.
//!
//! A parser **observes** nothing: it reads bytes that the HTTP adapter observed. All that it finds, such as the model's
//! name, the token counts and the reason for stopping, is **declared** by the client or the server. It **cannot see**
//! which weights really ran, the prompt after the server's template, or reasoning that the server did not send.
//!
//! # Adding a vendor
//!
//! A vendor that serves an API which is already parsed, such as OpenAI's, needs only step 4.
//!
//! 1. Write `<vendor>.rs` in this folder, with a constant `APIS` that has an [`Api`] for each endpoint. `lm_studio.rs`
//!    is a short example, and `api.rs` explains the fields.
//! 2. Declare the module below, in `mod.rs`.
//! 3. In `vendors.rs`, import the module and add its `APIS` to `VENDORS`, where the first matching path wins. That
//!    list is for `POST`; an endpoint with another method goes into [`Api::find`] in the same file.
//! 4. If the vendor has a public host, add the host to `HOSTS` in `hosts.rs`. If the vendor has `POST` paths that run
//!    no model, such as for counting tokens, add them to `HARMLESS_PATHS` in `suspects.rs`.
//! 5. Add a whole answer and a streamed one to `adapters/tests/vendors.rs`, whose `read` also checks that `fact_keys`
//!    is complete, and add a row to the table of APIs in `docs/reading.md`.

mod anthropic;
mod api;
mod bedrock;
mod billing;
mod body;
mod call;
mod caller;
mod code_assist;
mod cohere;
mod documents;
mod errors;
mod event;
mod event_stream;
mod forms;
mod gemini;
mod history;
mod hosts;
mod interactions;
mod json;
mod llama_cpp;
mod lm_studio;
mod loaded;
mod message;
mod ollama;
mod openai;
mod parse;
mod paths;
mod redaction;
mod responses;
mod scoring;
mod sglang;
mod socket;
mod suspects;
mod timings;
mod usage;
mod vendors;
mod vertex;

pub use api::Api;
pub use billing::{Billing, Unit};
pub use body::{Body, Bytes, Depth, Kept};
pub use call::{Call, Embeddings, Fault, Kind};
pub use caller::Caller;
pub use documents::MAX_READ_IN_FULL;
pub use hosts::{is_model_origin, is_private_origin, is_vendor_origin, split_origin, vendor_hosts};
pub use loaded::OllamaModel;
pub use message::{Image, Message, ToolCall, ToolResult};
pub use ollama::is_ollama_api;
pub use paths::resolved_path;
pub use socket::{SocketCall, SocketCalls};
pub use suspects::{is_harmless_path, is_package_host, names_a_model};
pub use usage::{Timing, Usage};
pub use vendors::PathResemblance;
