//! The code of each kind of violation. Scripts match on these words, so they never change.

use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Code {
    AnchorMismatch,
    AnchorMissing,
    ArtifactAltered,
    ArtifactLength,
    ArtifactMissing,
    BadProof,
    BadRelationship,
    BadSeq,
    BadSignature,
    ChainBroken,
    CheckpointMismatch,
    CheckpointMissing,
    ContentErased,
    CustodyBroken,
    ExchangeUnended,
    FileMissing,
    GapDeclared,
    HashMismatch,
    Incomplete,
    InvalidEvent,
    InvalidJson,
    InvalidRecord,
    LineTooLong,
    NotEstablished,
    NoRecords,
    OverLimit,
    PackMalformed,
    PackMissing,
    PartsMismatch,
    RecordsDisagree,
    RunOrder,
    RunUnaccounted,
    SealedNameMismatch,
    UnexpectedFile,
    UnknownFormat,
    UnreadableFile,
    Unsettled,
    UntrustedSigner,
    UnvouchedContent,
    WrongLedger,
    WrongSchema,
}

impl Code {
    pub fn word(self) -> &'static str {
        self.into()
    }
}
