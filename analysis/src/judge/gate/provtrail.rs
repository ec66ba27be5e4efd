//! The gate on a plain provtrail file, which holds declared sources and nothing else.

use tapstone_provtrail::{Error, Ledger, Window};

use super::{GateReport, Presence, Requirements};
use crate::rows::Filter;

impl GateReport {
    /// Reads the two times strictly as RFC 3339, so that a script gets the state that provtrail would give it.
    pub fn of_provtrail_file(
        file: &Ledger,
        [since, until]: [Option<&str>; 2],
        filter: &Filter,
        requirements: &Requirements,
    ) -> Result<Self, Error> {
        if !requirements.assertions.is_empty() || filter.picks_exchanges() {
            let reason = "a plain provtrail file holds only declarations, so nothing in it was observed";
            return Ok(Self::new(Presence::Unknown, reason, None));
        }
        let since = since.map(Window::time).transpose()?;
        let until = until.map(Window::time).transpose()?;
        Ok(Self::of_provtrail_window(file, &Window { since, until, session_id: filter.session.clone() }))
    }

    pub fn of_provtrail_window(file: &Ledger, window: &Window) -> Self {
        if !file.path().is_file() {
            return Self::new(Presence::Unknown, format!("there is no file {}", file.path().display()), None);
        }
        match file.find(window) {
            Err(error) => Self::new(Presence::Unknown, error, None),
            Ok((Some(seq), _)) => {
                Self::new(Presence::Present, format!("the ledger verifies, and record {seq} matches"), Some(seq))
            }
            Ok((None, count)) => Self::new(
                Presence::Missing,
                format!("the ledger verifies, and none of its {count} records matches"),
                None,
            ),
        }
    }
}
