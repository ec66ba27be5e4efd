//! A C2SP checkpoint in a signed note.
//!
//! The origin is `tapstone/LEDGER/KEY`. A note does not carry its public key, so the origin does: a checkpoint can then
//! be checked by itself, and matched against a fingerprint, as an SSH signature can.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use signed_note::{Note, Signature, StandardVerifier, VerifierList};
use ssh_key::{
    HashAlg,
    public::{Ed25519PublicKey, KeyData},
};
use tapstone_core::{Id, canonical::MAX_INTEGER};

pub(super) const ORIGIN_START: &str = "tapstone/";
/// The signed note's number for the algorithm.
const ED25519: u8 = 1;

/// What a checkpoint states: that a ledger's first `size` lines have this root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsigned {
    ledger: String,
    key: [u8; 32],
    size: u64,
    root: Id,
}

/// A checkpoint whose signature is valid for the key in its origin. Whether that key is trusted is checked separately.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    stated: Unsigned,
    /// The signed note with any cosignatures, which are passed on unchecked.
    note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCheckpoint {
    #[error("it is not a checkpoint as `tapstone head --checkpoint` prints one: {0}")]
    Malformed(&'static str),
    #[error("its signature is not valid, so it was altered or forged")]
    Forged,
}

pub(super) fn read_hash(text: &str) -> Option<Id> {
    STANDARD.decode(text).ok()?.try_into().ok().map(Id)
}

pub(super) fn write_hash(hash: Id) -> String {
    STANDARD.encode(hash.0)
}

/// Parses decimal digits, with no sign and no leading zero.
pub(super) fn read_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

impl Unsigned {
    /// Returns `None` unless `ledger` is a ledger's id, and `size` is that of a chain with records.
    pub fn new(ledger: &str, key: [u8; 32], size: u64, root: Id) -> Option<Self> {
        let is_id = ledger.len() == 32 && ledger.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        (is_id && (1..=MAX_INTEGER).contains(&size)).then(|| Self { ledger: ledger.into(), key, size, root })
    }

    fn read(text: &str) -> Option<Self> {
        let mut lines = text.split('\n');
        let (ledger, key) = lines.next()?.strip_prefix(ORIGIN_START)?.split_once('/')?;
        let key = URL_SAFE_NO_PAD.decode(key).ok()?.try_into().ok()?;
        Self::new(ledger, key, read_number(lines.next()?)?, read_hash(lines.next()?)?).filter(|it| it.text() == text)
    }

    fn origin(&self) -> String {
        format!("{ORIGIN_START}{}/{}", self.ledger, URL_SAFE_NO_PAD.encode(self.key))
    }

    fn typed_key(&self) -> Vec<u8> {
        [&[ED25519][..], &self.key].concat()
    }

    fn key_id(&self) -> u32 {
        signed_note::key_id(&self.origin(), &self.typed_key())
    }

    fn verifier_key(&self) -> String {
        format!("{}+{:08x}+{}", self.origin(), self.key_id(), STANDARD.encode(self.typed_key()))
    }

    /// Returns the text to be signed.
    pub fn text(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin(), self.size, write_hash(self.root))
    }

    /// Fails unless `signature` is the key's plain Ed25519 signature of [`Self::text`].
    pub fn signed(self, signature: Vec<u8>) -> Result<Checkpoint, BadCheckpoint> {
        let note = Signature::new(self.origin(), self.key_id(), signature)
            .and_then(|signature| Note::new(self.text().as_bytes(), &[signature]));
        Checkpoint::read(&note.map_err(|_| BadCheckpoint::Forged)?.to_bytes())
    }
}

impl Checkpoint {
    /// Reads exactly one signed note.
    pub fn read(bytes: &[u8]) -> Result<Self, BadCheckpoint> {
        let note = Note::from_bytes(bytes).map_err(|_| {
            BadCheckpoint::Malformed("it must end in a blank line, and a signature line that starts with an em dash")
        })?;
        let stated = str::from_utf8(note.text()).ok().and_then(Unsigned::read);
        let stated = stated.ok_or(BadCheckpoint::Malformed("its first three lines must be origin, size and root"))?;
        let verifier = StandardVerifier::new(&stated.verifier_key()).map_err(|_| BadCheckpoint::Forged)?;
        note.verify(&VerifierList::new(vec![Box::new(verifier)])).map_err(|_| BadCheckpoint::Forged)?;
        Ok(Self { stated, note: String::from_utf8_lossy(bytes).into_owned() })
    }

    /// Returns the id in the ledger's first record.
    pub fn ledger(&self) -> &str {
        &self.stated.ledger
    }

    /// Returns how many records the checkpoint covers.
    pub fn size(&self) -> u64 {
        self.stated.size
    }

    pub fn root(&self) -> Id {
        self.stated.root
    }

    /// Returns the whole signed note.
    pub fn note(&self) -> &str {
        &self.note
    }

    /// Returns the key in the form that other programs for signed notes take.
    pub fn verifier_key(&self) -> String {
        self.stated.verifier_key()
    }

    /// Returns the key's fingerprint, as OpenSSH prints it.
    pub fn fingerprint(&self) -> String {
        KeyData::Ed25519(Ed25519PublicKey(self.stated.key)).fingerprint(HashAlg::Sha256).to_string()
    }

    /// Returns whether both checkpoints state the same, whoever has cosigned them.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.stated == other.stated
    }

    /// Returns whether the two checkpoints give one ledger two histories of the same length.
    pub(crate) fn contradicts(&self, other: &Self) -> bool {
        self.ledger() == other.ledger() && self.size() == other.size() && self.root() != other.root()
    }
}
