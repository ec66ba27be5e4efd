//! The record in forms that other programs read. They are no evidence.

pub(crate) mod har;
#[cfg(feature = "parquet")]
mod parquet;
pub(crate) mod rows;
