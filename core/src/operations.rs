//! The events that are about the ledger itself.

use crate::{Declared, Observed, Operation};

pub const ACTOR: &str = "tapstone:ledger/v1";

pub const LEDGER_CREATED: Operation<Observed> = Operation::new("ledger.created");
pub const RUN_STARTED: Operation<Observed> = Operation::new("run.started");
pub const RUN_STOPPED: Operation<Observed> = Operation::new("run.stopped");
pub const GAP: Operation<Observed> = Operation::new("gap");
/// Ends an exchange whose real ending the recorder did not see.
pub const ABANDONED: Operation<Observed> = Operation::new("exchange.abandoned");
/// Its inputs are about to be deleted. It excuses only earlier references to them.
pub const ERASURE: Operation<Observed> = Operation::new("erasure");
pub const EXPORT: Operation<Observed> = Operation::new("export");
pub const FINALIZE: Operation<Observed> = Operation::new("finalize");
pub const TRANSFER_SENT: Operation<Observed> = Operation::new("transfer.sent");
pub const TRANSFER_RECEIVED: Operation<Observed> = Operation::new("transfer.received");
/// A file or value that somebody handed in.
pub const RECORD: Operation<Declared> = Operation::new("record");
/// A source that somebody says they used, as provtrail has them.
pub const SOURCE: Operation<Declared> = Operation::new("source");
/// The MCP server was handed the declaration that is its input.
pub const MCP_RECEIVED: Operation<Observed> = Operation::new("provenance.mcp.record.received");
