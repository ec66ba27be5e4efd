//! Progress on stderr, for work that turns out to be long.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tapstone_analysis::Progress;
use tapstone_supervisor::console;

const SHOW_AFTER: Duration = Duration::from_millis(700);
/// How often a line of progress is printed where a bar cannot be redrawn, as in a log file.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Meter {
    next_update: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Meter {
    pub fn update(&mut self, stage: &'static str, done: u64, total: u64) {
        let due = *self.next_update.get_or_insert_with(|| Instant::now() + SHOW_AFTER);
        if Instant::now() < due {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}%")
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear)
        });
        bar.set_message(stage);
        bar.set_length(total);
        bar.set_position(done);
        if bar.is_hidden() {
            console::note(format!("{stage}: {}%", 100 * done / total.max(1)));
            self.next_update = Some(Instant::now() + LINE_INTERVAL);
        }
    }

    /// Returns a callback that shows the progress of opening a reader.
    pub fn for_index() -> impl FnMut(Option<Progress>) + Send {
        let mut meter = Self::default();
        move |progress| match progress {
            Some(Progress { stage, done, total }) => meter.update(stage, done, total),
            None => meter = Self::default(),
        }
    }
}
