//! The one set of filters. They are applied to entries, so nothing typed ever becomes SQL.

use std::{convert::Infallible, str::FromStr};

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
        let forms = [origin, &format!("{origin}/"), &format!("{host}:{port}"), host, host.trim_matches(['[', ']'])];
        forms.iter().any(|form| self.1.matches(form))
    }

    /// As the start of the path, which need not be typed with its first slash.
    fn matches_path(&self, path: &str) -> bool {
        let start = WildMatchPattern::<'*', '\0'>::new(&format!("{}*", self.0));
        start.matches(path) || start.matches(path.trim_start_matches('/'))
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
                Entry::Exchange(exchange) => self.describes(exchange),
                Entry::Gap(_) => true,
                Entry::Run(_) | Entry::Event(_) => false,
            }
    }

    /// From the names and values of the command line's filters. An error says what is wrong with one.
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        fn list<T: FromStr<Err: ToString>>(text: &str) -> Result<Vec<T>, String> {
            text.split(',').map(|item| item.parse().map_err(|error: T::Err| error.to_string())).collect()
        }
        let (mut filter, mut since, mut until) = (Self::default(), None, None);
        for (name, value) in pairs.into_iter().filter(|(_, value)| !value.trim().is_empty()) {
            match name {
                "since" => since = Some(value),
                "until" => until = Some(value),
                "session" => filter.session = Some(value.into()),
                "model" => filter.models = list(value)?,
                "host" => filter.hosts = list(value)?,
                "path" => filter.paths = list(value)?,
                "status" => filter.statuses = list(value)?,
                "outcome" => filter.outcomes = list(value)?,
                _ => {}
            }
        }
        Ok(Self { period: Period::parse(since, until, &jiff::ZonedDateTime::now())?, ..filter })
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

    fn describes(&self, exchange: &Exchange) -> bool {
        fn any<T, V: Copy>(wanted: &[T], value: Option<V>, matches: impl Fn(&T, V) -> bool) -> bool {
            wanted.is_empty() || value.is_some_and(|value| wanted.iter().any(|item| matches(item, value)))
        }
        any(&self.outcomes, Some(exchange.outcome), |wanted, outcome| *wanted == outcome)
            && any(&self.ids, Some(exchange.id), |wanted, id| *wanted == id)
            && any(&self.statuses, exchange.status, |range, status| (range.0..=range.1).contains(&status))
            && any(&self.models, exchange.model.as_deref(), Pattern::matches_model)
            && any(&self.hosts, exchange.origin.as_deref(), Pattern::matches_origin)
            && any(&self.paths, Some(exchange), |pattern, exchange| pattern.matches_path(exchange.target()))
    }
}
