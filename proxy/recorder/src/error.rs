//! Why a recorder could not start or stop.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] tapstone_store::Error),
    #[error("{0}. What could not be written is lost; the next run declares it as a gap")]
    Unwritten(tapstone_store::Error),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
    #[error("the recorder failed because of a bug in tapstone; the next run declares the gap")]
    Panicked,
}
