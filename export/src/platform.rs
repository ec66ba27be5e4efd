//! What differs between Unix and Windows: connecting to the SSH agent, and the path in a `file:` URL.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(unix)]
mod unix {
    use std::{io, os::unix::net::UnixStream, time::Duration};

    /// The timeout is long because an agent may ask its user for confirmation.
    const AGENT_TIMEOUT: Duration = Duration::from_secs(60);

    pub fn connect_to_agent() -> io::Result<UnixStream> {
        let socket = std::env::var_os("SSH_AUTH_SOCK").ok_or_else(|| io::Error::other("SSH_AUTH_SOCK is not set"))?;
        let agent = UnixStream::connect(socket)?;
        agent.set_read_timeout(Some(AGENT_TIMEOUT))?;
        Ok(agent)
    }

    /// `rest` is what follows `file://`.
    pub fn path_in_url(rest: &str) -> &str {
        rest
    }
}

#[cfg(windows)]
mod windows {
    use std::{fs::File, io};

    const PIPES: &str = r"\\.\pipe\";

    /// Ignores an `SSH_AUTH_SOCK` that is not a named pipe: Git Bash sets it to a socket that only its own programs can
    /// use.
    pub fn connect_to_agent() -> io::Result<File> {
        let named = std::env::var("SSH_AUTH_SOCK").ok().filter(|name| name.starts_with(PIPES));
        File::options().read(true).write(true).open(named.unwrap_or_else(|| format!("{PIPES}openssh-ssh-agent")))
    }

    /// `rest` is what follows `file://`, such as `/C:/evidence`.
    pub fn path_in_url(rest: &str) -> &str {
        if matches!(rest.as_bytes(), [b'/', _, b':', ..]) { &rest[1..] } else { rest }
    }
}
