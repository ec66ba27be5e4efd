//! Drawing. All recorded text has been through `crate::text` by now.

use ratatui::{
    Frame,
    layout::{Constraint, Layout},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Borders, List, Paragraph, Wrap},
};
use tapstone_query::{Entry, Outcome};

use super::{Browser, palette};
use crate::text;

const KEYS: &str = " j/k move   space/b scroll   / filter and commands   Esc back   q quit";

fn row(entry: &Entry) -> Line<'static> {
    let time = &text::local_time(entry.span().0)[5..];
    let Entry::Exchange(exchange) = entry else {
        return Line::from(format!(" {time}  GAP: traffic here was not recorded ")).yellow().bold();
    };
    let (status, took) = (
        exchange.status.map_or("-".into(), |status| status.to_string()),
        exchange.duration_micros.map_or("open".into(), text::duration),
    );
    let what =
        [exchange.method.as_deref(), Some(exchange.target()), exchange.model.as_deref(), exchange.failure.as_deref()];
    let what = what.into_iter().flatten().map(|part| text::shortened(part, 60)).collect::<Vec<_>>().join("  ");
    let line =
        Line::from(format!(" {time}  {}  {status:>3} {took:>7}  {}", text::short_id(exchange.id), text::inline(&what)));
    if exchange.outcome == Outcome::Failed { line.red() } else { line }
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
        runs.iter().any(|run| run.1).then(|| "recording".into()),
        runs.iter().any(|run| !run.1).then(|| "a run was interrupted".into()),
        browser.reader.first_damage().map(|seq| format!("DAMAGED at record {seq}")),
        browser.problem.clone().or((!browser.query.is_empty()).then(|| format!("filter: {}", browser.query))),
        browser.entries.is_empty().then(|| "nothing to show".into()),
    ];
    let title = notes
        .into_iter()
        .flatten()
        .fold(" tapstone ".into(), |title: String, note| format!("{title}· {} ", text::inline(&note)));
    let list = List::new(browser.entries.iter().map(row)).highlight_style(Style::new().reversed()).block(ruled(title));
    frame.render_stateful_widget(list, top, &mut browser.list);

    // Scrolling counts rows, so that it can stop within a long line.
    let width = usize::from(middle.width).max(1);
    let rows = |line: &str| line.chars().count().div_ceil(width).max(1);
    browser.scroll = browser.scroll.min(browser.detail.lines().map(rows).sum::<usize>().saturating_sub(1));
    let mut skipped = 0;
    let visible = browser.detail.lines().skip_while(|line| {
        skipped + rows(line) <= browser.scroll && {
            skipped += rows(line);
            true
        }
    });
    let styled = |line: &str| {
        if line.starts_with('[') {
            Line::from(line.to_owned()).cyan().bold()
        } else {
            Line::from(line.replace('\t', "    "))
        }
    };
    let lines: Vec<Line<'_>> = visible.take(middle.height.into()).map(styled).collect();
    let within = u16::try_from(browser.scroll - skipped).unwrap_or(0);
    frame.render_widget(
        Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((within, 0)).block(ruled(String::new())),
        middle,
    );

    let Some(palette) = &browser.palette else { return frame.render_widget(Line::from(KEYS).dim(), bottom) };
    let mut lines = vec![Line::from(format!(" / {}▏", text::inline(&browser.query))).bold()];
    lines.extend(choices.iter().enumerate().map(|(n, (_, name, does))| {
        let line = Line::from(format!("   {name:<8} {does} "));
        if n == palette.chosen { line.reversed() } else { line }
    }));
    lines.push(Line::from(format!(" type text, or {}:", palette::FILTERS.join(": "))).dim());
    frame.render_widget(Paragraph::new(lines).block(ruled(String::new())), bottom);
}
