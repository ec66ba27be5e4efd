//! The tests that a runner has found, and the recordings that belong to none of them.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Path, PathBuf},
};

use tapstone_core::Id;

use super::{by_test, slot::Slot};
use crate::matching::MatchRules;

#[derive(Default)]
pub(super) struct KnownTests {
    project: Option<PathBuf>,
    /// All the tests of some of the files under `project`.
    tests: BTreeMap<String, Vec<String>>,
    /// The strays by their request's key. They are read when a request first has no recording.
    by_key: Option<HashMap<Id, Vec<PathBuf>>>,
}

impl KnownTests {
    pub fn new(project: PathBuf, tests: BTreeMap<String, Vec<String>>) -> Self {
        Self { project: Some(project), tests, by_key: None }
    }

    /// Returns the recordings whose test is gone.
    pub fn strays(&self, root: &Path) -> io::Result<Vec<PathBuf>> {
        self.project.as_ref().map_or(Ok(Vec::new()), |project| by_test::strays(root, project, &self.tests))
    }

    /// Returns the strays that have the request with this key. A file that cannot be read has no request.
    pub fn strays_with(&mut self, key: Id, root: &Path, rules: &MatchRules) -> Vec<Slot> {
        if self.by_key.is_none() {
            let mut by_key = HashMap::<Id, Vec<PathBuf>>::new();
            for slot in self.strays(root).iter().flatten().filter_map(|path| Slot::load(path, rules).ok()) {
                by_key.entry(slot.reduced.key()).or_default().push(slot.path);
            }
            self.by_key = Some(by_key);
        }
        let paths = self.by_key.iter().filter_map(|by_key| by_key.get(&key)).flatten();
        paths.filter_map(|path| Slot::load(path, rules).ok()).collect()
    }
}
