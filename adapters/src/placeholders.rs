//! The values that take the place of a credential.

/// What a credential is stored as, whatever its length.
pub const MASK: &[u8] = b"***";
/// What a JSON Web Token in a body is stored as. The three parts tell a replay to put a parsable token there.
pub const MASKED_JWT: &[u8] = b"***.***.***";
/// A text that is part of every value that a replay puts in the place of a credential.
pub const STAND_IN: &str = "stand-in";
