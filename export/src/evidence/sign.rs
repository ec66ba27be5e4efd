//! Signing with the user's OpenSSH key. As in Git, `ssh-keygen` makes the signature, so tapstone never handles the
//! private key or its passphrase.

use std::{
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use ssh_key::{Algorithm, HashAlg, PublicKey, SshSig};
use tapstone_core::{
    Id, envelope,
    portable::{PACKAGE_NAMESPACE, Signature, Signed},
};
use tapstone_verify::sidecar;

use super::packages::verified_package;
use crate::{
    Error,
    error::{at, refuse},
    stage::publish_file,
};

/// The path of a private key, or of a public key whose private key an agent holds.
#[derive(Clone, Debug)]
pub struct Key(pub PathBuf);

impl Key {
    pub(crate) fn sign(&self, namespace: &str, message: &[u8]) -> Result<Signed, Error> {
        if !self.0.exists() {
            return refuse(format!(
                "there is no key at {}; name one with --key, or make one with `ssh-keygen -t ed25519`",
                self.0.display()
            ));
        }
        // The message goes in a file: given it on stdin, ssh-keygen would not ask the terminal for a passphrase.
        let run = || -> io::Result<_> {
            let folder = tempfile::tempdir()?;
            std::fs::write(folder.path().join("message"), message)?;
            let mut program = Command::new("ssh-keygen");
            program.args(["-q", "-Y", "sign", "-n", namespace, "-f"]).arg(&self.0).arg(folder.path().join("message"));
            let status = program.stdout(Stdio::null()).status()?;
            status.success().then(|| std::fs::read_to_string(folder.path().join("message.sig"))).transpose()
        };
        let signature = match run() {
            Ok(Some(signature)) => signature,
            Ok(None) => {
                return refuse(format!("ssh-keygen could not sign with {}; its message is above", self.0.display()));
            }
            Err(error) => return refuse(format!("cannot run ssh-keygen: {error}; signing needs OpenSSH 8.2 or later")),
        };
        let key = SshSig::from_pem(&signature).map(|parsed| PublicKey::from(parsed.public_key().clone()));
        match key.and_then(|key| Ok((key.to_openssh()?, key))) {
            Ok((public_key, key)) if key.algorithm() == Algorithm::Ed25519 => Ok(Signed {
                signed_content_identity: Id::of(message),
                public_key,
                key_fingerprint: key.fingerprint(HashAlg::Sha256).to_string(),
                signature,
            }),
            _ => refuse(format!(
                "{} is not an Ed25519 key, the only kind that the format allows; make one with `ssh-keygen -t ed25519`",
                self.0.display()
            )),
        }
    }
}

/// Writes the signature beside the package, or to `output`. Returns the signature's path and the key's fingerprint.
pub fn sign(path: &Path, key: &Key, output: Option<&Path>) -> Result<(PathBuf, String), Error> {
    let package = verified_package(path)?;
    let output = output_beside(path, "signature", output)?;
    let fingerprint = publish_file(&output, |out| {
        let record = Signature {
            subject_identity: package.identity(),
            signed: key.sign(PACKAGE_NAMESPACE, package.envelope())?,
        };
        out.write_all(&envelope::seal(&record)?.bytes).map_err(at(&output))?;
        Ok(record.signed.key_fingerprint)
    })?;
    Ok((output, fingerprint))
}

/// Returns `output`, or else the package's sidecar file of this `kind`. Fails if that path is inside the package.
pub(crate) fn output_beside(package: &Path, kind: &str, output: Option<&Path>) -> Result<PathBuf, Error> {
    let output = output.map_or_else(|| sidecar(package, kind), Into::into);
    let [whole, package] = [&*output, package].map(|path| std::path::absolute(path).map_err(at(path)));
    if whole?.starts_with(package?) {
        refuse("a file inside the package would break it; choose a place beside it")
    } else {
        Ok(output)
    }
}
