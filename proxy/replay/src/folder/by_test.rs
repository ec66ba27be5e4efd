//! Which folder holds a test's recordings, and which folders belong to no test any more.

use std::{
    collections::{BTreeMap, HashSet},
    fs, io,
    path::{Component, Path, PathBuf},
};

use super::{file, layout::short_hash};

/// The folder for calls that belong to no one test, such as those of a fixture that several tests share.
pub(super) const SHARED: &str = "_shared";
const MAX_NAME_LEN: usize = 60;
/// Device names, which Windows allows no folder to have.
const DEVICES: [&str; 4] = ["con", "prn", "aux", "nul"];

/// Returns the folder for a test's recordings. `file` is the test's source file, relative to the top of its project.
pub(super) fn folder(file: &str, test: &str) -> PathBuf {
    of_file(file).join(of_test(test))
}

/// Names a file's folder without its extension, or a test runner might take the folder for a test.
fn of_file(file: &str) -> PathBuf {
    let step = |part: Component<'_>| match part {
        Component::Normal(name) => Some(name.to_owned()),
        Component::ParentDir => Some("_up".into()),
        _ => None,
    };
    let path: PathBuf = Path::new(file).with_extension("").components().filter_map(step).collect();
    if path.as_os_str().is_empty() { "_".into() } else { path }
}

/// Names a test's folder. A name that had to be changed gets a hash, so that no two tests share a folder, even on a
/// file system that ignores case.
fn of_test(test: &str) -> String {
    let name = slug(test);
    let is_faithful =
        name == test.replace(' ', "-") && !test.contains('-') && !name.is_empty() && !DEVICES.contains(&&*name);
    if is_faithful { name } else { format!("{name}-{}", short_hash(test.as_bytes(), 6)) }
}

fn slug(test: &str) -> String {
    let words = test.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let mut slug = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_ascii_lowercase();
    slug.truncate(MAX_NAME_LEN);
    slug
}

/// Returns the recordings under `root` whose test is gone. `tests` has all the tests of some of the files under
/// `project`. A name that ends in `::` stands for all the tests of a class.
pub(super) fn strays(root: &Path, project: &Path, tests: &BTreeMap<String, Vec<String>>) -> io::Result<Vec<PathBuf>> {
    let files: HashSet<PathBuf> = tests.keys().map(|file| of_file(file)).collect();
    let folders: HashSet<PathBuf> =
        tests.iter().flat_map(|(file, tests)| tests.iter().map(move |test| folder(file, test))).collect();
    let classes = tests.iter().flat_map(|(file, tests)| {
        tests.iter().filter(|test| test.ends_with("::")).map(move |class| (of_file(file), slug(class)))
    });
    let classes = Vec::from_iter(classes);
    let is_stray = |path: &Path| {
        let of_test = path.strip_prefix(root).ok()?.parent()?;
        let of_file = of_test.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.starts_with("_up"))?;
        let name = of_test.file_name()?.to_str()?;
        let is_in_class = classes.iter().any(|(file, class)| file == of_file && name.starts_with(class));
        Some(if files.contains(of_file) {
            !folders.contains(of_test) && !is_in_class
        } else {
            !has_source(&project.join(of_file))
        })
    };
    Ok(file::list(root, true)?.into_iter().filter(|path| is_stray(path) == Some(true)).collect())
}

/// Returns how many bytes two folders' paths share at their starts and their ends.
pub(super) fn likeness(one: &Path, other: &Path) -> usize {
    let [one, other] = [one, other].map(|path| path.as_os_str().as_encoded_bytes().iter());
    let is_same = |(one, other): &(&u8, &u8)| one == other;
    one.clone().zip(other.clone()).take_while(is_same).count() + one.rev().zip(other.rev()).take_while(is_same).count()
}

/// Returns whether there is a file at `path` with any extension. If the folder cannot be read, the file is assumed to
/// exist.
fn has_source(path: &Path) -> bool {
    match path.parent().map(fs::read_dir) {
        Some(Ok(entries)) => entries.flatten().any(|entry| entry.path().file_stem() == path.file_name()),
        Some(Err(error)) => error.kind() != io::ErrorKind::NotFound,
        None => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_tests_share_a_folder_and_none_leaves_the_root() {
        let names = ["test_a", "test_A", "test_a[x/y]", "test_a[x-y]", "a b", "a-b", "", "..", "日本", "語", "nul"];
        let folders: HashSet<PathBuf> = names.iter().map(|name| folder("/../tests/test_app.py", name)).collect();
        assert_eq!(folders.len(), names.len());
        assert!(folders.iter().all(|folder| folder.parent() == Some(Path::new("_up/tests/test_app"))));
        assert_eq!(folder("app.test.js", "names a fish"), Path::new("app.test/names-a-fish"));
    }
}
