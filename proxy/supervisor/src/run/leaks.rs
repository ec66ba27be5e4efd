//! The secrets in the summary of `tapstone run`.

use std::{path::Path, sync::mpsc, time::Duration};

use tapstone_adapters::{secrets::Scanner, terminal};
use tapstone_analysis::{Filter, Leak, Leaks, Reader};
use tapstone_core::Tag;

use crate::console;

/// The search is given up after this long, since the user is waiting for the shell's prompt.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NAMED: usize = 3;

/// Warns of secrets in the requests of `run`, which began at the record `first_seq`. `flags` select the run's session
/// in the command that is suggested.
pub(crate) fn mention(ledger: &Path, scanner: Scanner, run: Tag, first_seq: u64, flags: &str) {
    let command = format!("tapstone search --secrets{flags}");
    let found = match search_with_timeout(ledger, scanner, run, first_seq) {
        Ok(leaks) if leaks.found.is_empty() => return,
        Ok(leaks) => leaks.found,
        Err(why) => {
            return console::note(format!("the requests were not searched for secrets ({why}); try: {command}"));
        }
    };
    let mut names: Vec<String> = found.iter().take(MAX_NAMED).map(Leak::heading).collect();
    if found.len() > MAX_NAMED {
        names.push("and more".into());
    }
    let count = terminal::count(found.len() as u64, "secret");
    let destination =
        if found.iter().all(|leak| leak.first.is_model_call()) { "to a model" } else { "out in requests" };
    console::warn(format!("{count} went {destination}: {}. To see how: {command}", names.join(", ")));
}

fn search_with_timeout(ledger: &Path, scanner: Scanner, run: Tag, first_seq: u64) -> Result<Leaks, String> {
    let ledger = ledger.to_owned();
    let (sender, outcome) = mpsc::sync_channel(1);
    let search =
        move || tapstone_analysis::leaks(&mut Reader::open_run(&ledger, run, first_seq)?, &scanner, &Filter::default());
    std::thread::Builder::new().spawn(move || sender.send(search()).is_ok()).map_err(|error| error.to_string())?;
    outcome.recv_timeout(TIMEOUT).map_err(|_| "it was taking too long")?.map_err(|error| error.to_string())
}
