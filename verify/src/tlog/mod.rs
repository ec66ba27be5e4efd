//! A ledger as a transparency log: the RFC 6962 tree over its lines, and the C2SP formats of checkpoints and proofs.

mod checker;
mod checkpoint;
mod layout;
mod published;
mod tree;

pub(crate) use checker::{CheckpointChecker, check_signer};
pub use checkpoint::{BadCheckpoint, Checkpoint, Unsigned};
pub(crate) use layout::{CHECKPOINT, CONSISTENCY, OLDER, ProofFile, proof_name};
pub use layout::{ContentNames, LINES, WITHHELD, block_name, consistency_files, line_name, proof_files};
pub use published::{BadLine, Published};
pub use tree::{consistency_path, inclusion_path, leaf_hash, root_of};
pub(crate) use tree::{extends, includes};
