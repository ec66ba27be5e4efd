//! The commands for setting tapstone up.

pub mod ca;
pub mod doctor;
pub mod trust;
