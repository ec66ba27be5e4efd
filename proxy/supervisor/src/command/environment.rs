//! The variables that lead each kind of client to us. `docs/capture.md` says which client reads which.

use std::{net::SocketAddr, path::Path, process::Command};

use tapstone_config::{Address, Sources, Upstream, read_text};

use crate::console;

/// The variables that hold base URLs. Those that `--set-base-urls` sets come with the URL that clients use by default.
pub const BASE_URLS: [(&str, Option<&str>); 6] = [
    ("OPENAI_BASE_URL", Some("https://api.openai.com/v1")),
    ("ANTHROPIC_BASE_URL", Some("https://api.anthropic.com")),
    ("GOOGLE_GEMINI_BASE_URL", None),
    ("OPENAI_API_BASE", None),
    ("OLLAMA_API_BASE", None),
    ("OLLAMA_BASE_URL", None),
];

/// The variables that tell `node.cjs` where we are, and whether this is a replay.
const NODE_PROXY: &str = "NODE_TAPSTONE_PROXY";
const NODE_REPLAY: &str = "NODE_TAPSTONE_REPLAY";

pub(crate) struct ProxyEnvironment<'a> {
    pub us: SocketAddr,
    pub token: Option<&'a str>,
    /// Whether base URLs are set even if they are unset or name their vendor. Libraries may then send elsewhere, or
    /// send something else.
    pub sets_base_urls: bool,
    /// Whether we intercept the vendors' HTTPS, so that a base URL which names a vendor can stay as it is.
    pub intercepts_vendors: bool,
    /// In a replay no call may go where it went before, whatever a `.env` file says.
    pub is_replay: bool,
}

/// Returns the first segment of `path` if [`ProxyEnvironment`] put it there, or else an empty string.
pub(crate) fn mount_in(path: &str) -> &str {
    let first = &path[..path.get(1..).and_then(|rest| rest.find('/')).map_or(0, |slash| slash + 1)];
    let is_ours = first
        .strip_prefix("/_")
        .is_some_and(|mount| BASE_URLS.iter().any(|(name, _)| name.eq_ignore_ascii_case(mount)));
    if is_ours { first } else { "" }
}

pub fn is_inside_run(sources: &Sources) -> bool {
    sources.variable(NODE_PROXY).is_some_and(|proxy| sources.variable("http_proxy") == Some(proxy))
}

/// Returns the vendors' hosts to which SDKs will go, since no base URL leads them elsewhere.
pub(crate) fn default_hosts(sources: &Sources) -> Vec<String> {
    let host = |(name, usual): (&str, Option<&str>)| {
        let usual = usual?;
        let is_default = sources.variable(name).is_none_or(|url| is_same_server(url, usual));
        Some(usual.parse::<Address>().ok().filter(|_| is_default)?.host)
    };
    BASE_URLS.into_iter().filter_map(host).collect()
}

fn is_same_server(one: &str, other: &str) -> bool {
    let server = |url: &str| url.parse::<Address>().ok().map(|Address { https, host, port, .. }| (https, host, port));
    server(one) == server(other)
}

impl ProxyEnvironment<'_> {
    /// Points the proxy and base-URL variables at us. Returns upstreams that take each base URL where it led before.
    pub fn apply(&self, command: &mut Command, sources: &Sources) -> Vec<Upstream> {
        self.set_proxy(command);
        // Ollama's own client never asks a proxy for a local server.
        if !self.is_left_to_dotenv("OLLAMA_HOST", sources) {
            command.env("OLLAMA_HOST", format!("http://{}", self.us));
        }
        let mut upstreams = Vec::new();
        for (name, usual) in BASE_URLS {
            let Some(url) = sources.variable(name).or_else(|| self.default_of(name, usual?, sources)) else { continue };
            // Libraries know their vendor's address, and treat any other as a gateway's.
            let names_vendor = usual.is_some_and(|usual| is_same_server(url, usual));
            if !names_vendor || !self.intercepts_vendors || self.sets_base_urls {
                upstreams.extend(self.redirect(command, name, url));
            }
        }
        upstreams
    }

    fn set_proxy(&self, command: &mut Command) {
        let login = self.token.map(|token| format!("tapstone:{token}@")).unwrap_or_default();
        for name in ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", NODE_PROXY] {
            command.env(name, format!("http://{login}{}", self.us));
        }
        // The user's own exceptions would be traffic that we miss. We apply them on the way out instead.
        let ours =
            [("no_proxy", self.us.to_string()), ("NO_PROXY", self.us.to_string()), ("NODE_USE_ENV_PROXY", "1".into())];
        for (name, value) in ours {
            // httpx fails on an IPv6 address with a port. Without that exception, Node would tunnel from us to us.
            if self.us.is_ipv4() {
                command.env(name, value)
            } else {
                command.env_remove(name)
            };
        }
        if self.is_replay {
            command.env(NODE_REPLAY, "1");
        }
    }

    /// Returns the URL that an unset base URL stands for, if the variable is to be set at all.
    fn default_of(&self, name: &str, usual: &'static str, sources: &Sources) -> Option<&'static str> {
        // These variables say where OpenAI's clients go, and a base URL of ours would override or contradict them.
        let rivals = ["AZURE_OPENAI_ENDPOINT", "OPENAI_API_BASE"];
        let has_rival = name == "OPENAI_BASE_URL" && rivals.iter().any(|rival| sources.variable(rival).is_some());
        (self.sets_base_urls && !has_rival && !self.is_left_to_dotenv(name, sources)).then_some(usual)
    }

    fn redirect(&self, command: &mut Command, name: &str, url: &str) -> Option<Upstream> {
        let Some(mut address) = url.parse::<Address>().ok().filter(|_| url.contains("://")) else {
            console::warn(format!(
                "{name} is not a plain http or https URL, so only clients that follow a proxy are recorded there"
            ));
            return None;
        };
        let mount = format!("_{}", name.to_ascii_lowercase());
        let path = std::mem::take(&mut address.prefix);
        let slash = if url.ends_with('/') { "/" } else { "" };
        command.env(name, format!("http://{}/{mount}{path}{slash}", self.us));
        Some(Upstream { name: Some(mount), address })
    }

    fn is_left_to_dotenv(&self, name: &str, sources: &Sources) -> bool {
        !self.is_replay && is_in_dotenv(name, sources)
    }
}

/// Returns whether only a `.env` file sets the variable, and tells the user if so. Such a file does not override what
/// is already set, so setting the variable would change where calls go.
fn is_in_dotenv(name: &str, sources: &Sources) -> bool {
    let sets_it = |line: &str| {
        let line = line.trim_start().trim_start_matches("export ").trim_start();
        line.strip_prefix(name).is_some_and(|rest| rest.trim_start().starts_with('='))
    };
    let found = [".env", ".env.local"].into_iter().find(|file| {
        let is_file = sources.variable(name).is_none() && Path::new(file).is_file();
        is_file && read_text(Path::new(file), 1 << 20).is_ok_and(|text| text.lines().any(sets_it))
    });
    if let Some(file) = found {
        console::note(format!("{name} is left to {file}; export it too if its calls are not recorded"));
    }
    found.is_some()
}
