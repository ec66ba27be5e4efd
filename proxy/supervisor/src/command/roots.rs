//! The root certificates of a command's clients: each keeps its own, and gains our CA.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tapstone_config::Sources;
use tapstone_relay::{Authority, Trust};
use tempfile::TempDir;

use super::go;
use crate::{
    console,
    error::{Result, failed},
    platform::TEMPORARY_FOLDER,
};

/// The variables that replace a client's roots. Each comes with the variable that its client falls back on before it
/// uses the platform's roots.
const BUNDLES: [(&str, Option<&str>); 6] = [
    ("SSL_CERT_FILE", None),
    ("CURL_CA_BUNDLE", None),
    ("REQUESTS_CA_BUNDLE", Some("CURL_CA_BUNDLE")),
    ("GIT_SSL_CAINFO", None),
    ("AWS_CA_BUNDLE", Some("REQUESTS_CA_BUNDLE")),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", None),
];
/// The variable that adds to Node's own roots.
const NODE_ROOTS: &str = "NODE_EXTRA_CA_CERTS";

/// Gives each client our CA besides the roots that it had. The files last as long as the folder returned.
pub(crate) fn add_authority(command: &mut Command, sources: &Sources, authority: &Authority) -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("tapstone-").tempdir();
    let folder = folder.map_err(|error| failed(format!("set {} to a writable folder: {error}", TEMPORARY_FOLDER)))?;
    let write = |name: &str, roots: String| {
        let path = folder.path().join(name).with_extension("pem");
        fs::write(&path, roots + authority.pem()).map(|()| path)
    };
    let named_by = |name: &str| sources.variable(name).map(|path| Trust::bundle(Some(Path::new(path))));
    let platform = Trust::bundle(None);
    if platform.is_empty() {
        console::warn(
            "this machine has no root certificates, so HTTPS will fail; install ca-certificates or set SSL_CERT_FILE",
        );
    }
    let platform = write("roots", platform)?;
    for (name, otherwise) in BUNDLES {
        match named_by(name).or_else(|| named_by(otherwise?)) {
            Some(own) => command.env(name, write(name, own)?),
            None => command.env(name, &platform),
        };
    }
    command.env(NODE_ROOTS, write(NODE_ROOTS, named_by(NODE_ROOTS).unwrap_or_default())?);
    go::ask_to_read_root_files(command, sources);
    Ok(folder)
}

/// Adds the roots of the command's clients to `trust`. We verify servers in their place, so we must trust what they do.
pub(crate) fn share(trust: &mut Trust, sources: &Sources) {
    trust.keep_platform_roots();
    let names = BUNDLES.iter().map(|(name, _)| *name).chain([NODE_ROOTS, "GIT_SSL_CAPATH"]);
    let folders = sources.variable("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths);
    for path in names.filter_map(|name| sources.variable(name)).map(PathBuf::from).chain(folders) {
        // A file without certificates gives the client none either, and the client will say so.
        let _ = trust.add_pem(&Trust::bundle(Some(&path)), &path);
    }
}
