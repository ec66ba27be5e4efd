//! Events that say what was done with the evidence, or what somebody handed in.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use serde_json::{Value, json};
use tapstone_core::{
    Artifact, Draft, Id, Observed, Operation, Retention, canonical,
    operations::{ACTOR, EXPORT, MCP_RECEIVED, RECORD},
};
use tapstone_store::{Appended, Clock, Content, Ledger, random_tag};

use crate::{Error, at, stage::copy_and_hash};

/// Who says so and what it is, in their own words. Both go into a line, which can never be erased.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub actor: Option<String>,
    pub operation: Option<String>,
    /// A file's name.
    pub name: Option<String>,
    pub session: Option<String>,
    pub digest_only: bool,
}

pub(crate) fn append(
    root: &Path,
    operation: Operation<Observed>,
    destination: &Path,
    describe: impl FnOnce(Draft<Observed>) -> Draft<Observed>,
) -> Result<(), Error> {
    let place = std::path::absolute(destination).map_err(at(destination))?.into_os_string().into_encoded_bytes();
    let artifact = Artifact::of(&place);
    let entry = describe(Draft::new(operation, ACTOR, Clock::start().now())).output("destination", artifact).finish();
    Ok(tapstone_store::append(&Ledger::create(root)?, vec![entry], &[(artifact.id, place.into())], None).map(drop)?)
}

/// Appends that a view in `format`, which is no evidence itself, was written to `destination`.
pub fn note(root: &Path, format: &'static str, destination: &Path) -> Result<(), Error> {
    append(root, EXPORT, destination, |draft| draft.fact("format", format))
}

/// Hashes `bytes` of any size, spooling them if they are to be kept.
pub(crate) fn take_in(
    ledger: &Ledger,
    bytes: impl Read,
    digest_only: bool,
) -> Result<(Artifact, Option<(Id, Content)>), Error> {
    let mut spool = (!digest_only).then(|| ledger.spool()).transpose()?;
    let copied = match &mut spool {
        Some(spool) => copy_and_hash(bytes, spool),
        None => copy_and_hash(bytes, &mut io::sink()),
    };
    let hasher = copied.map_err(|cause| Error::Refused(format!("cannot take in the content: {cause}")))?;
    let (id, len, retention) =
        (hasher.id(), hasher.count(), if digest_only { Retention::DigestOnly } else { Retention::Content });
    Ok((Artifact { id, len, retention }, spool.map(|file| (id, Content::Spooled { file: Arc::new(file), len }))))
}

/// Appends `bytes` as a DECLARED event, and returns it with their identity.
pub fn record(root: &Path, declaration: &Declaration, bytes: impl Read) -> Result<(Appended, Id), Error> {
    let Declaration { actor, operation, name, session, digest_only } = declaration.clone();
    if [&actor, &operation].into_iter().flatten().any(|name| name.is_empty() || name.len() > 255) {
        return crate::refuse("an actor or operation is a name of 1 to 255 bytes");
    }
    let ledger = Ledger::create(root)?;
    let (content, kept) = take_in(&ledger, bytes, digest_only)?;
    let name = name.map(|name| (Artifact::of(name.as_bytes()), name.into_bytes()));
    let draft =
        Draft::new(RECORD, ACTOR, Clock::start().now()).claim("declared_actor", tapstone_core::Claim::new(actor));
    let draft = draft.claim("declared_operation", tapstone_core::Claim::new(operation)).output("content", content);
    let entry = draft.output("name", name.as_ref().map(|(artifact, _)| *artifact)).finish();
    let contents = Vec::from_iter(kept.into_iter().chain(name.map(|(artifact, bytes)| (artifact.id, bytes.into()))));
    Ok((tapstone_store::append(&ledger, vec![entry], &contents, session.as_deref())?[0], content.id))
}

/// Appends what an MCP caller declared, and that we received it. Returns the declaration's identity and both events.
pub fn record_for_caller(
    root: &Path,
    actor: &str,
    operation: &str,
    value: &Value,
    retains: bool,
) -> Result<(Id, [Appended; 2]), Error> {
    let declared =
        json!({"actor": actor, "operation": operation, "schema": "provenance.mcp-declaration.v1", "value": value});
    let Ok(bytes) = canonical::encode(&declared) else {
        return crate::refuse(
            "value may hold only whole numbers up to 2^53, nested at most 99 deep; write a fraction as a string",
        );
    };
    let declaration = Declaration {
        actor: Some(actor.into()),
        operation: Some(operation.into()),
        digest_only: !retains,
        ..Declaration::default()
    };
    let (declared, id) = record(root, &declaration, &bytes[..])?;
    let invocation_id = format!("{}{}", random_tag(), random_tag());
    let receipt = json!({"declaration_identity": id, "interface": "provenance-mcp:stdio/v1", "invocation_id": invocation_id, "schema": "provenance.mcp-receipt.v1"});
    let receipt = canonical::encode(&receipt).map_err(tapstone_core::envelope::Error::from)?;
    let (of_receipt, input) =
        (Artifact::of(&receipt), Artifact { retention: Retention::DigestOnly, ..Artifact::of(&bytes) });
    let draft = Draft::new(MCP_RECEIVED, ACTOR, Clock::start().now()).fact("declaration", declared.event);
    let entry = draft.input("declaration", input).output("receipt", of_receipt).finish();
    Ok((
        id,
        [
            declared,
            tapstone_store::append(&Ledger::create(root)?, vec![entry], &[(of_receipt.id, receipt.into())], None)?[0],
        ],
    ))
}
