//! `--alert COMMAND`: tells a program of the user's when the service needs help.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::{Command, Stdio},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tapstone_config::Settings;
use tapstone_core::Micros;

use crate::{
    console::printer::Printer,
    error::{Result, usage},
};

/// Each kind of alert runs the command at most once in this time. The next alert says how many were held back.
const QUIET_TIME: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum AlertKind {
    Gap,
    DiskFailing,
    PushFailing,
    Damage,
    SecretSent,
}

/// Takes alerts from any thread, without blocking it. Clones share the same alerts.
#[derive(Clone, Default)]
pub(crate) struct Alerts(Arc<Mutex<BTreeMap<AlertKind, Waiting>>>);

/// The alerts of one kind that have not been sent.
#[derive(Default)]
struct Waiting {
    count: u64,
    first: String,
    last_sent: Option<Instant>,
}

pub(crate) struct AlertCommand {
    program: String,
    arguments: Vec<String>,
    ledger: String,
}

impl Alerts {
    pub fn raise(&self, kind: AlertKind, message: impl ToString) {
        let mut all = self.0.lock();
        let waiting = all.entry(kind).or_default();
        if waiting.count == 0 {
            waiting.first = message.to_string();
        }
        waiting.count += 1;
    }

    /// Returns the kind, first message and count of the alerts to send now. At the end of the run, that is all of them.
    fn take_due(&self, now: Instant, is_last: bool) -> Vec<(AlertKind, String, u64)> {
        let mut due = Vec::new();
        for (kind, waiting) in self.0.lock().iter_mut().filter(|(_, waiting)| waiting.count > 0) {
            if is_last || waiting.last_sent.is_none_or(|sent| now >= sent + QUIET_TIME) {
                let sent = std::mem::replace(waiting, Waiting { last_sent: Some(now), ..Waiting::default() });
                due.push((*kind, sent.first, sent.count));
            }
        }
        due
    }
}

impl AlertCommand {
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        let Some(text) = &settings.alert else { return Ok(None) };
        let words = if std::path::Path::new(text).is_file() { Some(vec![text.clone()]) } else { shlex::split(text) };
        let Some((program, arguments)) = words.as_ref().and_then(|words| words.split_first()) else {
            return usage("--alert takes a program and its arguments, with every quote closed");
        };
        let ledger = settings.ledger.display().to_string();
        Ok(Some(Self { program: program.clone(), arguments: arguments.into(), ledger }))
    }

    /// Starts the thread, which ends once the returned sender is dropped and every alert has been sent.
    pub fn start(self, alerts: Alerts, notes: Printer) -> io::Result<(mpsc::Sender<()>, thread::JoinHandle<()>)> {
        let (stop, stopped) = mpsc::channel();
        Ok((stop, thread::Builder::new().name("alerts".into()).spawn(move || self.work(&alerts, &stopped, &notes))?))
    }

    fn work(&self, alerts: &Alerts, stop: &Receiver<()>, notes: &Printer) {
        loop {
            let is_last = stop.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout);
            for (kind, message, count) in alerts.take_due(Instant::now(), is_last) {
                let time = Micros::from(jiff::Timestamp::now());
                let alert = serde_json::json!({"alert": kind, "message": message, "count": count, "time": time, "ledger": self.ledger});
                if let Err(error) = self.run(&format!("{alert}\n")) {
                    notes.warn(format_args!("the alert command {} failed: {error}", self.program));
                }
            }
            if is_last {
                return;
            }
        }
    }

    fn run(&self, input: &str) -> io::Result<()> {
        let mut child =
            Command::new(&self.program).args(&self.arguments).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        // A command need not read its input.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let began = Instant::now();
        while began.elapsed() < TIMEOUT {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(io::Error::other(status.to_string())),
                None => thread::sleep(Duration::from_millis(20)),
            }
        }
        child.kill().and_then(|()| child.wait())?;
        Err(io::Error::other(format!("it was stopped after {} s", TIMEOUT.as_secs())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_kind_is_counted_and_does_not_hold_up_another() {
        let alerts = Alerts::default();
        let now = Instant::now();
        alerts.raise(AlertKind::Gap, "first");
        assert_eq!(alerts.take_due(now, false), [(AlertKind::Gap, "first".into(), 1)]);
        (0..1000).for_each(|n| alerts.raise(AlertKind::Gap, n));
        alerts.raise(AlertKind::Damage, "other");
        assert_eq!(alerts.take_due(now + QUIET_TIME / 2, false), [(AlertKind::Damage, "other".into(), 1)]);
        assert_eq!(alerts.take_due(now + QUIET_TIME, false), [(AlertKind::Gap, "0".into(), 1000)]);
    }
}
