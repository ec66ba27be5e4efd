//! The real binary, driven from outside. `TAPSTONE_LONG_TESTS=1` runs the seeded tests for many more rounds.

#![allow(clippy::unwrap_used)]

mod archive;
mod callers;
mod commands;
mod conversations;
mod conversations_generated;
mod cost;
mod crashes;
mod credentials;
mod damage;
mod doctor;
mod endings;
mod erasure;
mod explaining;
mod exports;
#[cfg(unix)]
mod family;
mod forgery;
mod forgetting;
mod forks;
#[cfg(unix)]
mod front;
mod frozen;
mod gate;
mod history;
mod hook;
mod http2;
mod http2_generated;
mod importing;
mod index;
mod keeping;
mod keys;
mod layout;
mod leaks;
mod limits;
mod matching;
mod newcomers;
mod overload;
mod parents;
mod parts;
#[cfg(unix)]
mod passing;
mod pieces;
mod planted;
mod proofs;
mod questions;
mod recordings;
mod relay;
mod relinked;
mod remote;
mod replay;
mod resend;
mod retention;
#[cfg(unix)]
mod run;
mod scopes;
mod secrets;
mod signing;
mod spans;
mod strangers;
mod support;
mod tampering;
mod traffic;
mod transcripts_generated;
mod trust;
mod warnings;
mod writers;
