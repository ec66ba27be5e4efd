//! Draws the terminal browser. Recorded text is escaped by [`terminal`] before it reaches the screen.

use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Borders, List, Paragraph},
};
use tapstone_adapters::terminal;
use tapstone_analysis::{Conversation, Entry, Outcome};

use super::{browser::Browser, palette, rows::Row};
use crate::inspect::conversations;

const KEYS: &str = " q quit  / filter, commands  c conversations  j/k move  space/b scroll  Esc back";

fn row(row: &Row) -> Line<'static> {
    match row {
        Row::Entry(entry) => entry_row(entry),
        Row::Conversation(conversation) => conversation_row(conversation),
    }
}

/// Returns a conversation's row. Problems come before the question, because the end of the row may be cut off.
fn conversation_row(conversation: &Conversation) -> Line<'static> {
    let time = &terminal::local_time(conversation.until)[5..];
    let turns = terminal::count(conversation.turns, "turn");
    let status_notes =
        conversations::status_notes(conversation).into_iter().flatten().map(|words| format!("[{words}] "));
    let question = terminal::inline(conversation.question.as_deref().unwrap_or("(no question)"));
    let id = terminal::short_id(conversation.id);
    let line = Line::from(format!(" {time}  {id}  {turns:>9}  {}{question}", String::from_iter(status_notes)));
    coloured(
        line,
        conversation.failures > conversation.stopped || conversation.failed_tools > 0,
        !conversation.warnings.is_empty(),
    )
}

fn coloured(line: Line<'static>, has_failed: bool, has_warnings: bool) -> Line<'static> {
    match (has_failed, has_warnings) {
        (true, _) => line.red(),
        (false, true) => line.yellow(),
        (false, false) => line,
    }
}

fn entry_row(entry: &Entry) -> Line<'static> {
    let time = &terminal::local_time(entry.span().0)[5..];
    let Entry::Exchange(exchange) = entry else {
        return Line::from(format!(" {time}  GAP: traffic here was not recorded ")).yellow().bold();
    };
    let status = exchange.status.map_or("-".into(), |status| status.to_string());
    let took = exchange.duration_micros.map_or("open".into(), terminal::duration);
    let target = Some(exchange.target()).filter(|target| !target.is_empty()).or(exchange.origin.as_deref());
    let what = [
        exchange.method.as_deref(),
        target,
        exchange.model.as_deref(),
        exchange.failure.as_ref().map(|failure| failure.word()),
    ];
    let warnings = exchange.warnings.iter().map(|warning| warning.word());
    let what = what
        .into_iter()
        .flatten()
        .chain(warnings)
        .map(|part| terminal::shortened(part, 60))
        .collect::<Vec<_>>()
        .join("  ");
    let line = Line::from(format!(
        " {time}  {}  {status:>3} {took:>7}  {}",
        terminal::short_id(exchange.id),
        terminal::inline(&what)
    ));
    coloured(line, exchange.outcome == Outcome::Failed, !exchange.warnings.is_empty())
}

pub fn draw(browser: &mut Browser, frame: &mut Frame<'_>) {
    let choices = browser.palette.as_ref().map(|_| palette::choices(&browser.query)).unwrap_or_default();
    let foot = if choices.is_empty() { 1 } else { choices.len() as u16 + 3 };
    let [top, middle, bottom] =
        Layout::vertical([Constraint::Percentage(35), Constraint::Fill(1), Constraint::Length(foot)])
            .areas(frame.area());
    let ruled = |title: String| {
        Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(Line::from(title).bold().not_dim())
    };

    let runs = browser.reader.unsettled_runs();
    let notes = [
        Some(if browser.lists_conversations { "conversations" } else { "exchanges" }.into()),
        runs.iter().any(|(_, is_alive)| *is_alive).then(|| "recording".into()),
        runs.iter().any(|(_, is_alive)| !is_alive).then(|| "a run was interrupted".into()),
        browser.reader.first_damage().map(|seq| format!("DAMAGED at record {seq}")),
        browser.problem.clone().or((!browser.query.is_empty()).then(|| format!("filter: {}", browser.query))),
        browser.rows.is_empty().then(|| "nothing to show".into()),
    ];
    let title = notes
        .into_iter()
        .flatten()
        .fold(" tapstone ".into(), |title: String, note| format!("{title}· {} ", terminal::inline(&note)));
    let list = List::new(browser.rows.iter().map(row)).highlight_style(Style::new().reversed()).block(ruled(title));
    frame.render_stateful_widget(list, top, &mut browser.list);

    if browser.wrapped_width != middle.width {
        browser.wrapped_width = middle.width;
        let indented = |line: &str| {
            let indent = if line.starts_with(' ') { "  " } else { "" };
            let options = textwrap::Options::new(middle.width.into()).subsequent_indent(indent);
            textwrap::wrap(&line.replace('\t', "    "), options).into_iter().map(String::from).collect::<Vec<_>>()
        };
        browser.wrapped_lines = browser.detail.lines().flat_map(indented).collect();
    }
    let rows = &browser.wrapped_lines;
    browser.scroll = browser.scroll.min(rows.len().saturating_sub(usize::from(middle.height) / 2 + 1));
    let styled = |row: &String| {
        if row.starts_with('[') { Line::from(row.clone()).cyan().bold() } else { Line::from(row.clone()) }
    };
    let lines: Vec<Line<'_>> = rows[browser.scroll..].iter().take(middle.height.into()).map(styled).collect();
    frame.render_widget(Paragraph::new(lines).block(ruled(String::new())), middle);

    let keys = if browser.lists_conversations { KEYS.replace("conversations", "exchanges") } else { KEYS.into() };
    let Some(palette) = &browser.palette else { return frame.render_widget(Line::from(keys).dim(), bottom) };
    let mut lines = vec![Line::from(format!(" / {}▏", terminal::inline(&browser.query))).bold()];
    lines.extend(choices.iter().enumerate().map(|(n, (_, name, does))| {
        let line = Line::from(format!("   {name:<8} {does} "));
        if n == palette.chosen { line.reversed() } else { line }
    }));
    lines.push(Line::from(format!(" text, or {}:", Vec::from_iter(palette::filters()).join(": "))).dim());
    frame.render_widget(Paragraph::new(lines).block(ruled(String::new())), bottom);
}
