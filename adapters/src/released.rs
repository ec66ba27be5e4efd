//! Release 1's names for events. `tapstone_core::event` has taken their place.

#![allow(deprecated)]

use tapstone_core::{
    Declared, Draft, Moment, Observed, Operation,
    event::{self, Typed},
};

use crate::model::Call;

#[deprecated(note = "use `tapstone_core::event::ModelCall`")]
pub const MODEL_CALL: Operation<Declared> = Operation::new(event::ModelCall::OPERATION);

impl Call {
    /// The event that says what the parties claimed. Its caller adds the bodies as inputs.
    #[deprecated(note = "use `Call::entry`")]
    pub fn draft(&self, at: Moment) -> Draft<Declared> {
        Draft::of(self.entry(at, None, None))
    }
}

#[deprecated(note = "use the types in `tapstone_core::event`")]
pub mod http {
    use super::{Observed, Operation, Typed, event};

    pub const ACTOR: &str = event::HTTP_ACTOR;
    pub const REQUEST: Operation<Observed> = Operation::new(event::Request::OPERATION);
    pub const RESPONSE: Operation<Observed> = Operation::new(event::Response::OPERATION);
    pub const PIECE: Operation<Observed> = Operation::new(event::StreamPiece::OPERATION);
    pub const CLOSED: Operation<Observed> = Operation::new(event::StreamClosed::OPERATION);
}

#[deprecated(note = "use the types in `tapstone_core::event`")]
pub mod process {
    use super::{Declared, Observed, Operation, Typed, event};

    pub const ACTOR: &str = event::PROCESS_ACTOR;
    pub const STARTED: Operation<Declared> = Operation::new(event::ProcessStarted::OPERATION);
    pub const STDIO: Operation<Observed> = Operation::new(event::ProcessStdio::OPERATION);
    pub const EXITED: Operation<Observed> = Operation::new(event::ProcessExited::OPERATION);
    pub const STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];
}
