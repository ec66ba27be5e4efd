//! The options and state that the recorder's threads share.

use parking_lot::Mutex;
use tapstone_store::{Clock, Ledger, Writer};

use crate::{
    notice::{Health, Notice},
    options::Options,
    outbox::Outbox,
    queue::Queue,
};

pub(crate) struct RunContext {
    pub options: Options,
    pub ledger: Ledger,
    pub clock: Clock,
    pub queue: Queue,
    pub outbox: Outbox,
    /// The ledger's writer, which is `None` until the ledger could be opened, and once the run has stopped.
    pub writer: Mutex<Option<Writer>>,
    pub health: Mutex<Health>,
    pub notify: Box<dyn Fn(Notice) + Send + Sync>,
}
