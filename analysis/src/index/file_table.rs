//! The database's list of the index's files, through which they are opened, replaced and deleted.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::RangeInclusive,
    path::PathBuf,
    sync::Arc,
};

use rusqlite::{OptionalExtension, params};
use tapstone_store::platform::{private_file, sync_data};
use tapstone_verify::platform::open_unfollowed;

use super::{
    Index,
    files::{Digest, FileKind, IndexFile, Part, Source},
};
use crate::Error;

impl Index {
    pub(super) fn path_of(&self, name: Digest) -> Option<PathBuf> {
        Some(self.file.as_ref()?.with_extension(format!("{:032x}.part", u128::from_be_bytes(name))))
    }

    /// Returns the records that each file of this kind covers, oldest first.
    pub fn file_ranges(&self, kind: FileKind) -> Result<Vec<RangeInclusive<u64>>, Error> {
        let db = self.db();
        let mut ranges = db.prepare_cached("SELECT first, last FROM file WHERE kind = ? ORDER BY first")?;
        let range = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(0)? as u64..=row.get::<_, i64>(1)? as u64);
        Ok(ranges.query_map([kind as u8], range)?.collect::<Result<_, _>>()?)
    }

    /// Opens the file that starts at the record `first`.
    pub fn open_file(&self, kind: FileKind, first: u64) -> Result<Option<Arc<IndexFile>>, Error> {
        let db = self.db();
        let key = params![kind as u8, first as i64];
        let mut names = db.prepare_cached("SELECT name FROM file WHERE kind = ? AND first = ?")?;
        // While the query is open, nobody can commit a successor and delete the file.
        let mut found = names.query(key)?;
        let Some(name) = found.next()?.map(|row| row.get::<_, Digest>(0)).transpose()? else { return Ok(None) };
        if let Some(file) = self.files.lock().open.get(&name) {
            return Ok(Some(file.clone()));
        }
        let bytes = match self.path_of(name) {
            Some(path) => open_unfollowed(File::options().read(true), &path).ok().map(Source::Disk),
            None => {
                let sql = "SELECT bytes FROM file WHERE kind = ? AND first = ?";
                db.query_row(sql, key, |row| row.get(0)).optional()?.map(Source::Memory)
            }
        };
        let file = Arc::new(bytes.and_then(|bytes| IndexFile::open(bytes, name)).ok_or(Error::Stale)?);
        self.files.lock().open.put(name, file.clone());
        Ok(Some(file))
    }

    /// Stores a file for the records in `range`, in the place of any that cover some of them.
    pub fn put_file(&self, kind: FileKind, range: RangeInclusive<u64>, parts: &[Part]) -> Result<(), Error> {
        let (bytes, name) = IndexFile::assemble(parts);
        self.drop_files(kind, range.clone())?;
        self.files.lock().touched.push(name);
        if let Some(path) = self.path_of(name) {
            let write = || -> io::Result<()> {
                let mut file = open_unfollowed(private_file().write(true).create(true), &path)?;
                file.write_all(&bytes)?;
                sync_data(&file)
            };
            write().map_err(Error::IndexFile)?;
        }
        let inline = self.file.is_none().then_some(bytes);
        let values = params![kind as u8, *range.start() as i64, *range.end() as i64, name, inline];
        self.execute("INSERT INTO file VALUES (?, ?, ?, ?, ?)", values)
    }

    /// Drops each file of this kind that covers some of the records in `range`.
    pub fn drop_files(&self, kind: FileKind, range: RangeInclusive<u64>) -> Result<(), Error> {
        let db = self.db();
        let mut drop = db.prepare_cached(
            "DELETE FROM file WHERE kind = ?1 AND first <= ?3 AND last >= ?2
             AND first >= (SELECT coalesce(max(first), 0) FROM file WHERE kind = ?1 AND first <= ?2) RETURNING name",
        )?;
        let values = params![kind as u8, *range.start() as i64, *range.end() as i64];
        for name in drop.query_map(values, |row| row.get(0))? {
            self.files.lock().touched.push(name?);
        }
        Ok(())
    }

    /// Returns the paths of the files that the database names.
    pub(super) fn file_paths(&self) -> Result<Vec<PathBuf>, Error> {
        let db = self.db();
        let mut names = db.prepare_cached("SELECT name FROM file")?;
        let names: Vec<Digest> = names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(names.into_iter().filter_map(|name| self.path_of(name)).collect())
    }

    /// Deletes the files that the last transaction has left unused.
    pub(super) fn delete_unused_files(&self) {
        let touched = std::mem::take(&mut self.files.lock().touched);
        for name in touched {
            if let (Some(path), Ok(None)) =
                (self.path_of(name), self.number("SELECT 1 FROM file WHERE name = ?", [name]))
            {
                self.files.lock().open.pop(&name);
                // What cannot be removed only wastes space, until an erasure clears the cache and reports it.
                let _ = fs::remove_file(path);
            }
        }
    }
}
