//! The filter that every interface uses. It is applied to decoded entries, so nothing that a user types becomes SQL.

use std::{convert::Infallible, str::FromStr};

use tapstone_adapters::model::{resolved_path, split_origin};
use tapstone_core::Tag;
use wildmatch::WildMatchPattern;

use super::{
    entry::Entry,
    exchange::{Exchange, Outcome},
    period::Period,
    warning::WarningKind,
};

/// Text in which `*` stands for anything.
#[derive(Clone, Debug)]
pub struct Pattern(String, WildMatchPattern<'*', '\0'>);

/// A status such as `404`, or a class such as `5xx`.
#[derive(Clone, Copy, Debug)]
pub struct StatusRange(u16, u16);

/// The range of ids that start with the same digits.
#[derive(Clone, Copy, Debug)]
pub struct IdPrefix {
    pub first: Tag,
    pub last: Tag,
}

/// Chooses entries. An empty list admits everything, and a filled list needs any one of its items to match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub period: Period,
    pub session: Option<String>,
    pub models: Vec<Pattern>,
    pub hosts: Vec<Pattern>,
    pub paths: Vec<Pattern>,
    pub statuses: Vec<StatusRange>,
    pub outcomes: Vec<Outcome>,
    pub ids: Vec<Tag>,
    pub conversations: Vec<IdPrefix>,
    pub users: Vec<Pattern>,
    pub apps: Vec<Pattern>,
    pub clients: Vec<Pattern>,
    pub warnings: Vec<WarningKind>,
    /// Only model calls match.
    pub only_calls: bool,
    /// Only entries whose `seq` is lower match, which serves for paging.
    pub before: Option<u64>,
}

/// Why a filter was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadFilter {
    #[error("{0}")]
    Time(String),
    #[error("--since is later than --until, so nothing could match; swap them")]
    Backwards,
    #[error("--{0} is empty, so nothing could match; give it a value, or leave it out")]
    Empty(String),
    #[error("--{name} {value:?}: {advice}")]
    Value { name: String, value: String, advice: String },
    #[error("there is no filter {0:?}")]
    UnknownName(String),
}

/// Whether a filter chooses an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    No,
    /// The filter asks about something that is not known of the exchange.
    Perhaps,
    Yes,
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.trim().into(), WildMatchPattern::new_case_insensitive(text.trim())))
    }
}

impl Pattern {
    /// Matches a model's name. As in Ollama, `smol` and `smol:latest` are one model.
    pub fn matches_model(&self, model: &str) -> bool {
        let bare = model.strip_suffix(":latest").unwrap_or(model);
        self.1.matches(bare) || self.1.matches(&format!("{bare}:latest"))
    }

    /// Matches a whole `User-Agent`, or the name of one of its products: `codex` matches `codex_cli_rs/0.5 (Linux)`.
    fn matches_app(&self, app: &str) -> bool {
        let products = app.split_whitespace().flat_map(|word| [word, word.split('/').next().unwrap_or(word)]);
        let family = app.split(|character: char| !character.is_alphanumeric()).next();
        products.chain([app, app_name(app)]).chain(family).any(|name| self.1.matches(name))
    }

    /// Matches an origin with or without its scheme and port.
    pub(crate) fn matches_origin(&self, origin: &str) -> bool {
        let (host, port) = split_origin(origin);
        let port = port.unwrap_or(if origin.starts_with("https://") { "443" } else { "80" });
        let host = host.trim_end_matches('.');
        let forms = [origin, &format!("{origin}/"), &format!("{host}:{port}"), host, host.trim_matches(['[', ']'])];
        forms.iter().any(|form| self.1.matches(form))
    }

    /// Matches the start of a path, as it was sent or as a server would route it. The pattern may omit the first slash.
    fn matches_path(&self, target: &str) -> bool {
        let start = WildMatchPattern::<'*', '\0'>::new(&format!("{}*", self.0));
        let routed = resolved_path(target.split(['?', '#']).next().unwrap_or_default());
        [target, &routed, &routed.to_lowercase()]
            .iter()
            .any(|path| start.matches(path) || start.matches(path.trim_start_matches('/')))
    }
}

/// Returns a `User-Agent` without its versions and comments.
pub(crate) fn app_name(app: &str) -> &str {
    let is_version = |at: &usize| {
        app[at + 1..]
            .trim_start_matches('v')
            .starts_with(|character: char| character.is_ascii_digit() || character == '(')
    };
    let end = app.match_indices(['/', ' ']).map(|(at, _)| at).find(is_version);
    end.map_or(app, |end| &app[..end])
}

impl IdPrefix {
    /// Returns `None` unless `digits` can start an id.
    pub(crate) fn of(digits: &str) -> Option<Self> {
        let filled =
            |digit: &str| format!("{digits}{}", digit.repeat(16usize.saturating_sub(digits.len()))).parse().ok();
        Some(Self { first: filled("0")?, last: filled("f")? })
    }
}

impl FromStr for IdPrefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MIN_DIGITS: usize = 4;
        let digits = text.trim().to_ascii_lowercase();
        Self::of(&digits).filter(|_| digits.len() >= MIN_DIGITS).ok_or("use an id from `tapstone conversations`")
    }
}

impl FromStr for StatusRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let with = |digit| text.replace('x', digit).parse().ok().filter(|status| (100..1000).contains(status));
        let range = with("0").zip(with("9")).filter(|_| !text.trim_end_matches('x').contains('x'));
        range.map(|(low, high)| Self(low, high)).ok_or("write a status such as 404, or a class such as 5xx")
    }
}

impl FromStr for Outcome {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |outcome: &Self| text.trim().eq_ignore_ascii_case(outcome.word());
        [Self::Complete, Self::Failed, Self::Open].into_iter().find(named).ok_or("use complete, failed or open")
    }
}

impl Filter {
    /// Returns whether `entry` matches. A gap may hide any kind of exchange, so only time and session rule it out. Runs
    /// and lone events never match.
    pub fn admits(&self, entry: &Entry) -> bool {
        self.covers(entry)
            && match entry {
                Entry::Exchange(exchange) => self.judge(exchange, false) == Match::Yes,
                Entry::Gap(_) => true,
                Entry::Run(_) | Entry::Event(_) => false,
            }
    }

    /// The names that [`Self::parse`] takes.
    pub const NAMES: &[&str] = &[
        "since",
        "until",
        "session",
        "model",
        "host",
        "path",
        "status",
        "outcome",
        "conversation",
        "user",
        "app",
        "client",
        "warning",
        "calls",
    ];

    /// Builds a filter from the names and values that a user typed. A name may be repeated. Commas separate models,
    /// hosts, statuses, outcomes, conversations, clients and warnings.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, BadFilter> {
        let mut filter = Self::default();
        let mut since = None;
        let mut until = None;
        for (name, value) in pairs {
            let items = || value.split(',');
            match name {
                _ if value.trim().is_empty() => return Err(BadFilter::Empty(name.into())),
                "since" => since = Some(value),
                "until" => until = Some(value),
                "session" => filter.session = Some(value.into()),
                "model" => add(&mut filter.models, name, items())?,
                "host" => add(&mut filter.hosts, name, items())?,
                "path" => add(&mut filter.paths, name, [value])?,
                "status" => add(&mut filter.statuses, name, items())?,
                "outcome" => add(&mut filter.outcomes, name, items())?,
                "conversation" => add(&mut filter.conversations, name, items())?,
                "user" => add(&mut filter.users, name, [value])?,
                "app" => add(&mut filter.apps, name, [value])?,
                "client" => add(&mut filter.clients, name, items())?,
                "warning" if value.trim().eq_ignore_ascii_case("any") => filter.warnings.extend(WarningKind::ALL),
                "warning" => add(&mut filter.warnings, name, items())?,
                "calls" => filter.only_calls = !["false", "0", "no"].contains(&value.trim()),
                _ => return Err(BadFilter::UnknownName(name.into())),
            }
        }
        filter.period = Period::parse(since, until, &jiff::ZonedDateTime::now()).map_err(BadFilter::Time)?;
        if filter.period.is_backwards() { Err(BadFilter::Backwards) } else { Ok(filter) }
    }

    /// Builds a filter from the fields of a form. Blank and unknown fields are ignored, and commas separate paths too.
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut filled = Vec::new();
        let is_ours = |name: &str| Self::NAMES.contains(&name);
        for (name, value) in pairs.into_iter().filter(|(name, _)| is_ours(name)) {
            let values = if name == "path" { value.split(',').collect() } else { vec![value] };
            filled.extend(values.into_iter().filter(|value| !value.trim().is_empty()).map(|value| (name, value)));
        }
        Self::parse(filled).map_err(|refusal| refusal.to_string())
    }

    /// Returns a filter with only this filter's period, session and paging.
    pub(crate) fn period_and_session(&self) -> Self {
        Self { period: self.period, session: self.session.clone(), before: self.before, ..Self::default() }
    }

    /// Returns whether the filter chooses by anything but time and session.
    pub fn picks_exchanges(&self) -> bool {
        let lists = [self.paths.len(), self.statuses.len(), self.ids.len()];
        self.needs_derived() || lists.iter().any(|count| *count > 0)
    }

    /// Returns whether the filter asks about something that is derived from the bodies.
    pub(crate) fn needs_derived(&self) -> bool {
        let of_callers = [self.users.len(), self.apps.len(), self.clients.len()];
        let of_calls =
            [self.hosts.len(), self.models.len(), self.outcomes.len(), self.conversations.len(), self.warnings.len()];
        self.only_calls || of_callers.iter().chain(&of_calls).any(|count| *count > 0)
    }

    pub fn is_empty(&self) -> bool {
        !self.picks_exchanges() && self.period == Period::default() && self.session.is_none()
    }

    /// Returns whether `entry` lies in the filter's period, session and page.
    pub fn covers(&self, entry: &Entry) -> bool {
        self.before.is_none_or(|before| entry.seq() < before)
            && self.period.overlaps(entry.span())
            && self.session.as_deref().is_none_or(|session| entry.session() == Some(session))
    }

    /// Compares an exchange with all but the period and session. With `is_a_tunnel`, the comparison is for the requests
    /// inside the tunnel, of which only the host is known.
    pub(crate) fn judge(&self, exchange: &Exchange, is_a_tunnel: bool) -> Match {
        fn any<T, V: Copy>(wanted: &[T], value: Option<V>, matches: impl Fn(&T, V) -> bool) -> Match {
            match value {
                _ if wanted.is_empty() => Match::Yes,
                Some(value) if wanted.iter().any(|item| matches(item, value)) => Match::Yes,
                Some(_) => Match::No,
                None => Match::Perhaps,
            }
        }
        let own = Some(exchange).filter(|_| !is_a_tunnel);
        let target = own.map(Exchange::target).filter(|target| !target.is_empty());
        let outcome = own.map(|exchange| exchange.outcome);
        // What a request does not name is known to be absent, if all of the request was there to be read.
        let is_read =
            !is_a_tunnel && exchange.erased.is_none() && exchange.omitted.is_none() && exchange.is_model_call();
        let declared = |found: Match| if found == Match::Perhaps && is_read { Match::No } else { found };
        let is_in = |start: &IdPrefix, id: Tag| (start.first..=start.last).contains(&id);
        let warnings = Some(&exchange.warnings).filter(|_| is_read || !exchange.warnings.is_empty());
        let models = exchange.notes.socket_calls.iter().map(|bill| &bill.model).chain([
            &exchange.model,
            &exchange.answered_model,
            &exchange.notes.source_model,
        ]);
        let of_model = |model: &Option<String>| any(&self.models, model.as_deref(), Pattern::matches_model);
        let mut advisors = exchange.notes.billing.iter().flat_map(|billing| &billing.other_models);
        let is_named = models.into_iter().any(|model| of_model(model) == Match::Yes)
            || advisors.any(|(model, _)| self.models.iter().any(|wanted| wanted.matches_model(model)));
        let of_host = |origin: &Option<String>| any(&self.hosts, origin.as_deref(), Pattern::matches_origin);
        let matches = [
            declared(any(&self.conversations, exchange.conversation, is_in)),
            declared(any(&self.users, exchange.user.as_deref(), |wanted, user| wanted.1.matches(user))),
            declared(any(&self.apps, exchange.app.as_deref(), Pattern::matches_app)),
            any(&self.clients, exchange.client.as_deref(), |wanted, client| wanted.1.matches(client)),
            any(&self.warnings, warnings, |wanted, warnings| warnings.contains(wanted)),
            match exchange.is_model_call() {
                false if self.only_calls && exchange.kind.is_some() => Match::No,
                false if self.only_calls => Match::Perhaps,
                _ => Match::Yes,
            },
            any(&self.ids, Some(exchange.id), |wanted, id| *wanted == id),
            if of_host(&exchange.remote_host) == Match::Yes { Match::Yes } else { of_host(&exchange.origin) },
            any(&self.paths, target, Pattern::matches_path),
            if is_named { Match::Yes } else { of_model(&exchange.model) },
            any(&self.outcomes, outcome, |wanted, outcome| *wanted == outcome),
            any(&self.statuses, own.and_then(|it| it.status), |range, status| (range.0..=range.1).contains(&status)),
        ];
        matches.into_iter().min().unwrap_or(Match::Yes)
    }
}

/// Adds `items` to the filter's list with this `name`. A stray comma adds nothing.
fn add<'a, T: FromStr<Err: ToString>>(
    list: &mut Vec<T>,
    name: &str,
    items: impl IntoIterator<Item = &'a str>,
) -> Result<(), BadFilter> {
    for item in items.into_iter().filter(|item| !item.trim().is_empty()) {
        let refuse =
            |advice: T::Err| BadFilter::Value { name: name.into(), value: item.into(), advice: advice.to_string() };
        list.push(item.parse().map_err(refuse)?);
    }
    if list.is_empty() { Err(BadFilter::Empty(name.into())) } else { Ok(()) }
}
