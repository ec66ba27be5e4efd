//! Finding the gaps that overlap a span of time, without looking at the others.

use tapstone_core::Micros;

const NEVER: Micros = Micros(i64::MIN);

pub(crate) struct Gap<T> {
    pub from: Micros,
    pub until: Micros,
    pub line: T,
}

/// An interval tree of gaps. It returns each gap only once, until [`Self::put_all_back`] is called.
pub(crate) struct GapIndex<'a, T> {
    /// The gaps, sorted by start time.
    sorted: Vec<&'a Gap<T>>,
    /// A binary tree over `sorted`, with node `n` above `2n` and `2n + 1`. A node holds the latest end of any gap below
    /// it.
    latest_end: Vec<Micros>,
    taken: Vec<usize>,
}

impl<'a, T: Copy> GapIndex<'a, T> {
    pub fn new(gaps: &'a [Gap<T>]) -> Self {
        let mut sorted = Vec::from_iter(gaps);
        sorted.sort_by_key(|gap| gap.from);
        let latest_end = vec![NEVER; 2 * gaps.len().next_power_of_two()];
        let mut all = Self { sorted, latest_end, taken: (0..gaps.len()).collect() };
        all.put_all_back();
        all
    }

    /// Returns the lines of the gaps that overlap `from..=until` and have not been taken yet.
    pub fn take_overlapping(&mut self, from: Micros, until: Micros) -> Vec<T> {
        let mut lines = Vec::new();
        while let Some(n) = self.first_ending_from(from).filter(|&n| self.sorted[n].from <= until) {
            lines.push(self.sorted[n].line);
            self.set_end(n, NEVER);
            self.taken.push(n);
        }
        lines
    }

    pub fn put_all_back(&mut self) {
        while let Some(n) = self.taken.pop() {
            self.set_end(n, self.sorted[n].until);
        }
    }

    fn leaves(&self) -> usize {
        self.latest_end.len() / 2
    }

    /// Returns the position in `sorted` of the first gap that ends at `time` or later.
    fn first_ending_from(&self, time: Micros) -> Option<usize> {
        let reaches = |node: usize| self.latest_end[node] >= time && self.latest_end[node] != NEVER;
        let mut node = 1;
        while node < self.leaves() {
            node = if reaches(2 * node) { 2 * node } else { 2 * node + 1 };
        }
        reaches(node).then(|| node - self.leaves())
    }

    fn set_end(&mut self, n: usize, end: Micros) {
        let mut node = self.leaves() + n;
        self.latest_end[node] = end;
        while node > 1 {
            node /= 2;
            self.latest_end[node] = self.latest_end[2 * node].max(self.latest_end[2 * node + 1]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_overlapping_gaps_are_handed_out_and_each_once() {
        let spans = (0..6).rev().flat_map(|from| (from..6).map(move |until| (Micros(from), Micros(until))));
        let all = Vec::from_iter(spans.zip(0..).map(|((from, until), line)| Gap { from, until, line }));
        for known in (0..=all.len()).map(|count| &all[..count]) {
            let mut gaps = GapIndex::new(known);
            for asked in &all {
                let overlapping = known.iter().filter(|gap| gap.from <= asked.until && gap.until >= asked.from);
                let mut found = gaps.take_overlapping(asked.from, asked.until);
                found.sort_unstable();
                assert_eq!(found, Vec::from_iter(overlapping.map(|gap| gap.line)));
                assert!(gaps.take_overlapping(asked.from, asked.until).is_empty());
                gaps.put_all_back();
            }
        }
    }
}
