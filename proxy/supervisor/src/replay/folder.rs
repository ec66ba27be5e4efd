//! `tapstone run --recordings`: what it records, and its summary.

use tapstone_adapters::terminal;
use tapstone_config::Sources;
use tapstone_replay::{Folder, Record, Report};

use crate::{
    console,
    error::{Result, failed},
};

const MAX_NAMED: usize = 50;

/// Returns what a folder records unless the user says otherwise: nothing in CI, and elsewhere what is missing.
pub fn default_record(sources: &Sources) -> Record {
    let is_ci = sources.variable("CI").is_some_and(|value| !["0", "false"].contains(&&*value.to_ascii_lowercase()));
    if is_ci { Record::None } else { Record::Missing }
}

/// Prints the summary, and deletes unused files if that was asked for and is safe. Returns whether the command made any
/// request, and whether there was no miss or failure.
pub(crate) fn sum_up(
    folder: &Folder,
    report: &Report,
    has_passed: bool,
    request: &ReplayOptions<'_>,
) -> Result<(bool, bool)> {
    let was_asked = !report.used.is_empty() || report.missed > 0;
    let is_sound = report.missed == 0 && report.failures.is_empty();
    let drops = request.drops_unused && has_passed && is_sound && was_asked;
    if drops {
        for path in &report.unused {
            folder.remove(path).map_err(|error| failed(format!("cannot delete {}: {error}", path.display())))?;
        }
    }
    let fate = if drops { "dropped" } else { "unused" };
    report.warnings.iter().for_each(console::warn);
    name("recorded", report.recorded.iter().cloned());
    name("missed", report.misses.iter().map(|(request, _)| request.clone()));
    name(fate, report.unused.iter().map(|path| path.display().to_string()));
    report.failures.iter().for_each(|failure| console::note(format!("FAILED: {failure}")));

    let unchanged = if report.unchanged > 0 { format!(" and {} unchanged", report.unchanged) } else { String::new() };
    console::note(format!(
        "replayed {}; {} recorded{unchanged}, {} missed, {} {fate}",
        terminal::count(report.replayed, "answer"),
        report.recorded.len(),
        report.missed,
        report.unused.len(),
    ));
    if request.drops_unused && !drops && !report.unused.is_empty() {
        console::note("no recording was deleted, since the command failed or made no request");
    }
    Ok((was_asked, is_sound))
}

fn name(what: &str, items: impl ExactSizeIterator<Item = String>) {
    let more = items.len().saturating_sub(MAX_NAMED);
    items.take(MAX_NAMED).for_each(|item| console::note(format!("{what} {}", terminal::inline(&item))));
    if more > 0 {
        console::note(format!("{what} {more} more"));
    }
}

/// What the flags of `run` ask of its replay.
pub struct ReplayOptions<'a> {
    pub passed: &'a [String],
    pub sets_base_urls: bool,
    pub is_verbose: bool,
    /// The folder of recordings that the answers come from, or `None` for a ledger.
    pub folder: Option<&'a Folder>,
    pub drops_unused: bool,
}
