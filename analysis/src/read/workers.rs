//! Spreads the reading of many entries over the machine's cores, while their results are applied in order.

use std::{
    collections::VecDeque,
    iter,
    sync::mpsc::{self, Receiver},
    thread,
};

use super::Reader;
use crate::Error;

/// Each worker has caches of its own, so more of them would cost much memory and gain little.
const MAX_WORKERS: usize = 4;
/// The weight that one worker takes on at once. An item weighs about the bytes that its result takes.
pub(crate) const SHARE: u64 = 2 << 20;
const SHARES_AHEAD: usize = 3;

/// Readers on the same index, each with the state `S` that it keeps from one item to the next.
#[derive(Default)]
pub(crate) struct Workers<S> {
    /// The state for what the main reader does by itself.
    own: S,
    helpers: Vec<(Reader, S)>,
}

impl<S: Default + Send> Workers<S> {
    /// Calls `read` for each item, on any thread, and `apply` for each result, on this thread and in order. Each item
    /// comes with its weight. Workers read the next shares while the last ones are applied.
    pub fn run<I: Send, T: Send>(
        &mut self,
        main: &mut Reader,
        items: impl Iterator<Item = (I, u64)>,
        read: impl Fn(&mut Reader, &mut S, I) -> T + Sync,
        mut apply: impl FnMut(&mut Reader, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut items = items.peekable();
        let first = next_share(&mut items);
        if main.is_gentle || main.scope.is_partial() || items.peek().is_none() {
            for item in first.into_iter().chain(items.map(|(item, _)| item)) {
                let result = read(main, &mut self.own, item);
                apply(main, result)?;
            }
            return Ok(());
        }
        let count = rayon::current_num_threads().min(MAX_WORKERS);
        self.helpers.resize_with(count, || (main.helper(), S::default()));
        let shares = iter::once(first).chain(iter::repeat_with(|| next_share(&mut items)));
        let read = &read;
        thread::scope(|scope| {
            let mut channels = Vec::new();
            for (helper, state) in &mut self.helpers {
                helper.keep_up_with(main);
                let (to_worker, shares) = mpsc::sync_channel::<Vec<I>>(SHARES_AHEAD);
                let (to_main, results) = mpsc::sync_channel::<Vec<T>>(SHARES_AHEAD);
                let work = move || {
                    let mut done =
                        shares.into_iter().map(|share| share.into_iter().map(|it| read(helper, state, it)).collect());
                    while done.next().is_some_and(|results| to_main.send(results).is_ok()) {}
                };
                thread::Builder::new().name("reader".into()).spawn_scoped(scope, work)?;
                channels.push((to_worker, results));
            }
            let mut turns = shares.take_while(|share| !share.is_empty()).zip(channels.iter().cycle()).fuse();
            let mut awaited = VecDeque::new();
            loop {
                // A channel closes only if its worker has panicked, which the scope passes on.
                for (share, (to_worker, results)) in turns.by_ref().take(count * SHARES_AHEAD - awaited.len()) {
                    awaited.extend(to_worker.send(share).ok().map(|()| results));
                }
                let Some(Ok(results)) = awaited.pop_front().map(Receiver::recv) else { return Ok(()) };
                results.into_iter().try_for_each(|result| apply(main, result))?;
            }
        })
    }
}

fn next_share<I>(items: &mut impl Iterator<Item = (I, u64)>) -> Vec<I> {
    let mut share = Vec::new();
    let mut total = 0;
    while total < SHARE
        && let Some((item, weight)) = items.next()
    {
        share.push(item);
        total += weight;
    }
    share
}
