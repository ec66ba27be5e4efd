//! `tapstone tui`: what is on the screen, and what each key does to it.

mod browser;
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
    crossterm::event::{self, Event},
};
use tapstone_adapters::terminal;
use tapstone_analysis::Reader;
use tapstone_config::Settings;

use self::{
    browser::{Browser, PAGE},
    palette::Command,
    rows::Row,
};
use crate::{
    exit::{Result, usage},
    progress::Meter,
};

const LOOK_EVERY: Duration = Duration::from_millis(200);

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
        let mut listed = None;
        let mut shown = None;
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
                    self.detail = self.describe().unwrap_or_else(|error| terminal::lines(&error.to_string()));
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
}
