//! Encrypts a copy's content with age. The chain stays in clear, so that it can be verified without a key.

use std::{
    cell::RefCell,
    collections::VecDeque,
    fs::File,
    io::{self, BufReader, Read, Seek, Write},
    rc::Rc,
};

use age::{Decryptor, Encryptor, Identity, Recipient, pq, stream::StreamWriter, x25519};

use crate::{Error, error::refuse};

/// The public keys to encrypt to, and the secret keys to decrypt with. Either may be missing.
#[derive(Default)]
pub struct Keys {
    recipients: Vec<Box<dyn Recipient + Send>>,
    identities: Vec<Box<dyn Identity + Send>>,
}

/// The encrypted bytes that wait to be read, which are at most one chunk and the header.
#[derive(Clone, Default)]
struct Pending(Rc<RefCell<VecDeque<u8>>>);

/// Reads the encrypted form of `plain`. An error in `plain` is passed on, so that a partial file is never stored.
struct Encrypting<'a> {
    plain: &'a mut dyn Read,
    writer: Option<StreamWriter<Pending>>,
    pending: Pending,
}

/// Returns the name of an encrypted file. It has the plain length, which a push compares without any key.
pub(super) fn stored_name(name: &str, len: u64) -> String {
    format!("{name}.{len}.age")
}

pub(super) fn plain_name_and_len(stored: &str) -> Option<(&str, u64)> {
    let (name, len) = stored.strip_suffix(".age")?.rsplit_once('.')?;
    Some((name, len.parse().ok()?))
}

impl Keys {
    /// Parses recipients such as `age1…`, and the name and text of a file that `age-keygen` wrote.
    #[expect(deprecated, reason = "X25519 keys are what `age-keygen` makes by default")]
    pub fn parse(recipients: &[String], identity_file: Option<(&str, &str)>) -> Result<Self, Error> {
        let mut keys = Self::default();
        for recipient in recipients {
            // The text is not repeated, since it may be the secret key.
            let classic = recipient.trim().parse::<x25519::Recipient>().map(|it| Box::new(it) as _).ok();
            let Some(recipient) =
                classic.or_else(|| recipient.trim().parse::<pq::Recipient>().map(|it| Box::new(it) as _).ok())
            else {
                return refuse(
                    "--encrypt-to takes a public key that starts with age1; `age-keygen -y KEY_FILE` prints it",
                );
            };
            keys.recipients.push(recipient);
        }
        if let Some((name, text)) = identity_file {
            for line in text.lines().map(str::trim) {
                keys.identities.extend(line.parse::<x25519::Identity>().map(|it| Box::new(it) as _));
                keys.identities.extend(line.parse::<pq::Identity>().map(|it| Box::new(it) as _));
            }
            if keys.identities.is_empty() {
                return refuse(format!(
                    "{name} has no line that starts with AGE-SECRET-KEY; give the file that `age-keygen` wrote, without a passphrase"
                ));
            }
        }
        Ok(keys)
    }

    pub fn encrypts(&self) -> bool {
        !self.recipients.is_empty()
    }

    pub fn decrypts(&self) -> bool {
        !self.identities.is_empty()
    }

    pub(super) fn encrypt<'a>(&self, plain: &'a mut dyn Read) -> io::Result<impl Read + 'a> {
        let encryptor =
            Encryptor::with_recipients(self.recipients.iter().map(|it| &**it as _)).map_err(io::Error::other)?;
        let pending = Pending::default();
        Ok(Encrypting { plain, writer: Some(encryptor.wrap_output(pending.clone())?), pending })
    }

    /// Writes the `len` plain bytes of `encrypted` to `out`.
    pub(super) fn decrypt(&self, mut encrypted: File, len: u64, out: &mut File) -> io::Result<()> {
        encrypted.rewind()?;
        let plain = Decryptor::new_buffered(BufReader::new(encrypted))
            .and_then(|decryptor| decryptor.decrypt(self.identities.iter().map(|it| &**it as _)))
            .map_err(|error| match error {
                age::DecryptError::NoMatchingKeys => {
                    io::Error::other("it was encrypted to another key than --identity has")
                }
                error => io::Error::other(error),
            })?;
        let copied = io::copy(&mut plain.take(len.saturating_add(1)), out)?;
        if copied == len { Ok(()) } else { Err(io::Error::other("it does not have the length in its name")) }
    }
}

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Encrypting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const CHUNK_BYTES: u64 = 64 << 10;
        while self.pending.0.borrow().is_empty()
            && let Some(writer) = &mut self.writer
        {
            if io::copy(&mut self.plain.take(CHUNK_BYTES), writer)? == 0 {
                self.writer.take().map(StreamWriter::finish).transpose()?;
            }
        }
        self.pending.0.borrow_mut().read(buffer)
    }
}
