//! The events that are about the ledger itself.

use crate::{Observed, Operation};

pub const ACTOR: &str = "tapstone:ledger/v1";

pub const LEDGER_CREATED: Operation<Observed> = Operation::new("ledger.created");
pub const RUN_STARTED: Operation<Observed> = Operation::new("run.started");
pub const RUN_STOPPED: Operation<Observed> = Operation::new("run.stopped");
pub const GAP: Operation<Observed> = Operation::new("gap");
/// Ends an exchange whose real ending the recorder did not see.
pub const ABANDONED: Operation<Observed> = Operation::new("exchange.abandoned");
