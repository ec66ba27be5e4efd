use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind},
    os::windows::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use tapstone_verify::waiting;
use windows_permissions::{
    LocalBox, SecurityDescriptor,
    constants::{SeObjectType, SecurityInformation},
    utilities::current_process_sid,
    wrappers::SetNamedSecurityInfo,
};

const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
const ERROR_INVALID_FUNCTION: i32 = 1;
const ERROR_SHARING_VIOLATION: i32 = 32;
const ERROR_NOT_SUPPORTED: i32 = 50;
const SPOOL_PREFIX: &str = ".tmp";

/// Returns the default options, since a new file inherits the access list of its private folder.
pub fn private_file() -> OpenOptions {
    File::options()
}

/// Makes the folder and any missing parents. An existing folder is left as it is.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)?;
        // FAT has no access lists, and a network share may refuse to change them. Unix ignores modes there too.
        let _ = make_private(path);
    }
    Ok(())
}

/// Makes a folder within a private one, with the same access list.
pub(crate) fn make_subfolder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)
}

/// Restricts a file or folder, and all that is made in it, to this user, the system and the administrators.
pub fn make_private(path: &Path) -> io::Result<()> {
    let list = format!("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)", &*current_process_sid()?);
    let descriptor: LocalBox<SecurityDescriptor> = list.parse()?;
    let what = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    SetNamedSecurityInfo(path, SeObjectType::SE_FILE_OBJECT, what, None, None, descriptor.dacl(), None)
}

/// Returns a file that nobody else can open, and that is deleted on closing. Its name starts with [`SPOOL_PREFIX`].
pub(crate) fn spool_in(folder: &Path) -> io::Result<File> {
    tempfile::tempfile_in(folder)
}

/// Does nothing on Windows, where the folder's access list applies whoever makes a file.
pub(crate) fn give_to_owner_of(_folder: &Path, _new: &File) -> io::Result<()> {
    Ok(())
}

/// Returns false, so that the caller copies the file. Windows cannot give a spooled file a lasting name.
pub(crate) fn link(_file: &File, _to: &Path) -> bool {
    false
}

/// Once this returns, the names in the folder survive a power cut, if its file system can sync a folder. NTFS can.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    let synced =
        File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path).and_then(|it| it.sync_all());
    match synced {
        Err(error) if matches!(error.raw_os_error(), Some(ERROR_INVALID_FUNCTION | ERROR_NOT_SUPPORTED)) => Ok(()),
        // A user may make folders in the root of a drive, and may not open it for writing.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        synced => synced,
    }
}

/// Syncs all that is under `folder` and moves it to `to`, where there may be an empty folder.
pub fn publish_folder(folder: &Path, to: &Path) -> io::Result<()> {
    sync_tree(folder)?;
    // `remove_dir` removes only an empty folder. Anything else at `to` makes the move fail.
    let _ = fs::remove_dir(to);
    fs::rename(folder, to)
}

fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() { sync_tree(&path) } else { File::options().write(true).open(path)?.sync_all() }?;
    }
    sync_folder(folder)
}

/// Locks each index's stamp file, as a commit does. An open index can only be emptied, and a commit would refill it.
pub(super) fn hold_off_indexing(paths: &[PathBuf]) -> io::Result<Vec<File>> {
    let stamps = paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "stamp"));
    let opened = stamps.filter_map(|path| Some((File::open(path).ok()?, path)));
    opened.map(|(file, path)| waiting::lock_exclusive(&file, path).map(|()| file)).collect()
}

/// Deletes a cached file, or empties it if SQLite has it open. The index's reader then finds no stamp, and rebuilds it.
pub(super) fn remove_cached(path: &Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match fs::remove_file(path) {
        // Spooled files are deleted when they are closed, and on Unix have no name at all.
        Err(_) if name.starts_with(SPOOL_PREFIX) => Ok(()),
        Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => {
            File::options().write(true).open(path).and_then(|file| file.set_len(0).and_then(|()| file.sync_all()))
        }
        removed => removed,
    }
}
