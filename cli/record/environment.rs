//! The variables that lead each kind of client to us. `docs/capture.md` says which client reads which.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use tapstone_config::{Address, Sources, Upstream, read_text};
use tapstone_proxy::{Authority, Trust};
use tempfile::TempDir;

use crate::{exit::Result, text};

/// Each with where it leads when unset, if clients that ignore proxies need it set all the same.
pub const BASE_URLS: [(&str, Option<&str>); 6] = [
    ("OPENAI_BASE_URL", Some("https://api.openai.com/v1")),
    ("ANTHROPIC_BASE_URL", Some("https://api.anthropic.com")),
    ("GOOGLE_GEMINI_BASE_URL", None),
    ("OPENAI_API_BASE", None),
    ("OLLAMA_API_BASE", None),
    ("OLLAMA_BASE_URL", None),
];

/// Each takes the place of a client's roots. The second is what that client would read otherwise.
const BUNDLES: [(&str, Option<&str>); 6] = [
    ("SSL_CERT_FILE", None),
    ("CURL_CA_BUNDLE", None),
    ("REQUESTS_CA_BUNDLE", Some("CURL_CA_BUNDLE")),
    ("GIT_SSL_CAINFO", None),
    ("AWS_CA_BUNDLE", Some("REQUESTS_CA_BUNDLE")),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", None),
];
const NODE_ROOTS: &str = "NODE_EXTRA_CA_CERTS";

#[derive(Clone, Copy, PartialEq)]
pub enum Dotenv {
    Respect,
    /// In a replay no call may go where it went before.
    Override,
}

/// The start of `path`, if [`steer`] put it there.
pub fn mount_in(path: &str) -> &str {
    let first = &path[..path.get(1..).and_then(|rest| rest.find('/')).map_or(0, |slash| slash + 1)];
    let is_ours = first
        .strip_prefix("/_")
        .is_some_and(|mount| BASE_URLS.iter().any(|(name, _)| name.eq_ignore_ascii_case(mount)));
    if is_ours { first } else { "" }
}

/// Points the proxy and base-URL variables at `us`. Returns upstreams that take each base URL where it led before.
pub fn steer(
    command: &mut Command,
    sources: &Sources,
    us: SocketAddr,
    token: Option<&str>,
    dotenv: Dotenv,
) -> Vec<Upstream> {
    let is_left_to_dotenv = |name| dotenv == Dotenv::Respect && is_in_dotenv(name, sources);
    let proxy = format!("http://{}{us}", token.map(|token| format!("tapstone:{token}@")).unwrap_or_default());
    command.envs(["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"].map(|name| (name, &proxy)));
    // The user's own exceptions would be traffic that we miss. We apply them on the way out instead.
    command.envs(["no_proxy", "NO_PROXY"].map(|name| (name, us.to_string()))).env("NODE_USE_ENV_PROXY", "1");
    if !is_left_to_dotenv("OLLAMA_HOST") {
        command.env("OLLAMA_HOST", format!("http://{us}"));
    }
    // These say where OpenAI's clients go, and a base URL of ours would override or contradict them.
    let has_rival = ["AZURE_OPENAI_ENDPOINT", "OPENAI_API_BASE"].iter().any(|rival| sources.variable(rival).is_some());
    let redirect = |(name, usual): (&'static str, Option<&str>)| {
        let usual = usual.filter(|_| !(has_rival && name == "OPENAI_BASE_URL"));
        let url = sources.variable(name).or_else(|| usual.filter(|_| !is_left_to_dotenv(name)))?;
        let Some(mut address) = url.parse::<Address>().ok().filter(|_| url.contains("://")) else {
            text::warn(format!(
                "{name} is not a plain http or https URL, so only clients that follow a proxy are recorded there"
            ));
            return None;
        };
        let (mount, path) = (format!("_{}", name.to_ascii_lowercase()), std::mem::take(&mut address.prefix));
        command.env(name, format!("http://{us}/{mount}{path}{}", if url.ends_with('/') { "/" } else { "" }));
        Some(Upstream { name: Some(mount), address })
    };
    BASE_URLS.into_iter().filter_map(redirect).collect()
}

/// A `.env` file does not override what is already set, so setting its variable would change where calls go.
fn is_in_dotenv(name: &str, sources: &Sources) -> bool {
    let sets_it = |line: &str| {
        let line = line.trim_start().trim_start_matches("export ").trim_start();
        line.strip_prefix(name).is_some_and(|rest| rest.trim_start().starts_with('='))
    };
    let found = [".env", ".env.local"].into_iter().find(|file| {
        let is_file = sources.variable(name).is_none() && Path::new(file).is_file();
        is_file && read_text(Path::new(file), 1 << 20).is_ok_and(|text| text.lines().any(sets_it))
    });
    found
        .inspect(|file| text::note(format!("{name} is left to {file}; export it too if its calls are not recorded")))
        .is_some()
}

/// Gives each client our CA besides the roots that it had. The files last as long as the folder returned.
pub fn add_authority(command: &mut Command, sources: &Sources, authority: &Authority) -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("tapstone-").tempdir()?;
    let write = |name: &str, roots: String| {
        let path = folder.path().join(name).with_extension("pem");
        fs::write(&path, roots + authority.pem()).map(|()| path)
    };
    let own = |name: &str| sources.variable(name).map(|path| Trust::bundle(Some(Path::new(path))));
    let platform = Trust::bundle(None);
    if platform.is_empty() {
        text::warn(
            "this machine has no root certificates, so HTTPS will fail; install ca-certificates or set SSL_CERT_FILE",
        );
    }
    let platform = write("roots", platform)?;
    for (name, otherwise) in BUNDLES {
        let bundle: Option<PathBuf> =
            own(name).or_else(|| own(otherwise?)).map(|roots| write(name, roots)).transpose()?;
        command.env(name, bundle.as_ref().unwrap_or(&platform));
    }
    command.env(NODE_ROOTS, write(NODE_ROOTS, own(NODE_ROOTS).unwrap_or_default())?);
    Ok(folder)
}

/// We verify servers in the command's place, so we must know the roots that it was given.
pub fn share_roots(trust: &mut Trust, sources: &Sources) {
    trust.keep_platform_roots();
    for path in ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", NODE_ROOTS].iter().filter_map(|name| sources.variable(name)) {
        let _ = trust.add_pem(&Trust::bundle(Some(Path::new(path))), Path::new(path));
    }
}
