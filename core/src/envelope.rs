//! Record identities, and the three-key envelope in which PROVENANCE stores a record.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{Hasher, Id, canonical};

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
            pub const ALL: &[Self] = &[$(Self::$name),*];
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

    /// The first rule that the field types cannot hold and that this value breaks.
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
    /// The identity of the record whose canonical core, less its final LF, is `core`.
    pub fn identity(self, core: &[u8]) -> Id {
        Hasher::default().update(self.domain.as_bytes()).update(b"\0").update(core).update(b"\n").id()
    }

    pub fn seal_fields(self, mut fields: Map<String, Value>) -> Result<Sealed, Error> {
        fields.insert("canonicalization".into(), canonical::NAME.into());
        fields.insert("schema".into(), self.schema.into());
        let core = canonical::encode(&fields)?;
        let identity = self.identity(core.trim_ascii_end());
        let bytes = match self.field {
            Some(field) => canonical::encode(&json!({"core": fields, field: identity, "self_hash_exclusion": field}))?,
            None => core,
        };
        Ok(Sealed { identity, bytes })
    }

    /// Checks a record's file and returns its recomputed identity and its fields.
    pub fn open_fields(self, bytes: &[u8]) -> Result<(Id, Map<String, Value>), Error> {
        let file: Map<String, Value> = canonical::decode(bytes)?;
        let core = if self.field.is_some() { file.get("core").and_then(Value::as_object) } else { Some(&file) };
        let mut fields = core.cloned().ok_or(Error::WrongKeys(self.schema))?;
        fields.remove("canonicalization");
        fields.remove("schema");
        let sealed = self.seal_fields(fields.clone())?;
        if sealed.bytes == bytes {
            return Ok((sealed.identity, fields));
        }
        match self.field.and_then(|field| file.get(field)?.as_str()) {
            Some(stated) if stated != sealed.identity.to_string() => {
                Err(Error::WrongIdentity { stated: stated.into(), found: sealed.identity })
            }
            _ => Err(Error::WrongKeys(self.schema)),
        }
    }
}

pub fn seal<T: Core>(core: &T) -> Result<Sealed, Error> {
    match (core.broken_rule(), serde_json::to_value(core)?) {
        (Some(rule), _) => Err(Error::Rule(rule)),
        (None, Value::Object(mut fields)) => {
            fields.extend(T::FIXED.iter().map(|&(key, value)| (key.into(), value.into())));
            T::KIND.seal_fields(fields)
        }
        (None, _) => Err(Error::WrongKeys(T::KIND.schema)),
    }
}

pub fn open<T: Core>(bytes: &[u8]) -> Result<(Id, T), Error> {
    let (identity, fields) = T::KIND.open_fields(bytes)?;
    let core = serde_json::from_value(Value::Object(fields))?;
    // Sealing again catches what serde forgives: an unknown key, or a null one left out.
    if seal(&core)?.identity == identity { Ok((identity, core)) } else { Err(Error::WrongKeys(T::KIND.schema)) }
}
