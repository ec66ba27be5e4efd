//! Record identities, and the three-key envelope in which PROVENANCE stores a record.
//!
//! Records are untrusted input, so they are read straight into their types and compared as bytes. A tree of JSON values
//! would take many times the memory of the file.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

use crate::{Hasher, Id, canonical};

/// The most JSON values in one record. No valid record of at most 16 MiB has more, except manifests and redaction
/// specs.
const MAX_VALUES: usize = 600_000;

/// One of the PROVENANCE v1 record types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub schema: &'static str,
    pub domain: &'static str,
    /// The envelope's identity key. An artifact record has no envelope.
    field: Option<&'static str>,
}

macro_rules! kinds {
    ($($name:ident = $schema:literal, $domain:literal, $field:expr;)*) => {
        impl Kind {
            $(pub const $name: Self = Self {
                schema: concat!("provenance.", $schema, ".v1"),
                domain: concat!("PROVENANCE/", $domain, "/v1"),
                field: $field,
            };)*
        }
    };
}

kinds! {
    ARTIFACT = "artifact", "ARTIFACT-RECORD", None;
    EVENT = "event", "EVENT", Some("event_identity");
    MANIFEST = "manifest", "MANIFEST", Some("manifest_identity");
    CUSTODY = "custody", "CUSTODY", Some("custody_identity");
    PACKAGE = "forensic-package", "FORENSIC-PACKAGE", Some("package_identity");
    SIGNATURE = "signature", "SIGNATURE-RECORD", Some("signature_identity");
    ANCHOR = "external-anchor", "EXTERNAL-ANCHOR", Some("anchor_identity");
    REDACTION_SPEC = "redaction-spec", "REDACTION-SPEC", Some("redaction_spec_identity");
    DISCLOSURE = "selective-disclosure", "SELECTIVE-DISCLOSURE", Some("disclosure_identity");
    TRANSFER_OFFER = "transfer-offer", "TRANSFER-OFFER", Some("offer_identity");
    TRANSFER_BUNDLE = "transfer-bundle", "TRANSFER-BUNDLE", Some("transfer_bundle_identity");
    TRANSFER_RECEIPT = "transfer-receipt", "TRANSFER-RECEIPT", Some("receipt_identity");
    TRANSFER_SIGNATURE = "transfer-signature", "TRANSFER-SIGNATURE", Some("signature_identity");
}

/// The fields of a record, without `schema` and `canonicalization`.
pub trait Core: Serialize + DeserializeOwned {
    const KIND: Kind;
    /// Further fields that have one possible value.
    const FIXED: &[(&str, &str)] = &[];

    /// Returns the first rule that this value breaks, among the rules that the field types cannot enforce.
    fn broken_rule(&self) -> Option<&'static str> {
        None
    }
}

/// A record's file and its identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed {
    pub identity: Id,
    pub bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Canonical(#[from] canonical::Error),
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    #[error("not a {0} record with exactly the required keys")]
    WrongKeys(&'static str),
    #[error("the record gives its identity as {stated}, but it is {found}")]
    WrongIdentity { stated: String, found: Id },
    #[error("{0}")]
    Rule(&'static str),
}

impl Kind {
    /// Returns the identity of the record whose canonical core, without its final LF, is `core`.
    pub fn identity(self, core: &[u8]) -> Id {
        Hasher::default().update(self.domain.as_bytes()).update(b"\0").update(core).update(b"\n").id()
    }

    /// Returns the canonical JSON of `fields` together with the constant fields, without a final LF.
    fn canonical_core(self, fields: &impl Serialize, fixed: &[(&str, &str)]) -> Result<Vec<u8>, Error> {
        let mut constants = Vec::new();
        for (key, value) in [("canonicalization", canonical::NAME), ("schema", self.schema)].iter().chain(fixed) {
            constants.push((*key, to_raw_value(value)?));
        }
        let unsorted = serde_json::to_string(fields)?;
        let mut members: canonical::Members<'_> =
            serde_json::from_str(&unsorted).map_err(|_| Error::WrongKeys(self.schema))?;
        members.extend(constants.iter().map(|(key, value)| (key.to_string(), &**value)));
        let mut core = Vec::with_capacity(unsorted.len() + 512);
        canonical::write_object(&members, 0, &mut core)?;
        Ok(core)
    }

    /// Fails unless `fields` encode back to `core`. Serde alone would accept an unknown key, or a null one left out.
    fn require_core(self, core: &str, fields: &impl Serialize, fixed: &[(&str, &str)]) -> Result<(), Error> {
        if self.canonical_core(fields, fixed)? == core.as_bytes() { Ok(()) } else { Err(Error::WrongKeys(self.schema)) }
    }

    /// Returns the text that a record's file holds before its core, and the text after it.
    fn envelope_text(self, identity: Id) -> (String, String) {
        let Some(field) = self.field else { return (String::new(), "\n".into()) };
        let stated = format!(r#""{field}":"{identity}""#);
        let end = format!("\"self_hash_exclusion\":\"{field}\"");
        if field < "core" {
            (format!(r#"{{{stated},"core":"#), format!(",{end}}}\n"))
        } else if field < "self_hash_exclusion" {
            (r#"{"core":"#.into(), format!(",{stated},{end}}}\n"))
        } else {
            (r#"{"core":"#.into(), format!(",{end},{stated}}}\n"))
        }
    }

    fn wrap_in_envelope(self, core: Vec<u8>) -> Result<Sealed, Error> {
        let identity = self.identity(&core);
        let (before, after) = self.envelope_text(identity);
        let bytes = [before.as_bytes(), &core, after.as_bytes()].concat();
        canonical::check(&bytes)?;
        Ok(Sealed { identity, bytes })
    }

    /// Checks the envelope, and returns the recomputed identity and the text of the core.
    fn open_envelope(self, bytes: &[u8]) -> Result<(Id, &str), Error> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            core: &'a RawValue,
        }

        let (text, values) = canonical::check_and_count(bytes)?;
        // For a type with a flattened field, serde keeps every unknown member in memory. These two kinds flatten none.
        let is_long_list = [Self::MANIFEST, Self::REDACTION_SPEC].contains(&self);
        if values > MAX_VALUES && !is_long_list {
            return Err(Error::Rule("it holds more than the limit of 600,000 JSON values"));
        }
        let core = match self.field {
            Some(_) => {
                serde_json::from_str::<Envelope<'_>>(text).map_err(|_| Error::WrongKeys(self.schema))?.core.get()
            }
            None => text.trim_ascii_end(),
        };
        let found = self.identity(core.as_bytes());
        let (before, after) = self.envelope_text(found);
        if text.strip_prefix(&before).and_then(|rest| rest.strip_suffix(&after)) == Some(core) {
            return Ok((found, core));
        }
        match self.stated_identity(text) {
            Some(stated) if stated != found => Err(Error::WrongIdentity { stated: stated.to_string(), found }),
            _ => Err(Error::WrongKeys(self.schema)),
        }
    }

    /// Returns the identity that a faulty envelope states, for use in the error message.
    fn stated_identity(self, text: &str) -> Option<Id> {
        let (_, rest) = text.rsplit_once(&format!(r#""{}":""#, self.field?))?;
        rest.split('"').next()?.parse().ok()
    }
}

pub fn seal<T: Core>(core: &T) -> Result<Sealed, Error> {
    match core.broken_rule() {
        Some(rule) => Err(Error::Rule(rule)),
        None => T::KIND.wrap_in_envelope(T::KIND.canonical_core(core, T::FIXED)?),
    }
}

/// Checks a record's file, and returns its recomputed identity and its fields.
pub fn open<T: Core>(bytes: &[u8]) -> Result<(Id, T), Error> {
    let (identity, text) = T::KIND.open_envelope(bytes)?;
    let core: T = serde_json::from_str(text)?;
    if let Some(rule) = core.broken_rule() {
        return Err(Error::Rule(rule));
    }
    T::KIND.require_core(text, &core, T::FIXED)?;
    Ok((identity, core))
}
