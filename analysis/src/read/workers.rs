//! Spreads the reading of many entries over the machine's cores, while their results are applied in order.

use std::iter;

use super::Reader;
use crate::Error;

/// Each worker has caches of its own, so more of them would cost much memory and gain little.
const MAX_WORKERS: usize = 4;
/// The weight that one worker takes on at once. An item weighs about the bytes that its result takes.
pub(crate) const SHARE: u64 = 4 << 20;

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
        if !main.may_use_workers || items.peek().is_none() {
            for item in first.into_iter().chain(items.map(|(item, _)| item)) {
                let result = read(main, &mut self.own, item);
                apply(main, result)?;
            }
            return Ok(());
        }
        let count = rayon::current_num_threads().min(MAX_WORKERS);
        self.helpers.resize_with(count, || (main.helper(), S::default()));
        let mut shares = iter::once(first).chain(iter::repeat_with(|| next_share(&mut items)));
        let mut ready: Vec<Vec<T>> = Vec::new();
        loop {
            let mut results = Vec::from_iter(iter::repeat_with(Vec::new).take(count));
            rayon::in_place_scope(|scope| {
                for (((helper, state), results), share) in self.helpers.iter_mut().zip(&mut results).zip(&mut shares) {
                    helper.keep_up_with(main);
                    scope.spawn(|_| results.extend(share.into_iter().map(|item| read(helper, state, item))));
                }
                ready.drain(..).flatten().try_for_each(|result| apply(main, result))
            })?;
            if results.iter().all(Vec::is_empty) {
                return Ok(());
            }
            ready = results;
        }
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
