//! The flags that choose exchanges, the same for every command.

use tapstone_analysis::{BadFilter, Filter};

use crate::exit::{Result, Usage};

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
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
    /// Requests to this host, with or without its port
    #[arg(long)]
    host: Vec<String>,
    /// Paths that start like this
    #[arg(long = "path", id = "path_filter", value_name = "PATH")]
    path: Vec<String>,
    /// Such as 404 or 5xx
    #[arg(long)]
    status: Vec<String>,
    /// complete, failed or open
    #[arg(long)]
    outcome: Vec<String>,
    /// Runs with this --session
    #[arg(long, value_name = "NAME", alias = "session-id")]
    session: Option<String>,
    /// Only model calls
    #[arg(long)]
    calls: bool,
    /// Calls with this warning, such as prompt-cut, or with any
    #[arg(long, value_name = "WORD")]
    warning: Vec<String>,
    #[command(flatten)]
    callers: Callers,
}

/// The filters that choose what `erase` takes, without `--secrets` too.
#[derive(clap::Args)]
struct Callers {
    /// The calls of a conversation, by its id from `tapstone conversations`
    #[arg(long, value_name = "ID")]
    conversation: Vec<String>,
    /// Requests that name this user; * matches anything
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Requests with this User-Agent, or a product in it; * matches anything
    #[arg(long, value_name = "NAME")]
    app: Vec<String>,
    /// Requests from this address; * matches anything
    #[arg(long, value_name = "ADDR")]
    client: Vec<String>,
}

impl Callers {
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let flags =
            [("conversation", &self.conversation), ("user", &self.user), ("app", &self.app), ("client", &self.client)];
        flags.into_iter().flat_map(|(name, values)| values.iter().map(move |value| (name, &**value)))
    }
}

impl Filters {
    /// Returns the filter, and reports a bad value as wrong usage.
    pub fn read(&self) -> Result<Filter> {
        Ok(self.parse().map_err(|refusal| Usage(refusal.to_string()))?)
    }

    pub fn is_given(&self) -> bool {
        self.pairs().next().is_some()
    }

    pub fn names_only_callers(&self) -> bool {
        self.pairs().count() == self.callers.pairs().count()
    }

    pub fn parse(&self) -> std::result::Result<Filter, BadFilter> {
        Filter::parse(self.pairs())
    }

    /// Returns `--since` and `--until` as typed, and a filter of the other flags. A provtrail file has its own rules
    /// for times.
    pub fn with_times_apart(&self) -> Result<([Option<&str>; 2], Filter)> {
        let rest = Filter::parse(self.pairs().filter(|(name, _)| !["since", "until"].contains(name)));
        Ok(([self.since.as_deref(), self.until.as_deref()], rest.map_err(|refusal| Usage(refusal.to_string()))?))
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let flags = [
            ("since", self.since.as_slice()),
            ("until", self.until.as_slice()),
            ("session", self.session.as_slice()),
            ("model", &self.model),
            ("host", &self.host),
            ("path", &self.path),
            ("status", &self.status),
            ("outcome", &self.outcome),
            ("warning", &self.warning),
        ];
        let own = flags.into_iter().flat_map(|(name, values)| values.iter().map(move |value| (name, &**value)));
        own.chain(self.callers.pairs()).chain(self.calls.then_some(("calls", "true")))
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
