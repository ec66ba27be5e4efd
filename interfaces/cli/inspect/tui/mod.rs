//! `tapstone tui`, the terminal browser. This file has its event loop.

mod browser;
mod draw;
mod palette;
mod rows;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use ratatui::{DefaultTerminal, crossterm::event};
use tapstone_adapters::terminal;
use tapstone_analysis::Reader;
use tapstone_config::Settings;

use self::{browser::Browser, palette::Command, rows::Row};
use crate::{
    exit::{Result, usage},
    progress::Meter,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub fn main(settings: &Settings) -> Result {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return usage("tui needs a terminal; `tapstone log` prints the same list");
    }
    // Bring the index up to date first, so that no progress bar is drawn over the screen later.
    drop(Reader::open(&settings.ledger, Meter::for_index())?);
    let browser = Browser::new(Reader::open(&settings.ledger, drop)?);
    let browsed = browser.run(&mut ratatui::try_init()?);
    ratatui::restore();
    browsed.map(|()| ExitCode::SUCCESS)
}

impl Browser {
    fn run(mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        let mut listed = None;
        let mut shown = None;
        while self.command != Some(Command::Quit) {
            // Skip drawing while keys are waiting, because the screen would be out of date at once.
            if !event::poll(Duration::ZERO)? {
                self.reader.refresh()?;
                let wanted = Some((self.reader.head(), self.query.clone(), self.limit, self.lists_conversations));
                if listed != wanted {
                    listed = wanted;
                    self.problem = self.load().err().map(|error| error.to_string());
                }
                let subject = self.selected().filter(|_| !self.command.is_some_and(Command::is_of_ledger));
                let wanted = (subject.cloned(), self.command);
                if shown.as_ref() != Some(&wanted) {
                    // Keep the scroll position while the same item grows, and reset it for another item.
                    let place = |(row, command): &(Option<Row>, _)| (row.as_ref().map(Row::key), *command);
                    if shown.as_ref().map(place) != Some(place(&wanted)) {
                        self.scroll = 0;
                    }
                    self.wrapped_width = 0;
                    self.wrapped_lines.clear();
                    self.detail = self.describe().unwrap_or_else(|error| terminal::lines(&error.to_string()));
                    shown = Some(wanted);
                }
                terminal.draw(|frame| draw::draw(&mut self, frame))?;
            }
            if event::poll(POLL_INTERVAL)?
                && let Some(key) = event::read()?.as_key_press_event()
            {
                self.press(key, terminal.size()?.height.into());
            }
        }
        Ok(())
    }
}
