//! Totals of the calls that a filter admits, and how they are spread over time.

use jiff::{Span, ToSpan, ZonedDateTime, tz::TimeZone};
use serde::Serialize;
use tapstone_analysis::{Exchange, Filter, Group, Grouping, Reader, Stats, Usd};
use tapstone_core::Micros;

use crate::Error;

/// How many models or users have a colour of their own in a chart. The others share one.
const MAX_NAMED_SERIES: usize = 5;
const MAX_BARS: usize = 400;
const MINUTE: i64 = 60_000_000;
const DAY: i64 = 24 * 60 * MINUTE;

#[derive(Serialize)]
pub(crate) struct Overview {
    models: Stats,
    users: Vec<Group>,
    /// How many exchanges have had content erased, and the `seq` of the latest.
    erased: u64,
    last_erased: Option<u64>,
    /// How long each bar is: a minute, hour, day, month or year.
    step: &'static str,
    /// The time at which each bar begins.
    starts: Vec<Micros>,
    by_model: Chart,
    by_user: Chart,
}

#[derive(Serialize)]
struct Chart {
    names: Vec<Option<String>>,
    /// Each bar has one part for each name, and then one for all the others.
    bars: Vec<Vec<BarPart>>,
}

#[derive(Clone, Default, Serialize)]
struct BarPart {
    calls: u64,
    tokens: u64,
    cost: Usd,
}

impl Chart {
    fn new(groups: &[Group], bar_count: usize) -> Self {
        let mut busiest: Vec<&Group> = groups.iter().collect();
        busiest.sort_by_key(|group| std::cmp::Reverse(group.calls));
        let mut names = Vec::new();
        for group in busiest {
            if names.len() < MAX_NAMED_SERIES && !names.contains(&group.name) {
                names.push(group.name.clone());
            }
        }
        Self { bars: vec![vec![BarPart::default(); names.len() + 1]; bar_count], names }
    }

    fn add(&mut self, bar: usize, name: Option<&str>, call: &Exchange) {
        let index = self.names.iter().position(|known| known.as_deref() == name).unwrap_or(self.names.len());
        let Some(part) = self.bars.get_mut(bar).and_then(|parts| parts.get_mut(index)) else { return };
        let tokens = [call.input_tokens, call.output_tokens].into_iter().flatten();
        part.calls += call.socket_calls.unwrap_or(1);
        part.tokens = tokens.fold(part.tokens, u64::saturating_add);
        part.cost = part.cost + call.cost_usd.unwrap_or_default();
    }
}

pub(crate) fn describe(reader: &mut Reader, filter: &Filter, zone: TimeZone) -> Result<Overview, Error> {
    let models = tapstone_analysis::stats(reader, filter, &[Grouping::Model])?;
    let users = tapstone_analysis::stats(reader, filter, &[Grouping::User])?.groups;
    let mut span: Option<(Micros, Micros)> = None;
    let (mut erased, mut last_erased) = (0, None);
    for entry in reader.entries(filter) {
        let entry = entry?;
        if entry.as_exchange().is_some_and(|it| it.erased.is_some() && !it.in_store) {
            erased += 1;
            last_erased = Some(entry.seq());
        }
        let Some(call) = entry.as_model_call() else { continue };
        let (first, last) = span.unwrap_or((call.time, call.time));
        span = Some((first.min(call.time), last.max(call.time)));
    }
    let (step, starts) = span.and_then(|(first, last)| bars(first, last, zone)).unwrap_or(("day", Vec::new()));
    let mut by_model = Chart::new(&models.groups, starts.len());
    let mut by_user = Chart::new(&users, starts.len());
    for entry in reader.entries(filter) {
        let entry = entry?;
        let Some(call) = entry.as_model_call() else { continue };
        let bar = starts.partition_point(|start| *start <= call.time).saturating_sub(1);
        let model = call.model.as_deref().or(call.answered_model.as_deref());
        by_model.add(bar, model.map(|model| model.trim_end_matches(":latest")), call);
        by_user.add(bar, call.user.as_deref(), call);
    }
    Ok(Overview { models, users, erased, last_erased, step, starts, by_model, by_user })
}

/// Returns the name of the step that suits the time from `first` to `last`, and the start of each bar in `zone`.
fn bars(first: Micros, last: Micros, zone: TimeZone) -> Option<(&'static str, Vec<Micros>)> {
    let time = zone.to_datetime(first.timestamp());
    let day = time.date();
    let (name, step, start): (_, Span, _) = match last.0.saturating_sub(first.0) {
        length if length < 120 * MINUTE => ("minute", 1.minute(), day.at(time.hour(), time.minute(), 0, 0)),
        length if length < 4 * DAY => ("hour", 1.hour(), day.at(time.hour(), 0, 0, 0)),
        length if length < 120 * DAY => ("day", 1.day(), day.into()),
        length if length < 3650 * DAY => ("month", 1.month(), day.first_of_month().into()),
        _ => ("year", 1.year(), day.first_of_year().into()),
    };
    let start = start.to_zoned_datetime(zone).ok()?;
    let starts = std::iter::successors(Some(start), |start: &ZonedDateTime| start.checked_add(step).ok());
    let starts = starts.map(|start| Micros::from(start.timestamp())).take_while(|start| *start <= last);
    Some((name, starts.take(MAX_BARS).collect()))
}
