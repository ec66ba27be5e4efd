//! Reads the machine's name and writes the CA's files, on Unix and on Windows.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readers {
    Owner,
    /// Anyone who can enter the file's folder.
    Anyone,
}

#[cfg(unix)]
mod unix {
    use std::{
        fs::{DirBuilder, File, Permissions},
        io,
        os::unix::fs::{DirBuilderExt, PermissionsExt},
        path::Path,
    };

    use tempfile::NamedTempFile;

    use super::Readers;

    /// Syncs with plain `fsync`, because on macOS the standard library's sync fails on a network share.
    pub fn sync(file: &File) -> io::Result<()> {
        Ok(rustix::fs::fsync(file)?)
    }

    pub fn machine_name() -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    /// Creates the folder if needed, and returns a handle with which to lock it.
    pub fn open_folder(folder: &Path) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        File::open(folder)
    }

    pub fn new_file_in(folder: &Path, readers: Readers) -> io::Result<NamedTempFile> {
        let mode = if readers == Readers::Owner { 0o600 } else { 0o644 };
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)
    }
}

#[cfg(windows)]
mod windows {
    use std::{
        fs::{self, File},
        io,
        path::Path,
    };

    use tempfile::NamedTempFile;
    use winapi_util::sysinfo::{ComputerNameKind, get_computer_name};
    use windows_permissions::{
        LocalBox, SecurityDescriptor,
        constants::{SeObjectType, SecurityInformation},
        utilities::current_process_sid,
        wrappers::SetNamedSecurityInfo,
    };

    use super::Readers;

    pub fn sync(file: &std::fs::File) -> std::io::Result<()> {
        file.sync_all()
    }

    pub fn machine_name() -> String {
        get_computer_name(ComputerNameKind::PhysicalDnsHostname).unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Creates the folder if needed, and returns a lock file in it, since Windows cannot lock a folder.
    pub fn open_folder(folder: &Path) -> io::Result<File> {
        fs::create_dir_all(folder)?;
        let lock = folder.join(".lock");
        File::open(&lock).or_else(|_| File::options().write(true).create(true).truncate(false).open(&lock))
    }

    /// Creates a file. A key gets its own access list before it is written, and fails on a file system without those.
    pub fn new_file_in(folder: &Path, readers: Readers) -> io::Result<NamedTempFile> {
        let file = NamedTempFile::new_in(folder)?;
        if readers == Readers::Owner {
            let only_us: LocalBox<SecurityDescriptor> = format!("D:P(A;;FA;;;{})", &*current_process_sid()?).parse()?;
            let what = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
            SetNamedSecurityInfo(file.path(), SeObjectType::SE_FILE_OBJECT, what, None, None, only_us.dacl(), None)?;
        }
        Ok(file)
    }
}
