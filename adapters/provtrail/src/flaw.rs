//! What is wrong with one record.

use crate::report::Code;

pub(crate) type Flaw = (Code, String);
