//! Records the command that a run starts.

use std::{process::ExitStatus, sync::Arc, time::Duration};

use tapstone_adapters::process;
use tapstone_core::{
    Moment, NewEvent, Status,
    event::{Category, Failure, ProcessExited, ProcessStarted, ProcessStdio, Side, Typed},
};
use tapstone_relay::Part;

use crate::{
    collect::{Collected, Contents},
    context::RunContext,
    outbox::PendingEvent,
    piece::PieceBuffer,
    platform,
    report::{PROCESS, ReportKind},
};

#[derive(Clone)]
pub struct Process(pub(crate) Arc<RunContext>);

impl Process {
    /// Records that the command has started. Known credentials in `argv` are masked.
    pub fn started(&self, argv: &[Vec<u8>]) {
        let typed = process::encode_argv(argv);
        let mut contents = Contents::default();
        let kept = self.0.options.masker.command_line(&typed);
        let started = ProcessStarted { masked: kept != typed, argv: Some(contents.add(Collected::of(kept))) };
        self.add(started.entry(self.0.clock.now()), contents);
    }

    /// Records bytes of file descriptor `stream`. Waits for room as the policy says, and otherwise declares a gap.
    pub async fn stdio(&self, stream: usize, bytes: &[u8]) {
        let (has_room, _) = self.0.queue.wait_for_room(self.0.options.policy, Duration::ZERO).await;
        let mut intake = self.0.queue.intake();
        if has_room {
            intake.reserve(bytes.len());
            intake.add_part(Part::Body, bytes.len(), bytes);
            intake.push(PROCESS, ReportKind::Stdio(stream), None);
        } else {
            intake.lose(intake.now.wall, 0, 0);
        }
    }

    /// Records how the command ended. `status` is `None` if the command could not be started.
    pub fn exited(&self, status: Option<ExitStatus>) {
        let number = |number: Option<i32>| number.map(|number| u64::from(number.cast_unsigned()));
        let exited = ProcessExited {
            code: number(status.and_then(|status| status.code())),
            signal: number(status.and_then(platform::fatal_signal)),
        };
        let mut entry = exited.entry(self.0.clock.now());
        if status.is_none() {
            entry = entry.failed(Status::CollectionFailed, Failure::new(None, Category::NotStarted, None));
        }
        self.add(entry, Contents::default());
    }

    pub(crate) fn add(&self, entry: NewEvent, contents: Contents) {
        self.0.queue.intake().push(PROCESS, ReportKind::Process(Box::new(PendingEvent::new(entry, contents))), None);
    }
}

pub(crate) fn stdio_event(piece: PieceBuffer<'_, 3>, at: Moment) -> PendingEvent {
    let mut contents = Contents::default();
    let ([stdin, stdout, stderr], order) = piece.finish(&mut contents);
    let event = ProcessStdio { stdin: Some(stdin), stdout: Some(stdout), stderr: Some(stderr), order: Some(order) };
    let mut entry = event.entry(at);
    if contents.lost {
        let failure = Failure::new(Some(Side::Recorder), Category::DiskFailing, None);
        entry = entry.failed(Status::PartiallyRecorded, failure);
    }
    PendingEvent::new(entry, contents)
}
