//! `tapstone tui`: what is on the screen, and what each key does to it.

mod draw;
mod palette;
mod rows;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
    widgets::ListState,
};
use tapstone_config::Settings;
use tapstone_query::{Entry, GroupBy, Reader};

use self::{
    palette::{Command, Palette},
    rows::Row,
};
use crate::{
    evidence::verify,
    exit::{Result, usage},
    inspect::{diff, log, show, stats, transcript},
    progress::Meter,
};

const PAGE: usize = 200;
const LARGEST_SHOWN: usize = 4 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(200);

struct Browser {
    reader: Reader,
    /// Newest first.
    rows: Vec<Row>,
    lists_conversations: bool,
    list: ListState,
    limit: usize,
    query: String,
    palette: Option<Palette>,
    /// What the lower pane shows, if not the selected entry's conversation.
    command: Option<Command>,
    detail: String,
    /// The width that `detail` was last cut into rows for, and those rows.
    wrapped: (u16, Vec<String>),
    scroll: usize,
    problem: Option<String>,
}

pub fn main(settings: &Settings) -> Result {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return usage("tui needs a terminal; `tapstone log` prints the same list");
    }
    // Once with a progress bar, which must not be drawn over the screen later.
    drop(Reader::open(&settings.ledger, Meter::for_index())?);
    let (rows, list, query, palette, command, detail, wrapped, scroll, problem) = Default::default();
    let browser = Browser {
        reader: Reader::open(&settings.ledger, drop)?,
        rows,
        lists_conversations: false,
        list,
        limit: PAGE,
        query,
        palette,
        command,
        detail,
        wrapped,
        scroll,
        problem,
    };
    let browsed = browser.run(&mut ratatui::try_init()?);
    ratatui::restore();
    browsed.map(|()| ExitCode::SUCCESS)
}

impl Browser {
    fn run(mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        let (mut listed, mut shown) = (None, None);
        while self.command != Some(Command::Quit) {
            // While keys are waiting, what they would show is already out of date.
            if !event::poll(Duration::ZERO)? {
                self.reader.refresh()?;
                let wanted = Some((self.reader.head(), self.query.clone(), self.limit, self.lists_conversations));
                if std::mem::replace(&mut listed, wanted.clone()) != wanted {
                    self.problem = self.load().err().map(|error| error.to_string());
                }
                let subject = self.selected().filter(|_| !self.command.is_some_and(Command::is_of_ledger));
                let wanted = (subject.cloned(), self.command);
                if shown.as_ref() != Some(&wanted) {
                    // What is being read stays in view while it grows.
                    let place = |(row, command): &(Option<Row>, _)| (row.as_ref().map(Row::key), *command);
                    if shown.as_ref().map(place) != Some(place(&wanted)) {
                        self.scroll = 0;
                    }
                    self.wrapped = Default::default();
                    self.detail = self.describe().unwrap_or_else(|error| crate::text::lines(&error.to_string()));
                    shown = Some(wanted);
                }
                terminal.draw(|frame| draw::draw(&mut self, frame))?;
            }
            if let Some(Event::Key(key)) =
                event::poll(LOOK_EVERY)?.then(event::read).transpose()?.filter(Event::is_key_press)
            {
                self.press(key, terminal.size()?.height.into());
            }
        }
        Ok(())
    }

    fn selected(&self) -> Option<&Row> {
        self.rows.get(self.list.selected()?)
    }

    /// The top row follows what is new. Any other stays on its own.
    fn load(&mut self) -> Result<()> {
        let followed = self.selected().filter(|_| self.list.selected() > Some(0)).map(Row::key);
        let (filter, terms) = palette::read(&self.query)?;
        let read = if self.lists_conversations { rows::conversations } else { rows::exchanges };
        self.rows = read(&mut self.reader, &filter, terms.as_ref(), self.limit)?;
        self.rows.sort_by_key(|row| std::cmp::Reverse(row.seq()));
        self.list.select(self.rows.iter().position(|row| Some(row.key()) == followed).or(Some(0)));
        Ok(())
    }

    fn describe(&mut self) -> Result<String> {
        let mut out = crate::text::Capped::new(LARGEST_SHOWN);
        match (self.command, self.selected().cloned()) {
            (Some(Command::Verify), _) => verify::print(
                &mut out,
                &tapstone_verify::verify_ledger(self.reader.ledger().root(), &Default::default())?,
            )?,
            (Some(Command::Stats), _) => {
                let totals = tapstone_query::stats(&mut self.reader, &palette::read(&self.query)?.0, &GroupBy::Model)?;
                stats::print(&mut out, "model", &totals, self.reader.has_prices())?
            }
            (None, Some(Row::Conversation(conversation))) => {
                transcript::print(&mut self.reader, &mut out, &conversation, false)?
            }
            (_, Some(Row::Conversation(_))) => return Ok("That is about one exchange; `c` lists those.".into()),
            (Some(Command::Diff), Some(Row::Entry(entry))) => {
                diff::with_turn_before(&mut self.reader, &entry, &mut out)?
            }
            (_, Some(Row::Entry(gap @ Entry::Gap(_)))) => log::print(&mut out, &gap, false)?,
            (command, Some(Row::Entry(entry))) => {
                show::print(&mut self.reader, &entry, command == Some(Command::Heads), &mut out)?
            }
            (_, None) => {}
        }
        let limit = LARGEST_SHOWN >> 20;
        let rest = format!("\n(over the limit of {limit} MiB for this screen; `tapstone show` prints all of it)");
        Ok(if out.is_cut() { out.into_text() + &rest } else { out.into_text() })
    }

    fn press(&mut self, key: KeyEvent, height: usize) {
        let (at, last) = (self.list.selected().unwrap_or(0), self.rows.len().saturating_sub(1));
        match (key.code, &mut self.palette) {
            (KeyCode::Char('c'), _) if key.modifiers == KeyModifiers::CONTROL => self.command = Some(Command::Quit),
            (KeyCode::Char('u'), Some(palette)) if key.modifiers == KeyModifiers::CONTROL => {
                (self.query, palette.chosen) = Default::default()
            }
            (KeyCode::Char(_), _) if key.modifiers == KeyModifiers::CONTROL => {}
            (code, Some(palette)) => {
                let done = palette.press(code, &mut self.query);
                self.palette.take_if(|_| done.is_some());
                self.command = done.flatten().or(self.command.filter(|command| !command.is_of_ledger()));
            }
            (KeyCode::Char('/'), _) => self.palette = Some(Palette::new(&mut self.query)),
            (KeyCode::Char('c') | KeyCode::Tab, _) => {
                self.lists_conversations = !self.lists_conversations;
                self.command = None;
            }
            (KeyCode::Char('q'), _) => self.command = Some(Command::Quit),
            (KeyCode::Esc, _) if self.command.is_some() => self.command = None,
            (KeyCode::Esc, _) => self.query.clear(),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.select((at + 1).min(last)),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.select(at.saturating_sub(1)),
            (KeyCode::Home | KeyCode::Char('g'), _) => self.select(0),
            (KeyCode::End | KeyCode::Char('G'), _) => self.select(last),
            (KeyCode::PageDown | KeyCode::Char(' '), _) => self.scroll += height / 2,
            (KeyCode::PageUp | KeyCode::Char('b'), _) => self.scroll = self.scroll.saturating_sub(height / 2),
            _ => {}
        }
    }

    fn select(&mut self, row: usize) {
        self.list.select(Some(row));
        self.command.take_if(|command| command.is_of_ledger());
        self.limit += if row + 1 >= self.limit { PAGE } else { 0 };
    }
}
