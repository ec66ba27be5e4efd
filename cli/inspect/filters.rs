//! The flags that choose exchanges, the same for every command.

use tapstone_query::{Filter, Outcome, Pattern, Period, StatusRange};

use crate::exit::{Result, Usage, usage};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// From this time: 2h, yesterday, 14:02, 2026-12-24 or RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to the end of this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Calls to this model; * matches anything
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    model: Vec<Pattern>,
    /// Requests to this host, with or without its port
    #[arg(long, value_delimiter = ',')]
    host: Vec<Pattern>,
    /// Paths that start like this
    #[arg(long = "path", id = "path_filter", value_name = "PATH")]
    path: Vec<Pattern>,
    /// Such as 404 or 5xx
    #[arg(long, value_delimiter = ',')]
    status: Vec<StatusRange>,
    /// complete, failed or open
    #[arg(long, value_delimiter = ',')]
    outcome: Vec<Outcome>,
    /// Runs with this --session
    #[arg(long, value_name = "NAME", alias = "session-id")]
    session: Option<String>,
}

impl Filters {
    pub fn read(&self) -> Result<Filter> {
        let period =
            Period::parse(self.since.as_deref(), self.until.as_deref(), &jiff::ZonedDateTime::now()).map_err(Usage)?;
        if period.is_backwards() {
            return usage("--since is later than --until, so nothing could match; swap them");
        }
        Ok(self.within(period))
    }

    /// As they were typed.
    pub fn times(&self) -> [Option<&str>; 2] {
        [self.since.as_deref(), self.until.as_deref()]
    }

    pub fn within(&self, period: Period) -> Filter {
        let mut filter = Filter::default();
        (filter.period, filter.session) = (period, self.session.clone());
        (filter.models, filter.hosts, filter.paths) = (self.model.clone(), self.host.clone(), self.path.clone());
        (filter.statuses, filter.outcomes) = (self.status.clone(), self.outcome.clone());
        filter
    }
}

/// The flags of a command that only lists.
#[derive(clap::Args)]
pub struct Listing {
    /// One JSON object a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub filters: Filters,
}
