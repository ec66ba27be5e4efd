//! Readers for model APIs. Each vendor is one file that fills in the same [`Call`].
//!
//! A reader **observes** nothing: it reads bytes that the HTTP adapter observed. All that it finds, such as the model's
//! name, the token counts and the reason for stopping, is **declared** by the client or the server. It **cannot see**
//! which weights really ran, the prompt after the server's template, or reasoning that the server did not send.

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
mod event_stream;
mod forms;
mod gemini;
mod history;
mod hosts;
mod interactions;
mod json;
mod line;
mod llama_cpp;
mod lm_studio;
mod loaded;
mod message;
mod ollama;
mod openai;
mod places;
mod reading;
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

use self::errors::error_in;

pub use call::{Call, Embeddings, Fault, Kind};
pub use caller::Caller;
pub use documents::MAX_READ_IN_FULL;
pub use hosts::vendor_hosts;
pub use loaded::Loaded;
pub use message::{Image, Message, ToolCall, ToolResult};
pub use places::{is_model_origin, is_private_origin, is_vendor_origin, resolved_path};
pub use socket::{SocketCall, SocketCalls};
pub use suspects::{is_harmless_path, is_package_host, names_a_model};
pub use usage::{Timing, Usage};
pub use vendors::Likeness;
