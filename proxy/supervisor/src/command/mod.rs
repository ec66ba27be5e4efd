//! Preparing and watching the command that `run` starts, so that all of its traffic comes to us.

pub(crate) mod agents;
pub(crate) mod environment;
pub(crate) mod go;
pub(crate) mod handover;
pub(crate) mod node;
pub(crate) mod process_tree;
pub(crate) mod roots;
pub(crate) mod stdio;
