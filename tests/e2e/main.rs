//! The real binary, driven from outside. `TAPSTONE_LONG_TESTS=1` runs the seeded tests for many more rounds.

#![allow(clippy::unwrap_used)]

mod commands;
mod crashes;
mod credentials;
mod doctor;
mod erasure;
mod exports;
mod family;
mod forgery;
mod forgetting;
mod front;
mod frozen;
mod gate;
mod history;
mod http2;
mod http2_generated;
mod index;
mod keeping;
mod layout;
mod leaks;
mod limits;
mod overload;
mod parents;
mod parts;
mod passing;
mod pieces;
mod proofs;
mod questions;
mod relay;
mod remote;
mod replay;
mod retention;
mod run;
mod secrets;
mod signing;
mod strangers;
mod support;
mod tampering;
mod traffic;
mod writers;
