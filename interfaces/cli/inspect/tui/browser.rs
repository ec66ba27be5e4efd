//! What the terminal browser shows, and what each key does to it.

use ratatui::{
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    widgets::ListState,
};
use tapstone_adapters::terminal;
use tapstone_analysis::{Entry, Grouping, Reader};

use super::{
    palette::{self, Command, Palette},
    rows::{self, Row},
};
use crate::{
    exit::Result,
    inspect::{
        diff, log,
        show::{self, transcript},
        stats,
    },
    verification,
};

/// How many rows are loaded at first, and added each time the selection reaches the last row.
const PAGE_ROWS: usize = 200;

const MAX_DETAIL_BYTES: usize = 4 << 20;

pub(super) struct Browser {
    pub reader: Reader,
    /// The rows of the upper pane, newest first.
    pub rows: Vec<Row>,
    pub lists_conversations: bool,
    pub list: ListState,
    pub limit: usize,
    pub query: String,
    pub palette: Option<Palette>,
    /// The command whose output the lower pane shows. With none, the pane shows the selected row.
    pub command: Option<Command>,
    pub detail: String,
    /// The width that `detail` was last wrapped to, giving `wrapped_lines`.
    pub wrapped_width: u16,
    pub wrapped_lines: Vec<String>,
    pub scroll: usize,
    pub problem: Option<String>,
}

impl Browser {
    pub(super) fn new(reader: Reader) -> Self {
        Self {
            reader,
            rows: Vec::new(),
            lists_conversations: false,
            list: ListState::default(),
            limit: PAGE_ROWS,
            query: String::new(),
            palette: None,
            command: None,
            detail: String::new(),
            wrapped_width: 0,
            wrapped_lines: Vec::new(),
            scroll: 0,
            problem: None,
        }
    }

    pub(super) fn selected(&self) -> Option<&Row> {
        self.rows.get(self.list.selected()?)
    }

    /// Reloads the rows. A selection at the top moves to the newest row, and any other stays on the same item.
    pub(super) fn load(&mut self) -> Result<()> {
        let followed = self.selected().filter(|_| self.list.selected() > Some(0)).map(Row::key);
        let (filter, terms) = palette::read(&self.query)?;
        let read = if self.lists_conversations { rows::conversations } else { rows::exchanges };
        self.rows = read(&mut self.reader, &filter, terms.as_ref(), self.limit)?;
        self.rows.sort_by_key(|row| std::cmp::Reverse(row.seq()));
        self.list.select(self.rows.iter().position(|row| Some(row.key()) == followed).or(Some(0)));
        Ok(())
    }

    pub(super) fn describe(&mut self) -> Result<String> {
        let mut out = terminal::Capped::new(MAX_DETAIL_BYTES);
        match (self.command, self.selected().cloned()) {
            (Some(Command::Verify), _) => verification::print(
                &mut out,
                &tapstone_verify::verify_ledger(self.reader.ledger().root(), &Default::default())?,
            )?,
            (Some(Command::Stats), _) => {
                let totals =
                    tapstone_analysis::stats(&mut self.reader, &palette::read(&self.query)?.0, &[Grouping::Model])?;
                stats::print(&mut out, "model", &totals)?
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
        let limit = MAX_DETAIL_BYTES >> 20;
        let rest = format!("\n(over the limit of {limit} MiB for this screen; `tapstone show` prints all of it)");
        Ok(if out.is_cut() { out.into_text() + &rest } else { out.into_text() })
    }

    pub(super) fn press(&mut self, key: KeyEvent, height: usize) {
        let at = self.list.selected().unwrap_or(0);
        let last = self.rows.len().saturating_sub(1);
        match (key.code, &mut self.palette) {
            (KeyCode::Char('c'), _) if key.modifiers == KeyModifiers::CONTROL => self.command = Some(Command::Quit),
            (KeyCode::Char('u'), Some(palette)) if key.modifiers == KeyModifiers::CONTROL => {
                self.query.clear();
                palette.chosen = 0;
            }
            (KeyCode::Char(_), _) if key.modifiers == KeyModifiers::CONTROL => {}
            (code, Some(palette)) => {
                let done = palette.press(code, &mut self.query);
                if done.is_some() {
                    self.palette = None;
                }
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
        if row + 1 >= self.limit {
            self.limit += PAGE_ROWS;
        }
    }
}
