//! The one set of filters. They are applied to entries, so nothing typed ever becomes SQL.

use std::{convert::Infallible, str::FromStr};

use tapstone_adapters::model::resolved_path;
use tapstone_core::Tag;
use wildmatch::WildMatchPattern;

use crate::{Entry, Exchange, Outcome, Period};

/// Text in which `*` stands for anything.
#[derive(Clone, Debug)]
pub struct Pattern(String, WildMatchPattern<'*', '\0'>);

/// A status such as `404`, or a class such as `5xx`.
#[derive(Clone, Copy, Debug)]
pub struct StatusRange(u16, u16);

/// An empty list admits everything; otherwise any one of its items must match.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    pub period: Period,
    pub session: Option<String>,
    pub models: Vec<Pattern>,
    pub hosts: Vec<Pattern>,
    pub paths: Vec<Pattern>,
    pub statuses: Vec<StatusRange>,
    pub outcomes: Vec<Outcome>,
    pub ids: Vec<Tag>,
    /// For paging: only entries whose `seq` is lower.
    pub before: Option<u64>,
}

/// Why a filter was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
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
    /// It asks about something that is not known.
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
    /// To Ollama, `smol` and `smol:latest` are one model.
    pub fn matches_model(&self, model: &str) -> bool {
        let bare = model.strip_suffix(":latest").unwrap_or(model);
        self.1.matches(bare) || self.1.matches(&format!("{bare}:latest"))
    }

    /// With or without the scheme and the port.
    fn matches_origin(&self, origin: &str) -> bool {
        let (scheme, authority) = origin.split_once("://").unwrap_or(("", origin));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port),
            _ => (authority, if scheme == "https" { "443" } else { "80" }),
        };
        let host = host.trim_end_matches('.');
        let forms = [origin, &format!("{origin}/"), &format!("{host}:{port}"), host, host.trim_matches(['[', ']'])];
        forms.iter().any(|form| self.1.matches(form))
    }

    /// As the start of the path, as it was sent or as a server would route it. It need not have its first slash.
    fn matches_path(&self, target: &str) -> bool {
        let start = WildMatchPattern::<'*', '\0'>::new(&format!("{}*", self.0));
        let routed = resolved_path(target.split(['?', '#']).next().unwrap_or_default());
        [target, &routed, &routed.to_lowercase()]
            .iter()
            .any(|path| start.matches(path) || start.matches(path.trim_start_matches('/')))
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
    /// A gap may hide any kind of exchange, so only time and session rule it out. Runs are never listed.
    pub fn admits(&self, entry: &Entry) -> bool {
        self.covers(entry)
            && match entry {
                Entry::Exchange(exchange) => self.judge(exchange, false) == Match::Yes,
                Entry::Gap(_) => true,
                Entry::Run(_) | Entry::Event(_) => false,
            }
    }

    /// The names that [`Self::parse`] takes.
    pub const NAMES: [&str; 8] = ["since", "until", "session", "model", "host", "path", "status", "outcome"];

    /// The one way from what people type to a filter. A name may be repeated. Commas separate models, hosts,
    /// statuses and outcomes.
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
                _ => return Err(BadFilter::UnknownName(name.into())),
            }
        }
        filter.period = Period::parse(since, until, &jiff::ZonedDateTime::now()).map_err(BadFilter::Time)?;
        if filter.period.is_backwards() { Err(BadFilter::Backwards) } else { Ok(filter) }
    }

    /// From the fields of a form, in which a blank one asks nothing, others are none of ours, and paths come as a list.
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut filled = Vec::new();
        for (name, value) in pairs.into_iter().filter(|(name, _)| Self::NAMES.contains(name)) {
            let values = if name == "path" { value.split(',').collect() } else { vec![value] };
            filled.extend(values.into_iter().filter(|value| !value.trim().is_empty()).map(|value| (name, value)));
        }
        Self::parse(filled).map_err(|refusal| refusal.to_string())
    }

    /// Without all that chooses among exchanges.
    pub(crate) fn period_and_session(&self) -> Self {
        Self { period: self.period, session: self.session.clone(), before: self.before, ..Self::default() }
    }

    /// Whether it chooses by anything but time and session.
    pub fn picks_exchanges(&self) -> bool {
        !(self.models.is_empty()
            && self.hosts.is_empty()
            && self.paths.is_empty()
            && self.statuses.is_empty()
            && self.outcomes.is_empty()
            && self.ids.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.picks_exchanges() && self.period == Period::default() && self.session.is_none()
    }

    /// Whether it lies in the period and the session.
    pub fn covers(&self, entry: &Entry) -> bool {
        self.before.is_none_or(|before| entry.seq() < before)
            && self.period.overlaps(entry.span())
            && self.session.as_deref().is_none_or(|session| entry.session() == Some(session))
    }

    /// With `is_a_tunnel`, the question is about the requests inside it, of which only the host is known.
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
        let matches = [
            any(&self.ids, Some(exchange.id), |wanted, id| *wanted == id),
            any(&self.hosts, exchange.origin.as_deref(), Pattern::matches_origin),
            any(&self.paths, target, Pattern::matches_path),
            any(&self.models, exchange.model.as_deref(), Pattern::matches_model),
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
