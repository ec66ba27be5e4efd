//! Go programs on macOS and Windows, which take our CA from `SSL_CERT_FILE` only since Go 1.27.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    process::Command,
};

use tapstone_config::Sources;

use crate::{console, platform};

const FIRST_TO_READ_ROOT_FILES: u32 = 27;
/// Since Go 1.18 the version follows this header of 32 bytes and one byte of length.
const BUILD_INFO: &[u8] = b"\xff Go buildinf:";
const HEADER_BYTES: usize = 33;
const WINDOW: u64 = 1 << 20;
/// A longer file is not read to its end, since that would delay each start.
const MAX_WINDOWS: usize = 256;

/// Has Go read `SSL_CERT_FILE` even in a program whose `go.mod` names an older Go.
pub(crate) fn ask_to_read_root_files(command: &mut Command, sources: &Sources) {
    if platform::OLD_GO_IGNORES_ROOT_FILES {
        let own = sources.variable("GODEBUG").map(|own| format!(",{own}")).unwrap_or_default();
        command.env("GODEBUG", format!("x509sslcertoverrideplatform=1{own}"));
    }
}

/// Returns whether the program's Go version ignores our CA. If so it warns, since the HTTPS must then pass unread.
pub(crate) fn would_refuse_our_authority(program: &OsStr) -> bool {
    let version = || minor_version(File::open(platform::find_program(program)?).ok()?).ok()?;
    let Some(minor) =
        platform::OLD_GO_IGNORES_ROOT_FILES.then(version).flatten().filter(|&it| it < FIRST_TO_READ_ROOT_FILES)
    else {
        return false;
    };
    console::warn(format!(
        "{} was built with Go 1.{minor}, which here trusts only the system's certificates, so its HTTPS passes unread. \
         Build it with Go 1.{FIRST_TO_READ_ROOT_FILES}, or add --set-base-urls, or have the system trust `tapstone ca path` and add --intercept",
        program.display()
    ));
    true
}

/// Returns the N of Go 1.N, if Go built the program.
fn minor_version(mut program: impl Read) -> io::Result<Option<u32>> {
    let mut window = Vec::new();
    for _ in 0..MAX_WINDOWS {
        // What may be the start of a header stays for the next round.
        window.drain(..window.len().saturating_sub(2 * HEADER_BYTES));
        if program.by_ref().take(WINDOW).read_to_end(&mut window)? == 0 {
            break;
        }
        let minor = |at: usize| {
            let digits = window.get(at + HEADER_BYTES..)?.strip_prefix(b"go1.")?.get(..2)?;
            str::from_utf8(digits).ok()?.parse().ok()
        };
        if let Some(minor) = memchr::memmem::find_iter(&window, BUILD_INFO).find_map(minor) {
            return Ok(Some(minor));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_found_wherever_the_header_lies() -> io::Result<()> {
        let header = [BUILD_INFO, &[8, 2], &[0; 16], b"\x08go1.26.1"].concat();
        for before in [0, 100, WINDOW as usize - 36, WINDOW as usize - 5, WINDOW as usize] {
            assert_eq!(minor_version(&[&vec![7; before], &header[..]].concat()[..])?, Some(26), "{before}");
        }
        assert_eq!(minor_version(&[BUILD_INFO, &[0; 100]].concat()[..])?, None);
        Ok(())
    }
}
