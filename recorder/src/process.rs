//! Recording the command that a run starts.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, sync::Arc};

use tapstone_adapters::process::{self, ACTOR, EXITED, STARTED};
use tapstone_core::{Draft, Entry, Status};

use crate::{
    Shared,
    backlog::Pending,
    collect::{Collected, Contents},
    queue::{PROCESS, What},
};

#[derive(Clone)]
pub struct Process(pub(crate) Arc<Shared>);

impl Process {
    /// Known credentials in `argv` are masked.
    pub fn started(&self, argv: &[Vec<u8>]) {
        let (typed, mut contents) = (process::encode_argv(argv), Contents::default());
        let kept = self.0.options.masker.command_line(&typed);
        let draft = Draft::new(STARTED, ACTOR, self.0.clock.now()).fact_if("masked", (kept != typed).then_some(true));
        self.add(draft.output("argv", contents.add(Collected::of(kept))).finish(), contents);
    }

    /// Bytes of the stream with this file descriptor. Waits for room as the policy says, and otherwise declares a gap.
    pub async fn stdio(&self, stream: usize, bytes: &[u8]) {
        let has_room = self.0.queue.wait_for_room(self.0.options.policy).await;
        let mut door = self.0.queue.door();
        if has_room {
            door.state.batch.bytes.extend_from_slice(bytes);
            door.push(PROCESS, What::Stdio { stream, len: bytes.len() }, None);
        } else {
            door.lose(door.now.wall, 0, 0);
        }
    }

    /// `None` if the command could not be started.
    pub fn exited(&self, status: Option<ExitStatus>) {
        let number = |number: Option<i32>| number.and_then(|number| u64::try_from(number).ok());
        let draft = Draft::new(EXITED, ACTOR, self.0.clock.now());
        let draft = match status {
            Some(status) => draft.fact("code", number(status.code())).fact("signal", number(status.signal())),
            None => draft.status(Status::CollectionFailed).fact("category", "not-started"),
        };
        self.add(draft.finish(), Contents::default());
    }

    fn add(&self, entry: Entry, contents: Contents) {
        self.0.queue.door().push(PROCESS, What::Process(Box::new(Pending::new(entry, contents))), None);
    }
}
