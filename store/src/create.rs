//! Making a ledger, or making sure that one can be written.

use std::path::Path;

use tapstone_core::NEWEST_FORMAT;
use tapstone_verify::{Kind, Options, verify_evidence};

use crate::{
    disk,
    error::Error,
    fork,
    ledger::{FOLDERS, Ledger, PULLED, PackName, SMALL_FILE, SegmentName, UNSTATED_FORMAT},
    locks::Lock,
    nofollow, platform,
};

impl Ledger {
    /// Opens the ledger for writing, making it first if there is none.
    pub fn create(root: &Path) -> Result<Self, Error> {
        if root.join(PULLED).exists() {
            return Err(Error::ReadOnly(root.into()));
        }
        disk::make_folder(root)?;
        // The ledger's folder may be a symbolic link, so it is locked by the name ".".
        let _creating = Lock::exclusive(root, ".")?;
        let ledger = match Self::open(root) {
            Err(Error::NoLedger(_)) => {
                let ledger = Self::unopened(root)?;
                ledger.refuse_others_files()?;
                if ledger.names_in("")?.iter().all(|name| name == "cache" || name == ".lock") {
                    // A mounted volume's permissions may not be ours to change. The files in it are private anyway.
                    let _ = platform::make_private(root);
                    // Git would otherwise be free to change line ends.
                    let attributes = ledger.staging_file("attributes")?;
                    attributes.write_at(ATTRIBUTES, 0)?;
                    attributes.publish(&ledger.root.join(".gitattributes"))?;
                }
                let format = ledger.staging_file("FORMAT")?;
                format.write_at(format!("{NEWEST_FORMAT}\n").as_bytes(), 0)?;
                format.publish(&ledger.root.join("FORMAT"))?;
                disk::sync_parent(&ledger.root)?;
                Self::open(root)?
            }
            Ok(ledger) if ledger.format == UNSTATED_FORMAT => {
                // The file is also the commit lock.
                disk::DiskFile::open(ledger.root.join("FORMAT"))?;
                Self::open(root)?
            }
            opened => opened?,
        };
        fork::refuse(&ledger)?;
        fork::drop_outgrown::<SegmentName>(&ledger)?;
        fork::drop_outgrown::<PackName>(&ledger)?;
        // Git and some archivers drop empty folders.
        for folder in FOLDERS {
            disk::make_subfolder(&ledger.root.join(folder))?;
        }
        ledger.prepare_locks()?;
        disk::sync_folder(&ledger.root.join("objects"))?;
        disk::sync_folder(&ledger.root)?;
        Ok(ledger)
    }

    /// Fails if the folder holds other files that a ledger would report as damage, or delete as its cache.
    fn refuse_others_files(&self) -> Result<(), Error> {
        // Commands that read take exported evidence as --ledger, so one that writes may be given it by mistake.
        let is_exported = Kind::of(&self.root).is_some_and(|kind| kind != Kind::Ledger);
        let verified = || verify_evidence(&self.root, &Options::default(), &mut |_, _| ());
        if is_exported && verified().is_ok_and(|evidence| evidence.report.ok) {
            return Err(Error::Occupied(self.root.clone()));
        }
        let mut in_the_way = Vec::new();
        if nofollow::read_start(&self.root.join(".gitattributes"), SMALL_FILE).is_ok_and(|text| text != ATTRIBUTES) {
            in_the_way.push(".gitattributes");
        }
        for folder in ["events", "packs", "objects/sha256", "runs", "cache"] {
            if self.names_in(folder)?.iter().any(|name| name != ".gitignore" && !name.ends_with(".partial")) {
                in_the_way.push(folder);
            }
        }
        in_the_way.first().map_or(Ok(()), |name| Err(Error::Occupied(self.root.join(name))))
    }
}

pub(crate) const ATTRIBUTES: &[u8] = b"* -text\n";
