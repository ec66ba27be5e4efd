//! The tools that only read. Each answer stays within the size that a client passes on to its model.

use serde_json::Value;
use tapstone_analysis::{Entry, Filter, Grouping, Hit, Reader, Terms};
use tapstone_provtrail::Ledger;
use tapstone_verify::verify_ledger;

use crate::{
    Error, Options,
    answers::{self, CharWindow, Page, Shortened, answer},
    arguments, resources,
};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 100;
const PAGE_CHARS: usize = 15_000;
/// Maximum length of each list in a verification report.
const MAX_REPORTED_ITEMS: usize = 30;

pub(crate) fn inspect(options: &Options, args: arguments::Inspect) -> Result<Value, Error> {
    let mut reader = Reader::open(&options.ledger, drop)?;
    let identity = args.identity.unwrap_or_default();
    if identity.is_empty() {
        let stats = tapstone_analysis::stats(&mut reader, &Filter::default(), &[Grouping::Model])?;
        return answer(answers::Summary {
            record_count: reader.head().map(|head| head.seq),
            head: reader.head().map(|head| head.to_string()),
            verified: false,
            model_calls: stats.total,
            other_exchanges: stats.other_exchanges,
            gaps: stats.gaps,
        });
    }
    if let Ok(identity) = identity.parse() {
        let kind = resources::kind_of(options, &mut reader, identity)?;
        return answer(answers::Identified { identity, kind, resource_uri: resources::uri(kind, identity) });
    }
    let entry = reader.find(&identity)?;
    inspect_entry(&mut reader, &entry, args.offset.unwrap_or(0))
}

fn inspect_entry(reader: &mut Reader, entry: &Entry, offset: usize) -> Result<Value, Error> {
    let detail = reader.outline(entry)?;
    let call = reader.call(&detail)?;
    let end = offset.saturating_add(PAGE_CHARS);
    // An exchange that is returned whole is not escaped into a string, so it can be longer than a page.
    let window_end = if offset == 0 { 2 * PAGE_CHARS } else { end };
    let mut page = CharWindow::new(offset..window_end);
    serde_json::to_writer(&mut page, &tapstone_analysis::description(reader, &detail, call.as_ref())?)
        .map_err(std::io::Error::from)?;
    if offset == 0 && page.count <= window_end && page.kept.len() <= Page::MAX_BYTES {
        return answer(answers::WholeExchange {
            exchange: serde_json::from_slice(&page.kept).map_err(std::io::Error::from)?,
        });
    }
    answer(answers::ExchangePage {
        identity: entry.id(),
        json_page: String::from_utf8_lossy(&page.kept).chars().take(PAGE_CHARS).collect(),
        total: page.count,
        next_offset: (end < page.count).then_some(end),
    })
}

impl arguments::List {
    fn filter(&self, conversation: Option<&str>) -> Result<Filter, Error> {
        let named = [
            ("session", &self.session),
            ("model", &self.model),
            ("user", &self.user),
            ("warning", &self.warning),
            ("since", &self.since),
        ];
        let pairs =
            named.map(|(name, value)| (name, value.as_deref())).into_iter().chain([("conversation", conversation)]);
        let mut filter =
            Filter::from_pairs(pairs.filter_map(|(name, value)| Some((name, value?)))).map_err(Error::Refused)?;
        filter.before = self.cursor.map(|seq| seq.min(1 << 53));
        Ok(filter)
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT)
    }
}

pub(crate) fn search(options: &Options, args: arguments::Search) -> Result<Value, Error> {
    let filter = args.list.filter(args.conversation.as_deref())?;
    let limit = args.list.limit();
    let mut reader = Reader::open(&options.ledger, drop)?;
    let mut hits = Vec::new();
    let mut unsearched = None;
    match Terms::new(&[args.text.unwrap_or_default()]) {
        Some(terms) => {
            tapstone_analysis::search(&mut reader, &terms, &filter, Some(limit + 1), |Hit { entry, excerpt }| {
                let excerpt = excerpt.unwrap_or_else(|problem| format!("(it could not be searched: {problem})"));
                hits.push((entry, Some(excerpt)));
                Ok::<_, Error>(())
            })?;
            unsearched = tapstone_analysis::unsearched(&mut reader, &filter)?;
        }
        None => hits.extend(reader.newest(&filter, limit + 1)?.into_iter().map(|entry| (entry, None))),
    }
    let mut page = Page::new(limit);
    for (entry, excerpt) in hits.iter().rev() {
        let warning_details = entry.as_exchange().map_or(&[][..], |exchange| exchange.warning_details());
        let found = answers::Found { entry: entry.into(), excerpt: excerpt.as_deref(), warning_details };
        if !page.add(entry.seq(), found)? {
            break;
        }
    }
    answer(answers::Results { next_cursor: page.next_cursor(), results: page.items, unsearched })
}

pub(crate) fn conversations(options: &Options, args: arguments::List) -> Result<Value, Error> {
    let mut page = Page::new(args.limit());
    let mut reader = Reader::open(&options.ledger, drop)?;
    tapstone_analysis::conversations(&mut reader, &args.filter(None)?, |found| page.add(found.last_seq, found))?;
    answer(answers::Results { next_cursor: page.next_cursor(), results: page.items, unsearched: None })
}

pub(crate) fn transcript(options: &Options, args: arguments::Transcript) -> Result<Value, Error> {
    let mut reader = Reader::open(&options.ledger, drop)?;
    let conversation = tapstone_analysis::find_conversation(&mut reader, &args.id)?;
    let mut page = Page::new(MAX_LIMIT);
    tapstone_analysis::each_turn(&mut reader, conversation.id, |turn| match Some(turn.number) < args.from_turn {
        true => Ok(true),
        false => page.add(turn.number, answers::Turn::of(&turn)),
    })?;
    let next_turn = page.next_cursor().map(|last| last + 1);
    answer(answers::Transcript { id: conversation.id, turn_count: conversation.turns, turns: page.items, next_turn })
}

pub(crate) fn context(options: &Options, args: arguments::Context) -> Result<Value, Error> {
    const MAX_LISTED: usize = 40;
    let mut reader = Reader::open(&options.ledger, drop)?;
    let entry = reader.find(&args.id)?;
    let mut context = match entry.as_exchange().filter(|_| args.conversation != Some(true) && args.id != "last") {
        Some(call) => tapstone_analysis::context_of_call(&mut reader, call)?,
        None => {
            let id = tapstone_analysis::find_conversation(&mut reader, &args.id)?.id;
            tapstone_analysis::context_of_conversation(&mut reader, id)?
        }
    };
    let (item_count, turn_count) = (context.context.len(), context.turns.len());
    context.shorten(MAX_LISTED);
    answer(answers::Context { context, item_count, turn_count })
}

/// Cuts a long list to its first items. Returns the original length if anything was cut.
fn shorten<T>(list: &mut Vec<T>) -> Option<usize> {
    let total = Some(list.len()).filter(|total| *total > MAX_REPORTED_ITEMS);
    list.truncate(MAX_REPORTED_ITEMS);
    total
}

pub(crate) fn verify(options: &Options) -> Result<Value, Error> {
    let mut report = verify_ledger(&options.ledger, &Default::default())?;
    answer(Shortened {
        violations_total: shorten(&mut report.violations),
        gaps_total: shorten(&mut report.gaps),
        erasures_total: shorten(&mut report.erasures),
        report,
    })
}

pub(crate) fn verify_sources(options: &Options) -> Result<Value, Error> {
    let Some(file) = &options.provtrail else { return verify(options) };
    let mut report = Ledger::new(file).verify(false, &[])?;
    let violations_total = shorten(&mut report.violations);
    answer(Shortened { report, violations_total, gaps_total: None, erasures_total: None })
}
