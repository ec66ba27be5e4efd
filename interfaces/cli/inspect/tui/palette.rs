//! The palette that `/` opens. Typing in it narrows both the commands and the list.

use ratatui::crossterm::event::KeyCode;
use tapstone_analysis::{Filter, Terms};

use crate::exit::{Result, Usage};

const COMMANDS: [(Command, &str, &str); 5] = [
    (Command::Heads, "heads", "HTTP heads and events"),
    (Command::Diff, "diff", "changes since the turn before"),
    (Command::Stats, "stats", "calls, tokens and speeds by model"),
    (Command::Verify, "verify", "recompute every hash"),
    (Command::Quit, "quit", ""),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Heads,
    Diff,
    Stats,
    Verify,
    Quit,
}

pub struct Palette {
    pub chosen: usize,
    /// The query to restore on closing, unless the typed text is kept as the new query.
    earlier_query: String,
}

impl Command {
    /// Returns whether the command is about the whole ledger, and not about one entry.
    pub fn is_of_ledger(self) -> bool {
        matches!(self, Self::Stats | Self::Verify)
    }
}

pub fn filters() -> impl Iterator<Item = &'static str> {
    Filter::NAMES.iter().copied()
}

/// Parses a query. Words such as `model:smol` are filters, and the rest is one phrase to search for.
pub fn read(query: &str) -> Result<(Filter, Option<Terms>)> {
    let as_filter = |word| str::split_once(word, ':').filter(|(name, _)| filters().any(|known| known == *name));
    let phrase = query.split_whitespace().filter(|word| as_filter(word).is_none()).collect::<Vec<_>>().join(" ");
    Ok((Filter::from_pairs(query.split_whitespace().filter_map(as_filter)).map_err(Usage)?, Terms::new(&[phrase])))
}

/// Returns the matching commands with their names and descriptions. The last choice has no command and keeps the query.
pub fn choices(typed: &str) -> Vec<(Option<Command>, &'static str, &'static str)> {
    let commands = COMMANDS
        .into_iter()
        .filter(|(_, name, _)| name.starts_with(typed))
        .map(|(command, name, does)| (Some(command), name, does));
    commands.chain([(None, "filter", "keep the list as it is now")]).collect()
}

impl Palette {
    pub fn new(query: &mut String) -> Self {
        Self { chosen: 0, earlier_query: std::mem::take(query) }
    }

    /// Handles a key. Returns `Some` when the palette closes, with the command to carry out if one was chosen.
    pub fn press(&mut self, key: KeyCode, query: &mut String) -> Option<Option<Command>> {
        let choices = choices(query);
        match key {
            KeyCode::Char(typed) if query.len() < 500 => {
                query.push(typed);
                self.chosen = 0;
            }
            KeyCode::Backspace => {
                query.pop();
                self.chosen = 0;
            }
            KeyCode::Down | KeyCode::Tab => self.chosen = (self.chosen + 1) % choices.len(),
            KeyCode::Up => self.chosen = (self.chosen + choices.len() - 1) % choices.len(),
            KeyCode::Enter if choices[self.chosen].0.is_none() => return Some(None),
            KeyCode::Enter | KeyCode::Esc => {
                *query = std::mem::take(&mut self.earlier_query);
                return Some(choices[self.chosen].0.filter(|_| key == KeyCode::Enter));
            }
            _ => {}
        }
        None
    }
}
