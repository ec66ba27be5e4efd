//! Appending content that a person or an agent hands in, as a DECLARED event.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use serde_json::{Value, json};
use tapstone_adapters::secrets::Scanner;
use tapstone_core::{
    Artifact, Hasher, Id, Retention, canonical, envelope,
    event::{self, McpReceived, Typed},
};
use tapstone_store::{Appended, Clock, Content, Ledger, random_tag};

use crate::error::{Error, refuse};

/// Who declares some content, and what they say it is. The actor and operation go into a line, which cannot be erased.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub actor: Option<String>,
    pub operation: Option<String>,
    /// The name of the file that the content came from.
    pub name: Option<String>,
    pub session: Option<String>,
    pub digest_only: bool,
}

/// Hashes `bytes` of any size, spooling them if they are to be kept.
pub(crate) fn hash_and_spool(
    ledger: &Ledger,
    bytes: impl Read,
    digest_only: bool,
) -> Result<(Artifact, Option<(Id, Content)>), Error> {
    let mut spool = (!digest_only).then(|| ledger.spool()).transpose()?;
    let copied = match &mut spool {
        Some(spool) => Hasher::copy(bytes, spool),
        None => Hasher::copy(bytes, &mut io::sink()),
    };
    let hasher = copied.map_err(|cause| Error::Refused(format!("cannot take in the content: {cause}")))?;
    let id = hasher.id();
    let len = hasher.count();
    let retention = if digest_only { Retention::DigestOnly } else { Retention::Content };
    Ok((Artifact::new(id, len, retention), spool.map(|file| (id, Content::Spooled { file: Arc::new(file), len }))))
}

/// Masks secrets in a name, because the name goes into a line and lines cannot be erased.
pub(crate) fn without_secrets(name: String) -> String {
    Scanner::default().mask(&name).into_owned()
}

/// Appends `bytes` as a DECLARED event. Returns the appended event and the hash of the bytes.
pub fn record(root: &Path, declaration: &Declaration, bytes: impl Read) -> Result<(Appended, Id), Error> {
    let Declaration { actor, operation, name, session, digest_only } = declaration.clone();
    if [&actor, &operation].into_iter().flatten().any(|name| name.is_empty() || name.len() > 255) {
        return refuse("an actor or operation is a name of 1 to 255 bytes");
    }
    let [actor, operation, session] = [actor, operation, session].map(|name| name.map(without_secrets));
    let ledger = Ledger::create(root)?;
    let (content, kept) = hash_and_spool(&ledger, bytes, digest_only)?;
    let mut event = event::Declaration {
        declared_actor: actor,
        declared_operation: operation,
        content: Some(content),
        ..Default::default()
    };
    let mut contents = Vec::from_iter(kept);
    if let Some(name) = name {
        let artifact = Artifact::of(name.as_bytes());
        event.name = Some(artifact);
        contents.push((artifact.id, name.into_bytes().into()));
    }
    let event = event.entry(Clock::start().now());
    Ok((tapstone_store::append(&ledger, event, contents, session.as_deref())?, content.id))
}

/// Appends an MCP caller's declaration and a receipt for it. Returns the declaration's identity and both events.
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
        return refuse(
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
    let receipt = canonical::encode(&receipt).map_err(envelope::Error::from)?;
    let receipt_artifact = Artifact::of(&receipt);
    let event = McpReceived {
        declaration: Some(declared.event),
        declared: Some(Artifact { retention: Retention::DigestOnly, ..Artifact::of(&bytes) }),
        receipt: Some(receipt_artifact),
    };
    let event = event.entry(Clock::start().now());
    let received =
        tapstone_store::append(&Ledger::create(root)?, event, vec![(receipt_artifact.id, receipt.into())], None)?;
    Ok((id, [declared, received]))
}
