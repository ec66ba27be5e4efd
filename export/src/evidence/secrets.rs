//! Refusing to export a secret. Evidence must be exact, so it cannot be masked as a view is.

use tapstone_adapters::{secrets::Scanner, terminal::short_id};
use tapstone_analysis::{Entry, Reader};

use crate::Error;

const MAX_LISTED: usize = 20;

/// Fails if an entry with one of these `seq`s holds a secret. Without a scanner, nothing is checked.
pub(crate) fn refuse_secrets(
    reader: &mut Reader,
    scanner: Option<&Scanner>,
    entries: impl IntoIterator<Item = u64>,
) -> Result<(), Error> {
    let Some(scanner) = scanner else { return Ok(()) };
    let holders = tapstone_analysis::secrets_in(reader, scanner, entries)?;
    let mut lines = Vec::new();
    for (entry, secret) in holders.iter().take(MAX_LISTED) {
        let id = entry.id().map(short_id);
        let place = match (entry, id) {
            (Entry::Exchange(_), Some(id)) => format!("exchange {id}"),
            (_, Some(id)) => format!("run {id}"),
            _ => format!("record {}", entry.seq()),
        };
        lines.push(secret.as_ref().map_or(format!("  {place}"), |secret| format!("  {place}: {}", secret.heading())));
    }
    if holders.len() > MAX_LISTED {
        lines.push(format!("  and {} more", holders.len() - MAX_LISTED));
    }
    if lines.is_empty() { Ok(()) } else { Err(Error::Secrets(lines.join("\n"))) }
}
