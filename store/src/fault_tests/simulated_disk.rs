//! A model of what survives a power cut. Synced data does, and each unsynced sector and name may or may not.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::{Path, PathBuf},
};

use tapstone_verify::platform::{FileExt, identity};

const FOLDERS: [&str; 5] = ["", "events", "packs", "objects/sha256", "runs"];
const SECTOR: usize = 512;

#[derive(Default)]
pub struct SimulatedDisk {
    root: PathBuf,
    /// The open file and the synced content of each inode. Holding the file open keeps its number from being reused.
    files: BTreeMap<u64, (File, Vec<u8>)>,
    names: BTreeMap<PathBuf, u64>,
    /// Unnamed files that were synced and are about to get these names.
    linking: BTreeSet<PathBuf>,
}

fn content(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

impl SimulatedDisk {
    /// Treats whatever is already at `root` as durable.
    pub fn new(root: &Path) -> Self {
        let mut simulated_disk = Self { root: root.into(), ..Self::default() };
        simulated_disk.names = simulated_disk.present();
        simulated_disk.files.values_mut().for_each(|(file, synced)| *synced = content(file));
        simulated_disk
    }

    fn inode(&mut self, path: &Path) -> u64 {
        let file = File::open(path).unwrap();
        let inode = identity(&file).unwrap().1;
        let synced = if self.linking.remove(path) { content(&file) } else { Vec::new() };
        self.files.entry(inode).or_insert((file, synced));
        inode
    }

    fn present(&mut self) -> BTreeMap<PathBuf, u64> {
        let entries = FOLDERS.iter().filter_map(|folder| fs::read_dir(self.root.join(folder)).ok()).flatten();
        let paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
        paths.into_iter().map(|path| (path.clone(), self.inode(&path))).collect()
    }

    pub fn sync(&mut self, path: &Path) {
        if path.is_dir() {
            let inside = |name: &PathBuf| name.parent() == Some(path);
            self.names.retain(|name, _| !inside(name));
            let present = self.present();
            self.names.extend(present.into_iter().filter(|(name, _)| inside(name)));
        } else if path.exists() {
            let inode = self.inode(path);
            self.files.entry(inode).and_modify(|(file, synced)| *synced = content(file));
        } else {
            self.linking.insert(path.into());
        }
    }

    /// Drops a file's unsynced content, as the kernel may after a failed sync while reporting success the next time.
    pub fn lose_unsynced(&mut self, path: &Path) {
        if path.is_file() {
            let inode = self.inode(path);
            let (file, synced) = &self.files[&inode];
            let mut left = synced.clone();
            left.resize(content(file).len(), 0);
            File::options().write(true).open(path).unwrap().write_all_at(&left, 0).unwrap();
        }
    }

    /// Writes to `image` one state that a power cut could leave. `luck` is the chance that an unsynced change lasts.
    pub fn cut_power(&mut self, image: &Path, luck: f64, rng: &mut fastrand::Rng) {
        FOLDERS.iter().for_each(|folder| fs::create_dir_all(image.join(folder)).unwrap());
        let present = self.present();
        for name in self.names.keys().chain(present.keys()).collect::<BTreeSet<_>>() {
            let Some(inode) = (if rng.f64() < luck { &present } else { &self.names }).get(name) else { continue };
            let (file, synced) = &self.files[inode];
            let now = content(file);
            let len = match (rng.f64() < luck, rng.f64() < luck) {
                (true, true) => now.len(),
                (false, false) => synced.len(),
                _ if now.len() < synced.len() => now.len(),
                _ => rng.usize(synced.len()..=now.len()),
            };
            let mut left = synced.clone();
            left.resize(len, 0);
            for (old, new) in left.chunks_mut(SECTOR).zip(now.chunks(SECTOR)).filter(|_| rng.f64() < luck) {
                old.iter_mut().zip(new).for_each(|(old, new)| *old = *new);
            }
            fs::write(image.join(name.strip_prefix(&self.root).unwrap()), left).unwrap();
        }
    }
}
