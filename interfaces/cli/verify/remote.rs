//! `tapstone verify` on a store's URL.

use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_export::remote;
use tapstone_verify::{Options, Report, tlog::Published};

use crate::{
    exit::{self, Result},
    open, verification,
};

/// What `verify URL --json` prints for each ledger.
#[derive(serde::Serialize)]
struct StoredReport<'a> {
    #[serde(flatten)]
    report: &'a Report,
    url: &'a str,
}

/// Verifies each ledger at `url` by copying it to a temporary folder, so that nothing is taken on the store's word.
pub fn verify(settings: &Settings, url: &str, options: &Options, published: &[Published], as_json: bool) -> Result {
    let store = open::store(url, settings)?;
    let of_exports = [&options.signature, &options.git_anchor, &options.git_repo, &options.package, &options.transfer];
    if (!options.signers.is_empty() && published.is_empty()) || of_exports.iter().any(|given| given.is_some()) {
        return exit::usage("a store holds ledgers, which have no signature or package to check; use --expect");
    }
    let folders = remote::ledgers_at(&store)?;
    if folders.len() > 1 && !(options.expect.is_empty() && published.is_empty()) {
        return exit::usage("an anchor or a checkpoint is of one ledger; give that ledger's URL, as `push` printed it");
    }
    let mut all_ok = !folders.is_empty();
    for folder in folders {
        let copy = tapstone_store::Scratch::new()?;
        let url = store.url_of(&folder);
        let unsigned = Options { signers: Vec::new(), ..options.clone() };
        let mut report = remote::pull(&store, &folder, copy.path(), remote::Wanted::Readable, &unsigned)?.report;
        if report.ok && !published.is_empty() {
            let skips_content = report.dimensions.artifacts == tapstone_verify::Verdict::Unknown;
            report =
                verification::verify_against(copy.path(), &Options { skips_content, ..options.clone() }, published)?;
        }
        all_ok &= report.ok;
        exit::print(|out| {
            if as_json {
                terminal::json(out, &StoredReport { report: &report, url: &url })
            } else {
                writeln!(out, "{}", terminal::inline(&url)).and_then(|()| verification::print(out, &report))
            }
        })?;
    }
    Ok(exit::passed(all_ok))
}
